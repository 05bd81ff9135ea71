"""Parse and pair a sub-core's two instruction logs: one has each start, the other each end.

A kernel runs the same few thousand instructions over and over. So each line is cut into its
cycle and its site (PC, pipe and encoding), and only the first line of each site is parsed.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ascend_assets.kernel_tools.evidence.text_files import chunks
from ascend_assets.kernel_tools.simulator.read.rows import (
    LARGEST_CYCLE,
    NOT_INSTRUCTIONS,
    ROWS,
    has_operands,
    pipe_name,
    rows_table,
)
from ascend_assets.kernel_tools.simulator.simulation import UNKNOWN_CYCLE

Integers = NDArray[np.integer[Any]]
_NO_ID = -1

# The simulator sometimes logs one start or end twice, this many cycles apart.
_REPEATED_START = range(1, 2)
_REPEATED_END = range(9)
_PUSH = re.compile(r"\b(\d{1,12}):\s+pipe: ?\d+ push_isa, pc: ?0x([0-9a-fA-F]{1,15})\b")


def read_dumps(
    start_logs: Sequence[Path], end_logs: Sequence[Path], queue_logs: Mapping[str, Path]
) -> tuple[pa.Table, int, dict[Path, int]]:
    """A sub-core's executions by start line, and counts of its unpaired and malformed lines."""
    malformed: dict[Path, int] = {}
    starts = _read_log(start_logs, malformed, details=True)
    ends = _read_log(end_logs, malformed, details=False)
    if starts is None or ends is None:
        unpaired = sum(len(log) for log in (starts, ends) if log is not None)
        return ROWS.empty_table(), unpaired, malformed

    by_id = all(pc.min(log["id"]).as_py() > _NO_ID for log in (starts, ends))
    start_keys, end_keys = (log["id" if by_id else "pc"].to_numpy() for log in (starts, ends))
    start_cycles, end_cycles = (log["cycle"].to_numpy() for log in (starts, ends))
    kept_starts = _without_repeats(start_keys, start_cycles, end_keys, _REPEATED_START)
    kept_ends = _without_repeats(end_keys, end_cycles, start_keys, _REPEATED_END)
    partners = _partners(start_keys[kept_starts], end_keys[kept_ends])
    start, end = start_cycles[kept_starts], _values_at(end_cycles[kept_ends], partners)
    paired = end >= start

    kept = starts.take(kept_starts[paired])
    columns = {name: kept[name] for name in ("pc", "pipe", "name", "detail", "encoding")}
    start, end = start[paired], end[paired]
    columns |= {"start": start, "end": end, "cycles": end - start}
    columns["pushed"] = _pushes(kept, queue_logs)
    unpaired = len(kept_starts) + len(kept_ends) - 2 * len(kept)
    return rows_table(columns), unpaired, malformed


def _read_log(parts: Sequence[Path], malformed: dict[Path, int], details: bool) -> pa.Table | None:
    """Read the parts of a log in cycle order, which their file numbers do not follow."""
    tables = []
    for path in parts:
        parsed = [_parse_lines(chunk, details=details) for chunk in chunks(path)]
        if bad_lines := sum(count for _, count in parsed):
            malformed[path] = bad_lines
        if any(len(table) for table, _ in parsed):
            tables.append(pa.concat_tables(table for table, _ in parsed))
    tables.sort(key=lambda table: table["cycle"][0].as_py())
    return pa.concat_tables(tables) if tables else None


def _without_repeats(keys: Integers, cycles: Integers, others: Integers, gaps: range) -> Integers:
    """The lines to keep. If a key has more lines than in the other log, drop its duplicates."""
    order, other = np.argsort(keys, kind="stable"), np.sort(others)
    distinct, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    excess = counts - (np.searchsorted(other, distinct, "right") - np.searchsorted(other, distinct))
    keep = np.ones(len(keys), bool)
    for at in np.flatnonzero((excess > 0) & (counts > 1)):
        lines = order[firsts[at] : firsts[at] + counts[at]]
        apart = np.diff(cycles[lines])
        replaced = np.flatnonzero((apart >= gaps.start) & (apart < gaps.stop))
        keep[lines[replaced[: excess[at]]]] = False
    return np.flatnonzero(keep)


def _partners(keys: Integers, others: Integers) -> Integers:
    """For the k-th line of each key, where the k-th line of that key is in `others`; else -1."""
    order, other_order = np.argsort(keys, kind="stable"), np.argsort(others, kind="stable")
    ours, theirs = keys[order], others[other_order]
    at = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    exists = at < np.searchsorted(theirs, ours, "right")
    partners = np.full(len(keys), -1)
    partners[order[exists]] = other_order[at[exists]]
    return partners


def _values_at(cycles: Integers, partners: Integers) -> Integers:
    """Index `cycles`. A missing partner is -1, which selects the appended unknown value."""
    return np.append(cycles, UNKNOWN_CYCLE)[partners]


def _pushes(rows: pa.Table, queue_logs: Mapping[str, Path]) -> Integers:
    """When each execution entered its pipe's queue."""
    pushed = np.full(len(rows), UNKNOWN_CYCLE)
    for pipe, path in queue_logs.items():
        on_pipe = np.flatnonzero(pc.equal(rows["pipe"], pipe).to_numpy())
        if len(on_pipe):
            cycles, pcs = _read_queue(path)
            pushed[on_pipe] = _values_at(cycles, _partners(rows["pc"].to_numpy()[on_pipe], pcs))
    return pushed


def _read_queue(path: Path) -> Integers:
    """Two rows: the cycles and the PCs of the pushes."""
    pushes = []
    for chunk in chunks(path):
        lines, _ = _split_lines(chunk)
        text = "".join(lines.filter(pc.match_substring(lines, "push_isa")).to_pylist())
        pushes += [(int(cycle), int(address, 16)) for cycle, address in _PUSH.findall(text)]
    return np.array(pushes, np.int64).reshape(-1, 2).T


_SITE_END = len("(Binary: 0x00000000)")
_NAME_WITHIN = 80
_SITE = re.compile(
    r"\(PC: ?0x(?P<pc>[0-9a-fA-F]{1,15})\) ?(?:@CORE\d+ ?)?(?P<pipe>\w+)(?: IB)?(?: ISSUE)? *: ?"
    r"\(Binary: ?0x(?P<encoding>[0-9a-fA-F]{1,16})(?: \w+)?\) *(?P<id>\(ID: ?\d+\))? *(?P<name>\w*)"
)
_HARMLESS = r"^\s*$|\+\+\+\+core: |poped from IQ"
# A line that was cut inside an operand would give a wrong number.
_WHOLE_ENDINGS = (b",", b";", b")", b"+.", b" END")


def _split_lines(text: bytes) -> tuple[pa.Array, Integers]:
    """The lines of `text`, without copying it, and the offsets between them."""
    ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n")) + 1
    edges = np.concatenate([[0], ends, [len(text)]])
    return _view(text, edges), edges


def _parse_lines(text: bytes, *, details: bool) -> tuple[pa.Table, int]:
    """Parse the instruction lines of `text`, and count the malformed lines."""
    lines, edges = _split_lines(text)
    pc_at, binary_at = (pc.find_substring(lines, mark).to_numpy() for mark in ("(PC:", "(Binary:"))
    usable = (pc_at > 0) & (binary_at > pc_at)
    if b"poped from IQ" in text:
        usable &= pc.find_substring(lines, "poped from IQ").to_numpy() < 0
    if details and not text.endswith(b"\n") and not text[-80:].rstrip().endswith(_WHOLE_ENDINGS):
        usable[-1] = False

    rows = np.flatnonzero(usable)
    starts, ends = edges[rows], edges[rows + 1]
    site_starts = starts + pc_at[rows]
    cycles = _numbers(pc.ascii_trim(_slices(text, starts, site_starts), "[] info"))
    site_ends = np.minimum(starts + binary_at[rows] + _SITE_END, ends)
    which = pc.dictionary_encode(_slices(text, site_starts, site_ends)).indices.to_numpy()
    # Sites are numbered in order of appearance, so a new highest number is a first line.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(which), prepend=-1))
    head_ends = np.minimum(site_ends[firsts] + _NAME_WITHIN, ends[firsts])
    heads = _slices(text, site_starts[firsts], head_ends).to_pylist()
    sites = pa.Table.from_pylist(list(map(_site, heads)), _SITES)

    of_line = sites.take(which)
    table = of_line.select(["pc", "pipe", "name", "encoding"] if details else ["pc"])
    table = table.append_column("cycle", pa.array(cycles))
    has_ids = pc.any(sites["has_id"]).as_py()
    ids = _ids(lines.take(rows)) if has_ids else np.full(len(rows), _NO_ID)
    table = table.append_column("id", pa.array(ids))
    if details:
        wanted = of_line["has_operands"].to_numpy()
        detail_starts = np.minimum(site_starts + of_line["length"].to_numpy(), ends)
        texts = _slices(text, np.where(wanted, detail_starts, ends), ends)
        table = table.append_column("detail", texts)

    usable[rows] = understood = (cycles >= 0) & (of_line["pc"].to_numpy() >= 0)
    harmless = pc.match_substring_regex(lines.filter(~usable), _HARMLESS)
    return table.filter(understood & of_line["executed"].to_numpy()), harmless.false_count


_SITES = pa.schema(
    {
        "pc": pa.int64(),
        "pipe": pa.string(),
        "name": pa.string(),
        "encoding": pa.int64(),
        "length": pa.int32(),
        "has_id": pa.bool_(),
        "has_operands": pa.bool_(),
        "executed": pa.bool_(),
    }
)
_NO_SITE = dict(zip(_SITES.names, (-1, "", "", 0, 0, False, False, False), strict=True))


@lru_cache(maxsize=1 << 14)  # All sub-cores run the same program.
def _site(line: str) -> dict[str, object]:
    found = _SITE.match(line)
    if found is None:
        return _NO_SITE
    pipe, name = pipe_name(found["pipe"]), found["name"]
    return {
        "pc": int(found["pc"], 16),
        "pipe": pipe,
        "name": name,
        "encoding": int(found["encoding"][-8:], 16),
        "length": found.end(),
        "has_id": bool(found["id"]),
        "has_operands": has_operands(pipe, name),
        "executed": name not in NOT_INSTRUCTIONS,
    }


def _view(text: bytes, edges: Integers) -> pa.Array:
    offsets = pa.py_buffer(edges.astype(np.int32))
    return pa.StringArray.from_buffers(max(len(edges) - 1, 0), offsets, pa.py_buffer(text))


def _slices(text: bytes, starts: Integers, ends: Integers) -> pa.Array:
    """`text[start:end]` for each pair. The pairs must be in order and must not overlap."""
    with_gaps = _view(text, np.column_stack([starts, ends]).ravel())
    return with_gaps.take(np.arange(0, 2 * len(starts), 2))


def _numbers(texts: pa.Array) -> Integers:
    """Parse cycle counts. Invalid text gives -1."""
    short = pc.less(pc.binary_length(texts), len(str(LARGEST_CYCLE)))
    digits = pc.if_else(pc.and_(pc.ascii_is_decimal(texts), short), texts, "-1")
    return np.asarray(digits.cast(pa.int64()))


def _ids(lines: pa.Array) -> Integers:
    found = pc.struct_field(pc.extract_regex(lines, r"\(ID: ?(?P<id>\d+)"), "id")
    return _numbers(found.fill_null(""))
