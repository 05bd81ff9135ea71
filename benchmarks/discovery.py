"""How long each step of discovery takes on a large archive, against a plain walk of it.

From the checkout:

    python -m benchmarks.discovery
    python -m benchmarks.discovery --ranks 64 --nights 5
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ascend_assets.captures.discovery.describe import describe
from ascend_assets.captures.discovery.scan import scan
from ascend_assets.captures.grouping.group_runs import group_runs
from benchmarks.measure import markdown_table

T = TypeVar("T")

_FIRST_NIGHT = 1_780_000_000
_RANKS_PER_HOST = 8
_UNREAD_FILES = ("trace_view.json", "api_statistic.csv", "communication_matrix.json")


def write_capture(folder: Path, rank: int, ranks: int, start: int) -> None:
    """A torch_npu capture after simplification, with a short table: discovery reads its ends."""
    rows = (f"5,add,Add,AI_CORE,{start * 10**6 + 10 * row + rank},5\n" for row in range(20))
    everyone = {"group_name": "default_group", "global_ranks": list(range(ranks))}
    files: dict[str, object] = {
        f"profiler_info_{rank}.json": {
            "rank_id": rank,
            "start_info": {"start_monotonic": 10**9},
            "end_info": {"collectionTimeEnd": (start + 2) * 10**9, "MonotonicTimeEnd": 3 * 10**9},
        },
        "profiler_metadata.json": {"parallel_group_info": {"all": everyone}},
        "ASCEND_PROFILER_OUTPUT/kernel_details.csv": (
            "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n" + "".join(rows)
        ),
    }
    for name in ("op_statistic.csv", "step_trace_time.csv", "analyse.done", *_UNREAD_FILES):
        files[f"ASCEND_PROFILER_OUTPUT/{name}"] = ""
    device = rank % _RANKS_PER_HOST
    for part, suffix in (("host", ""), (f"device_{device}", f".{device}")):
        collector = f"PROF_000001_20260528202640000_ABCDEFGHIJKLMNOP/{part}"
        files[f"{collector}/data/task.slice_0"] = ""
        for name in (
            f"info.json{suffix}",
            "sample.json",
            f"start_info{suffix}",
            f"end_info{suffix}",
        ):
            files[f"{collector}/{name}"] = {"hostname": folder.parent.name}
            files[f"{collector}/{name}.done"] = ""
    for parent in {name.rpartition("/")[0] for name in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    # Equal files are links to the first, as creating them all would take longer than the benchmark.
    written: dict[str, Path] = {}
    for name, content in files.items():
        text, file = content if isinstance(content, str) else json.dumps(content), folder / name
        if written.setdefault(text, file) is file:
            file.write_text(text)
        else:
            file.hardlink_to(written[text])


def plain_walk(root: Path) -> int:
    """The baseline: list every folder and `stat` every file."""
    return sum(
        os.stat(f"{folder}/{name}").st_size  # noqa: PTH116
        for folder, _, names in os.walk(root)
        for name in names
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--nights", type=int, default=20)
    arguments = parser.parse_args()
    seconds: dict[str, float] = {}

    def timed(step: str, work: Callable[[], T]) -> T:
        before = time.process_time()
        result = work()
        seconds[step] = time.process_time() - before
        return result

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for night in range(arguments.nights):
            for rank in range(arguments.ranks):
                folder = root / f"job/host{rank // _RANKS_PER_HOST}/{night}_{rank}_ascend_pt"
                write_capture(folder, rank, arguments.ranks, _FIRST_NIGHT + night * 86_400)
        timed("plain walk", lambda: plain_walk(root))
        entries = timed("scan", lambda: scan(root).entries)
        captures = timed("describe", lambda: [c for one in entries for c in describe(one)])
    runs = timed("group", lambda: group_runs(captures, root_name="root"))
    if [len(run.captures) for run in runs] != [arguments.ranks] * arguments.nights:
        raise SystemExit("The captures were not grouped into one run a night.")

    print(f"{len(captures):,} captures in {len(runs)} runs\n")
    walk = seconds["plain walk"]
    rows = [(step, f"{cpu:.2f}", f"{cpu / walk:.2f}") for step, cpu in seconds.items()]
    print(markdown_table(("Step", "CPU s", "÷ plain walk"), rows))


if __name__ == "__main__":
    main()
