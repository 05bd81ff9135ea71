"""Find the runs under a path in one go. A watcher takes the same steps, with a cache between."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_assets.captures.capture import Capture, Run
from ascend_assets.captures.discovery.archives import needed_for_discovery
from ascend_assets.captures.discovery.describe import describe
from ascend_assets.captures.discovery.scan import Scan, resolved_root, scan
from ascend_assets.captures.file_names import (
    EXPORT_FOLDERS,
    OUR_OUTPUTS,
    UNSUPPORTED_ARCHIVE,
)
from ascend_assets.captures.grouping.group_runs import group_runs
from ascend_assets.captures.grouping.job_layout import Layout, job_folder
from ascend_assets.core.arguments import PathName, check_texts, path_list
from ascend_assets.core.bucket_paths import is_url, shown_path
from ascend_assets.core.errors import InputError
from ascend_assets.core.kernel_file_patterns import INSTRUCTION_LOG, NPUCHK_SUFFIX, PRINTF_DUMP
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.safe_names import decoded_name
from ascend_assets.formats.placeholders import listed_once, update_placeholders

# What a folder without captures is, by a name in it. The first that matches gives the message.
_NOT_CAPTURES = {
    "old_mindspore": r"(aicore|aicpu)_intermediate_.*",
    "cluster_analysis": r"cluster_(step_trace_time\.csv|communication.*\.json|analysis\.db)",
    "kernel_evidence": (
        r"OPPROF_.*|visualize_data\.bin|(OpBasicInfo|.*_(instr|code)_exe).*\.csv"
        f"|{INSTRUCTION_LOG.pattern}|{PRINTF_DUMP.pattern}|.*{re.escape(NPUCHK_SUFFIX)}"
    ),
    "our_output": "|".join(map(re.escape, sorted(OUR_OUTPUTS))),
    "other_archive": UNSUPPORTED_ARCHIVE.pattern,
    "only_timeline": r"trace_view\.json|msprof_.*\.json",
    "other_tables": r"[^.~].*\.(csv|csv\.gz|tsv|xlsx|db)",
    "only_metadata": r"profiler_(info.*|metadata)\.json|info\.json.*|sample\.json",
}


@dataclass(frozen=True)
class FoundRuns:
    runs: tuple[Run, ...]
    problems: tuple[Problem, ...]
    """What was skipped on the way and belongs to no run, such as a folder that cannot be read."""


@contextmanager
def runs_at(
    path: PathName | Sequence[PathName], *, layout: str | None = None
) -> Iterator[FoundRuns]:
    """As `find_runs`, and also for `s3://` URLs, whose runs can be read until the block ends."""
    check_texts(layout=layout)
    with ExitStack() as stack:
        roots, unlisted = [], list[Problem]()
        for each in path_list("path", path):
            root, problems = stack.enter_context(listed_once(each, _list_bucket))
            if is_url(each) and root.is_dir() and not any(root.iterdir()):
                no_capture = Message("bucket.no_capture", {"url": str(root)})
                raise InputError(problems[0].message if problems else no_capture)
            roots.append(root)
            unlisted += problems
        found = find_runs(*roots, layout=layout)
        yield replace(found, problems=(*unlisted, *found.problems))


def _list_bucket(root: Path) -> list[Problem]:
    """An export folder or its table has its metadata in the capture's folder, further up."""
    exports = (each for each in (root, root.parent) if each.name.lower() in EXPORT_FOLDERS)
    listed = next((export.parent for export in exports), root)
    return update_placeholders(listed, needed_for_discovery)


def find_runs(*paths: Path, layout: str | None = None) -> FoundRuns:
    """The runs in folders, files or archives. Raises `InputError` if one holds no capture.

    Several paths are read as if they were all that their common folder holds. So they can be the
    ranks of one run. The runs keep the order of the paths.
    """
    parsed_layout = Layout.parse(layout) if layout else None
    roots = list(dict.fromkeys(map(resolved_root, paths)))
    common = _common_folder(roots) if len(roots) > 1 else None
    described: list[Capture] = []
    problems: list[Problem] = []
    for path in paths:
        own, own_problems = _captures_at(path, common)
        known = {capture.name for capture in described}
        described += [capture for capture in own if capture.name not in known]
        problems += [problem for problem in own_problems if problem not in problems]
    runs = group_runs(
        described,
        root_name=decoded_name(job_folder(common or roots[0]).name) or "runs",
        layout=parsed_layout,
        across_jobs=True,
    )
    captures = [capture for capture in described if not capture.skipped]
    if len(captures) == 1 and roots[0].is_relative_to(captures[0].path):
        runs = (replace(runs[0], singled_out=True),)
    if common:
        order = {capture.name: at for at, capture in enumerate(described)}
        runs = tuple(sorted(runs, key=lambda run: min(order[c.name] for c in run.captures)))
    in_runs = [problem for run in runs for problem in run.problems]
    return FoundRuns(runs, tuple(problem for problem in problems if problem not in in_runs))


def _captures_at(path: Path, common: Path | None) -> tuple[list[Capture], list[Problem]]:
    """The captures are named by their paths from `common` or, without it, from `path`."""
    if not os.path.lexists(path):
        raise InputError("error.no_such_path", path=str(path))
    found, now = scan(path), time.time()
    entries = found.entries
    if common:
        names = (os.path.relpath(_place(entry.path), common) for entry in entries)
        entries = [replace(e, name=decoded_name(n)) for e, n in zip(entries, names, strict=True)]
    described = [capture for entry in entries for capture in describe(entry, now)]
    problems = list(found.problems)
    for capture in described:
        if capture.skipped and capture.problems[0] not in problems:
            problems += capture.problems
    if all(capture.skipped for capture in described):
        raise _nothing_found(path, found, problems)
    return described, problems


def _place(path: Path) -> Path:
    """A bucket counts as a top folder, whichever temporary folder holds its placeholders."""
    return Path(shown_path(path).removeprefix("s3:/"))


def _common_folder(roots: Sequence[Path]) -> Path:
    places = list(map(_place, roots))
    common = Path(os.path.commonpath(places))
    return common.parent if common in places else common


def _nothing_found(path: Path, found: Scan, problems: list[Problem]) -> InputError:
    if problems:
        message = min(problems, key=lambda problem: problem.severity != "error").message
        return InputError(message)
    for key, pattern in _NOT_CAPTURES.items():
        if name := min(filter(re.compile(pattern).fullmatch, found.other_names), default=None):
            return InputError(f"discovery.{key}", path=str(path), name=name)
    is_empty = path.is_dir() and not any(path.iterdir())
    return InputError("discovery.empty" if is_empty else "discovery.no_capture", path=str(path))
