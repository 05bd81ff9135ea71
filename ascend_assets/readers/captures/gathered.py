"""Tables whose names say "exported again", but whose rows say "another capture".

People gather each card's `op_summary_<stamp>.csv` in one folder, where only the stamps differ.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ascend_assets.data import thresholds
from ascend_assets.readers.captures.choice import Pick, passed_over
from ascend_assets.readers.captures.listing import File
from ascend_assets.readers.captures.sighting import Tables
from ascend_assets.readers.tables.peek import Peek, peek_file


def with_gathered_files(tables: Tables) -> Tables:
    """Read other devices' tables of the same time too, and warn of other captures' tables."""
    if not (tables.kernels.older or tables.statistics.older or tables.database.older):
        return tables
    kernels = _sorted_out(tables.kernels, lambda seen: True)
    devices = {device for file in kernels.files for device in _peek(file).devices}
    return replace(
        tables,
        kernels=kernels,
        statistics=_sorted_out(
            tables.statistics, lambda seen: not kernels.files or devices.issuperset(seen.devices)
        ),
        database=tables.database if kernels.files else _sorted_out(tables.database, None),
    )


def _sorted_out(pick: Pick, may_join: Callable[[Peek], bool] | None) -> Pick:
    if not pick.older:
        return pick
    newest = _peek(pick.files[0])
    devices = {device for file in pick.files for device in _peek(file).devices}
    # A slice holds only some of its export's time, and nothing says which slices belong together.
    sliced = any(file.parsed.slice is not None for file in (*pick.files, *pick.older))
    files, repeats, strangers = list(pick.files), [], []
    for file in sorted(pick.older, key=lambda file: file.parsed.stamp, reverse=True):
        seen = _peek(file)
        elsewhere = devices and seen.devices and devices.isdisjoint(seen.devices)
        if not sliced and _far_apart(seen, newest):
            strangers.append(file)
        elif not elsewhere:
            repeats.append(file)
        elif not sliced and may_join and may_join(seen):
            files.append(file)
            devices.update(seen.devices)
        else:
            strangers.append(file)

    problems = [found for found in pick.problems if found.check != "older_export"]
    if repeats:
        problems.append(passed_over("older_export", "info", files[0], repeats))
    if strangers:
        problems.append(passed_over("other_capture", "warning", files[0], strangers))
    return Pick(files, problems)


def _peek(file: File) -> Peek:
    return peek_file(Path(file.path))


def _far_apart(one: Peek, other: Peek) -> bool:
    if not (one.started_ns and one.ended_ns and other.started_ns and other.ended_ns):
        return False
    gap_ns = max(one.started_ns, other.started_ns) - min(one.ended_ns, other.ended_ns)
    return bool(gap_ns > thresholds("discovery")["clock_slack_seconds"] * 1e9)
