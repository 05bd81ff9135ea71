"""Small runs, and the steps of the product without Dagster, for tests of homes."""

import contextlib
import csv
import os
import shutil
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from ascend_assets.core.errors import AscendAssetsError
from ascend_assets.profiling.analyze import analyze
from ascend_assets.profiling.catalog import RUN_DOCUMENTS, RUN_OUTPUTS
from ascend_assets.service.ingest.backlog import find_backlog
from ascend_assets.service.materialize.kernel import KernelPartition
from ascend_assets.service.materialize.run import RunPartition
from ascend_assets.store.home import open_home
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.store.registry import open_registry
from ascend_assets.synthetic.kernel_evidence import write_kernel_evidence
from ascend_assets.synthetic.run import RunSpec, write_run

SMALL = RunSpec(ranks=2, layers=1, steps=2)
QUICK_DAEMON = "sensor_interval_seconds = 2\ndagster.run_queue.dequeue_interval_seconds = 1\n"


def write_night(folder, night=0, **changes):
    spec = replace(SMALL, started=SMALL.started + timedelta(days=night), seed=night, **changes)
    return write_run(folder, spec)


def configured(path, text=""):
    path.mkdir(parents=True, exist_ok=True)
    (path / "config.toml").write_text(text, encoding="utf-8")
    return open_home(path)


def register(home, *roots):
    """What a backfill does before it makes anything."""
    return find_backlog(home, roots).statuses()


def make(home, key, assets=None, kind=RunPartition, **launch):
    """Materialize these assets, by default all, as a Dagster run does."""
    with kind.writing(home, key, **launch) as partition:
        for name in assets or kind.catalog.assets:
            asset = kind.catalog.assets[name]
            inputs = {parent: partition.load(parent) for parent in kind.catalog.parents(asset)}
            partition.save(asset, partition.compute(asset, inputs))
        return partition


def catch_up(home, *roots):
    """What a backfill does, without Dagster and history. Gives the state of each result."""
    for partition in register(home, *roots):
        with contextlib.suppress(AscendAssetsError):  # The result's state tells of it.
            if partition.due:
                make(
                    home,
                    partition.key,
                    kind=KernelPartition if partition.evidence else RunPartition,
                )
    return states(home)


def rewrite(file, content):
    """As a copy that ended a while ago does. Each one gives the file another time."""
    before = file.stat().st_mtime if file.exists() else 0
    file.write_bytes(content)
    changed = min(before, time.time() - 3600) + 1 if before else time.time() - 7200
    os.utime(file, (changed, changed))


def read_captures(home, key):
    """Only as far as the first table."""
    return make(home, key, ["kernel_rows", "capture_digest", "captures"])


def states(home):
    return {partition.key: partition.state for partition in partition_statuses(home)}


def members(home):
    """The ranks of each run, by its key."""
    with open_registry(home.store) as registry:
        runs = [registry.load_run(entry.key)[1] for entry in registry.runs()]
    return {run.name: [capture.info.rank for capture in run.captures] for run in runs}


def rows(home, key, table):
    with (home.store.run_folder(key) / f"{table}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stored_calls(home, key):
    return sum(int(row["Count"]) for row in rows(home, key, "operators"))


def planted_calls(truth):
    return sum(total.calls for total in truth.operators.values())


def write_evidence(folder, kernel="AddRmsNorm"):
    """Kernel evidence of every kind, which has settled."""
    write_kernel_evidence(folder, kernel)
    for file in folder.rglob("*"):
        shift_time(file, -7200)


def assert_tables_equal_analyze(home, key, path):
    """The listing of the documents aside: a stored report has links to other pages."""
    expected = next(each for each in analyze(path).runs if each.run.name == key).files()
    tables = [name for name in expected if name.endswith(".csv") and RUN_DOCUMENTS.name not in name]
    assert len(tables) > len(RUN_OUTPUTS)
    for name in tables:
        assert (home.store.run_folder(key) / name).read_bytes() == expected[name], name


def kernel_table(capture):
    return capture.path / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"


def copy_capture(capture, folder):
    """With its old file times, as `cp -a` and rsync do."""
    return shutil.copytree(capture.path, folder / capture.path.name, dirs_exist_ok=True)


def shift_time(file, seconds):
    changed = file.stat().st_mtime + seconds
    os.utime(file, (changed, changed))


def wait_for(condition, seconds=900, pause=0.2):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up on line {condition.__code__.co_firstlineno}"
        time.sleep(pause)
    return value


@pytest.fixture
def home(tmp_path):
    return open_home(tmp_path / "home")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"
