"""A home's Prometheus metrics. Each scrape reads them from the store, and scans no root."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import pandas as pd
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ascend_assets.core.safe_names import storable_text
from ascend_assets.history.regressions.runs import credible_times
from ascend_assets.history.tables import FLAGGED, JOBS, RUNS, SLOWDOWNS
from ascend_assets.profiling.health.tables import TRUST_LEVELS
from ascend_assets.service.ingest.status import DiskUse, disk_use
from ascend_assets.store.history_files import history_folder, last_scan_time, read_refresh_state
from ascend_assets.store.home import Home, open_home
from ascend_assets.store.partition_status import NEEDS_WORK, State, partition_statuses
from ascend_assets.store.registry import open_registry
from ascend_assets.store.tables import read_table

# Prometheus gives the label `job` to the scrape job, and would rename ours to `exported_job`.
_JOB = "profiled_job"
# Measuring the disk use visits every file of the home.
_DISK_SECONDS = 600
_THROUGHPUT = {
    "job_npu_tflops": ("npu_tflops", "TFLOP/s of the average NPU over the whole step"),
    "job_mfu_ratio": ("step_mfu", "Share of the cube's peak reached over the whole step"),
    "job_tokens_per_second": ("tokens_per_s", "Tokens per second of one data-parallel rank"),
}

Sample = tuple[Sequence[str], float | None]
"""The labels' values, and the value. An unknown value gives no sample, never a 0."""


class HomeCollector(Collector):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._disk: tuple[float, DiskUse] | None = None

    def collect(self) -> Iterator[Metric]:
        yield from _job_metrics(self._home, time.time())
        # The sensors follow changed settings. By the old ones, their results would look outdated.
        yield from _service_metrics(open_home(self._home.path, create=False))
        if self._disk is None or time.monotonic() - self._disk[0] > _DISK_SECONDS:
            self._disk = time.monotonic(), disk_use(self._home)
        disk = self._disk[1]
        yield _gauge("disk_used_bytes", "Size of the home.", [((), disk.total)])
        yield _gauge("disk_free_bytes", "Free space on the home's disk.", [((), disk.free)])


def _job_metrics(home: Home, now: float) -> Iterator[Metric]:
    """From the tables of the last history refresh, so they agree with the fleet page."""
    folder = history_folder(home.store)
    jobs, runs, slowdowns = (read_table(folder, table) for table in (JOBS, RUNS, SLOWDOWNS))
    jobs = jobs.set_index("job")
    latest = runs[runs["sound"]].drop_duplicates("job", keep="last").set_index("job")
    collected = credible_times(runs).fillna(runs["first_seen_at"]).groupby(runs["job"]).max()
    is_open = slowdowns["leads"] & slowdowns["outcome"].isin(FLAGGED)
    regressions = Counter(
        zip(*(slowdowns.loc[is_open, c] for c in ("job", "outcome")), strict=True)
    )
    yield _gauge(
        "job_step_seconds",
        "Step time of the job's latest complete run.",
        (([str(job)], step / 1e6) for job, step in latest["step_us"].items()),
        _JOB,
    )
    for name, (column, meaning) in _THROUGHPUT.items():
        samples = (([str(job)], value) for job, value in latest[column].items())
        yield _gauge(name, f"{meaning}, in the job's latest complete run.", samples, _JOB)
    yield _gauge(
        "job_open_regressions",
        "Regressions of the job that are still open, by status.",
        (([job, status], regressions[job, status]) for job in jobs.index for status in FLAGGED),
        *(_JOB, "status"),
    )
    yield _gauge(
        "job_health",
        "1 for the health of the job's latest run, and 0 for the other values.",
        (([str(j), h], h == trust) for j, trust in jobs["trust"].items() for h in TRUST_LEVELS),
        *(_JOB, "health"),
    )
    yield _gauge(
        "job_last_capture_age_seconds",
        "Time since the job's latest run was collected.",
        (([str(job)], now - at.timestamp()) for job, at in collected.dropna().items()),
        _JOB,
    )
    yield _gauge(
        "job_capture_overdue",
        "1 if the job's next run is late, judged by its usual interval.",
        (([str(j)], pd.notna(at) and now > at.timestamp()) for j, at in jobs["overdue_at"].items()),
        _JOB,
    )
    yield _gauge(
        "job_lost_npus",
        "What the job's open regressions cost, in NPUs. Times 24, that is NPU hours a day.",
        (([str(job)], hours / 24) for job, hours in jobs["lost_npu_hours"].items()),
        _JOB,
    )


def _service_metrics(home: Home) -> Iterator[Metric]:
    states = Counter(each.state for each in partition_statuses(home))
    watched, refresh = home.root_paths(), read_refresh_state(home.store)
    with open_registry(home.store) as registry:
        roots = [root for root in registry.roots() if root.path in watched]
    yield _gauge(
        "runs",
        "Runs and sets of kernel evidence, by the state that `status` shows.",
        (([state], states[state]) for state in get_args(State)),
        "state",
    )
    yield _gauge(
        "backlog_runs",
        "Runs and sets of kernel evidence that have yet to be analysed, or analysed again.",
        [((), sum(states[state] for state in NEEDS_WORK))],
    )
    yield _gauge(
        "root_reachable",
        "1 if the last scan could read this watched root.",
        (([root.name], root.reachable) for root in roots),
        "root",
    )
    yield _gauge(
        "last_sensor_tick_timestamp_seconds",
        "When the sensor last scanned the roots. 0 if it never has.",
        [((), last_scan_time(home.store))],
    )
    yield _gauge(
        "last_history_refresh_timestamp_seconds",
        "When history was last refreshed through Dagster. 0 if it never was.",
        [((), refresh.at)],
    )
    yield _gauge(
        "notifications_failing",
        "1 if the last refresh could not send a notification.",
        [((), refresh.unsent)],
    )


def _gauge(name: str, documentation: str, samples: Iterable[Sample], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"ascend_assets_{name}", documentation, labels=labels)
    for values, value in samples:
        if value is not None and pd.notna(value):
            family.add_metric([storable_text(each) for each in values], float(value))
    return family
