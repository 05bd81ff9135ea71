"""Refreshing history and its pages, against a bare DuckDB scan of the tables that it reads.

python -m benchmarks.history [--runs 2000] [--jobs 20]

All is timed in one process, after the imports.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from ascend_assets.history.refresh import refresh_history
from ascend_assets.store.folders import Store
from ascend_assets.store.home import open_home
from benchmarks.history_simulation import FIRST_NIGHT, draw, store_runs, tables_of
from benchmarks.measure import markdown_table

# The first refresh reads these, and four smaller tables, of every run.
SCANNED = ("overview", "run_metrics", "stragglers")
_SCANS = 3
_EVERY_NTH_JOB_REGRESSES = 4


def scan(store: Store) -> None:
    with duckdb.connect() as connection:
        for name in SCANNED:
            files = str(store.runs / "*" / f"{name}.parquet")
            connection.sql(f"FROM read_parquet('{files}')").to_arrow_table()


def timed(work: Callable[[], object]) -> tuple[float, float, object]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return time.perf_counter() - wall, time.process_time() - cpu, result


def measure(folder: Path, runs: int, job_count: int) -> list[list[str]]:
    jobs = [draw(f"job{seed}", runs // job_count, seed) for seed in range(job_count)]
    for job in jobs[::_EVERY_NTH_JOB_REGRESSES]:
        job.shapes[-3:, 0] *= 1.2
    home, tables = open_home(folder), tables_of(jobs)
    *earlier, last = tables["overview"]["run"]
    store_runs(home.store, tables, earlier)
    wall, cpu, _ = min(timed(lambda: scan(home.store)) for _ in range(_SCANS))
    rows = [["Bare DuckDB scan", f"{wall:.2f}", f"{cpu:.2f}", "1", "1", ""]]

    def refresh(case: str) -> None:
        its_wall, its_cpu, pages = timed(
            lambda: len(refresh_history(home, now=FIRST_NIGHT).written)
        )
        ratios = f"{its_wall / wall:.1f}", f"{its_cpu / cpu:.1f}"
        rows.append([case, f"{its_wall:.2f}", f"{its_cpu:.2f}", *ratios, str(pages)])

    refresh("First refresh")
    refresh("Nothing new")
    store_runs(home.store, tables, [last])
    refresh("One new run")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(Path(folder), arguments.runs, arguments.jobs)
    header = ["Case", "Wall s", "CPU s", "Wall ÷ scan", "CPU ÷ scan", "Pages written"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
