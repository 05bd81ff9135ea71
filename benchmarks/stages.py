"""Where `ascend-assets analyze` spends its CPU time, stage by stage, on each input's first run.

From the checkout, after `benchmarks.analyze` has generated its inputs:

    python -m benchmarks.stages ~/.cache/ascend-assets/benchmarks/input-*/
"""

import argparse
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measure import markdown_table


def stage_seconds(path: Path) -> dict[str, float]:
    """Call it in a new process, so that the imports count."""
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        before = _cpu_seconds()
        yield
        seconds[name] += _cpu_seconds() - before

    with stage("Imports"):
        from ascend_assets.cli.main import build_app
        from ascend_assets.core.process_setup import tune_gc

        tune_gc()
        build_app()
        from ascend_assets.captures.discovery.find_runs import find_runs
        from ascend_assets.core.options import Filter, Options
        from ascend_assets.profiling.analyze import read_run
        from ascend_assets.profiling.catalog import RUN_DOCUMENTS, RUN_OUTPUTS
        from ascend_assets.profiling.host.timelines import read_host_events
        from ascend_assets.render.csv_file import csv_bytes
    with stage("Finding captures"):
        run = find_runs(path).runs[0]
    with stage("Digesting and merging"):
        digest = read_run(run, Filter())
    known: dict[str, Any] = {"digest": digest, "options": Options(), "title": run.name, "urls": {}}
    known["host_events"] = read_host_events(digest, Options())
    for output in RUN_OUTPUTS:
        with stage("The `shapes` table" if output.name == "shapes" else "The other tables"):
            known[output.name] = output.compute(known)
    with stage("Report, workbook and CSV"):
        RUN_DOCUMENTS.compute(known)
        for output in RUN_OUTPUTS:
            csv_bytes(known[output.name])
    return dict(seconds)


def _cpu_seconds() -> float:
    """Of this process, and of the workers that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("inputs", nargs="+", type=Path)
    inputs = parser.parse_args(words).inputs
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        profiles = list(new.map(stage_seconds, inputs))
    rows = [
        [name, *(f"{each[name] / sum(each.values()):.0%}" for each in profiles)]
        for name in profiles[0]
    ]
    print(markdown_table(["Share of CPU time", *(path.name for path in inputs)], rows))


if __name__ == "__main__":
    main()
