"""The tables of `diff`, of `compare` and of the history of all runs."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from ascend_assets.core.table import Column, Table
from ascend_assets.profiling.health.tables import OVERVIEW, SETUP, TRUST_LEVELS
from ascend_assets.profiling.ranks.tables import STRAGGLER_CAUSES
from ascend_assets.profiling.step_costs.tables import BASES, PARTS, series_columns
from ascend_assets.profiling.work.tables import THROUGHPUT

Tables = Mapping[str, pd.DataFrame]

STATUSES = ("baseline", "ok", "suspect", "confirmed", "improved")
FLAGGED = ("suspect", "confirmed")
OUTCOMES = (*FLAGGED, "passed", "fixed", "came_back", "accepted", "superseded")
LOSSES = ("ranks", "rows", "everything")
"""What a broken run has lost."""
KERNEL_CAUSES = (
    "slower",
    "faster",
    "more_calls",
    "fewer_calls",
    "new",
    "gone",
    "unchanged",
    "work_unknown",
)
OTHER_CAUSES = ("overlap", "exposed_communication", "idle", "slowest_rank", "workload", "waiting")


_JOB = Column("job", "text", required=True)
_RUN = Column("run", "text", required=True)
_FROM_OVERVIEW = (
    *("started_at", "trust", "errors", "ranks", "ranks_read", "whole_steps", "step_us", "verdict"),
    *(*SETUP, "filter", "rank_list", "phase"),
)


DIFF = Table(
    "diff",
    (
        Column("op_type", "text"),
        Column("input_shapes", "text"),
        Column("delta_us", "float", required=True),
        Column("cause", "text", required=True, choices=(*KERNEL_CAUSES, *OTHER_CAUSES)),
        Column("within_noise", "bool"),
        Column("noise_us", "float", low=0),
        Column("part", "text", required=True, choices=(*PARTS, "slowest_rank")),
        *(Column(name, "float", required=True) for name in ("base_us", "new_us")),
        *(Column(name, "float", low=0) for name in ("base_calls", "new_calls")),
        *(Column(name, "float") for name in ("from_speed_us", "from_calls_us", "from_work_us")),
        *(Column(name, "text") for name in ("base_dtypes", "new_dtypes")),
    ),
)
DIFF_PHASES = Table(
    "diff_phases",
    (
        Column("metric", "text", required=True, choices=("phase", "component")),
        Column("name", "text", required=True),
        Column("stage", "int", low=0),
        *(Column(name, "float", required=True, low=0) for name in ("base_us", "new_us")),
        Column("delta_us", "float", required=True),
        Column("notable", "bool", required=True),
    ),
)

MEMORY_METRICS = ("peak_allocated", "peak_reserved")
COMPARED_METRICS = (
    *("step", "kernels", *PARTS, "phase", "component", "ai_cpu", "operator"),
    *MEMORY_METRICS,
)
COMPARE = Table(
    "compare",
    (
        Column("variant", "text", required=True),
        Column("metric", "text", required=True, choices=COMPARED_METRICS),
        Column("op_type", "text"),
        *(Column(name, "float") for name in ("value_us", "delta_us")),
        Column("name", "text"),
        Column("stage", "int", low=0),
        Column("verdict", "text", choices=("lower", "higher", "same", "inconclusive")),
        Column("delta_share", "float"),
        Column("from_work_us", "float"),
        *(Column(name, "float", low=0) for name in ("noise_us", "spread_us")),
        Column("repeats", "int", required=True, low=1),
        *(Column(name, "int") for name in ("value_bytes", "delta_bytes", "noise_bytes")),
    ),
)

RUNS = Table(
    "runs",
    (
        _JOB,
        _RUN,
        Column("path", "text"),
        *(
            replace(column, sources=(f"overview.{column.name}",))
            for column in OVERVIEW.columns
            if column.name in _FROM_OVERVIEW
        ),
        Column("basis", "text", choices=BASES, sources=("run_metrics.basis",)),
        Column("setup", "int", low=0),
        Column("sound", "bool", required=True, sources=("health.check", "overview.ranks_read")),
        Column("accepted", "bool", required=True),
        Column("first_error", "text", sources=("health.message",)),
        Column("previous_run", "text"),
        Column("changes", "text", sources=("overview.cann_version", "overview.environment")),
        Column("first_seen_at", "time"),
        Column("usual_ranks", "int", low=0, sources=("overview.ranks_read",)),
        Column("loss", "text", choices=LOSSES, sources=("health.check", "overview.ranks_read")),
        Column("awaits_ranks_until", "time"),
        Column("labels", "text"),
        Column("commit", "text"),
        *(replace(each, sources=(f"throughput.{each.name}",)) for each in THROUGHPUT.columns),
    ),
    unique=("run",),
)

REGRESSIONS = Table(
    "regressions",
    (
        replace(_JOB, sources=("runs.job",)),
        replace(_RUN, sources=("runs.run",)),
        *series_columns("run_metrics"),
        Column("baseline_us", "float", low=0, sources=("run_metrics.value_us",)),
        Column("value_us", "float", required=True, low=0, sources=("run_metrics.value_us",)),
        Column("status", "text", required=True, choices=STATUSES),
        Column("band_us", "float", low=0, sources=("run_metrics.value_us",)),
        Column("step_share", "float", sources=("run_metrics.value_us",)),
        Column("started_at", "time", sources=("runs.started_at",)),
        Column("setup", "int", required=True, low=0, sources=("runs.setup",)),
        Column("first_run", "text", sources=("runs.run",)),
        Column("drift_from", "text", sources=("runs.run",)),
        Column("work_factor", "float", low=0, sources=("work_costs.work",)),
    ),
)

WORKLOAD_CHANGES = Table(
    "workload_changes",
    (
        replace(_JOB, sources=("regressions.job",)),
        replace(_RUN, sources=("regressions.run",)),
        Column("started_at", "time", sources=("regressions.started_at",)),
        *(
            Column(name, "float", required=True, sources=("regressions.work_factor",))
            for name in ("usual_us", "from_work_us", "from_speed_us")
        ),
        Column("value_us", "float", required=True, low=0, sources=("regressions.value_us",)),
    ),
    unique=("run",),
)

SLOWDOWNS = Table(
    "slowdowns",
    (
        replace(_JOB, sources=("regressions.job",)),
        Column("first_run", "text", required=True, sources=("regressions.first_run",)),
        Column("began_at", "time", sources=("regressions.started_at",)),
        *series_columns("regressions"),
        Column("outcome", "text", required=True, choices=OUTCOMES, sources=("regressions.status",)),
        Column("leads", "bool", required=True),
        *(
            Column(name, "float", required=True, low=0, sources=(f"regressions.{name}",))
            for name in ("baseline_us", "value_us", "step_share")
        ),
        Column("flagged_runs", "int", required=True, low=1),
        Column("last_run", "text", required=True, sources=("regressions.run",)),
        Column("ended_run", "text", sources=("regressions.run",)),
        Column("ended_at", "time", sources=("regressions.started_at",)),
        Column("held_runs", "int", low=1),
        Column("changes", "text", sources=("runs.changes",)),
        Column("basis", "text", required=True, choices=BASES, sources=("runs.basis",)),
        Column("setup", "int", required=True, low=0, sources=("runs.setup",)),
        Column("explained_by", "text", required=True, sources=("regressions.first_run",)),
        Column("drift_from", "text", sources=("regressions.drift_from",)),
        Column("drift_from_at", "time", sources=("runs.started_at",)),
        Column("step_baseline_us", "float", low=0, sources=("regressions.baseline_us",)),
        Column("step_us", "float", low=0, sources=("regressions.value_us",)),
        Column("last_good_run", "text", sources=("runs.previous_run",)),
        Column("last_good_commit", "text", sources=("runs.commit",)),
        Column("first_bad_commit", "text", sources=("runs.commit",)),
    ),
)

REPEAT_STRAGGLERS = Table(
    "repeat_stragglers",
    (
        Column("host", "text", required=True, sources=("stragglers.host",)),
        Column("device", "int", required=True, low=0, sources=("stragglers.device",)),
        Column("nights", "int", required=True, low=1, sources=("runs.started_at",)),
        Column("jobs", "text", required=True, sources=("runs.job",)),
        Column("first_at", "time", required=True, sources=("runs.started_at",)),
        Column("last_at", "time", required=True, sources=("runs.started_at",)),
        Column("last_run", "text", required=True, sources=("runs.run",)),
        Column("excess_share", "float", required=True, sources=("stragglers.excess_share",)),
        Column("op_type", "text", sources=("stragglers.op_type",)),
        Column("ongoing", "bool", required=True),
        Column("host_id", "text", sources=("stragglers.host_id",)),
        Column("cause", "text", choices=STRAGGLER_CAUSES, sources=("stragglers.cause",)),
        Column("lost_npu_hours", "float", low=0, sources=("stragglers.excess_us",)),
    ),
    unique=("host", "host_id", "device"),
)

NEW_OPERATORS = Table(
    "new_operators",
    (
        replace(_JOB, sources=("runs.job",)),
        replace(_RUN, sources=("runs.run",)),
        Column("started_at", "time", sources=("runs.started_at",)),
        Column("op_type", "text", required=True, sources=("run_metrics.op_type",)),
        Column("core", "text", sources=("run_metrics.core",)),
        Column("value_us", "float", required=True, low=0, sources=("run_metrics.value_us",)),
        Column("share", "float", low=0, high=1, sources=("run_metrics.value_us",)),
    ),
    unique=("job", "op_type"),
)

JOBS = Table(
    "jobs",
    (
        replace(_JOB, sources=("runs.job",)),
        Column("status", "text", choices=STATUSES, sources=("regressions.status",)),
        Column("lost_npu_hours", "float", low=0, sources=("slowdowns.step_share",)),
        Column("npus", "int", required=True, low=0, sources=("runs.world_size", "runs.ranks")),
        Column("runs", "int", required=True, low=1),
        Column("last_run", "text", required=True, sources=("runs.run",)),
        Column("last_at", "time", sources=("runs.started_at",)),
        Column("trust", "text", required=True, choices=TRUST_LEVELS, sources=("runs.trust",)),
        Column("usual_gap_hours", "float", low=0, sources=("runs.started_at",)),
        Column("overdue", "bool", required=True, sources=("runs.started_at",)),
        Column("top_finding", "text", sources=("findings.title",)),
        Column("recoverable_npu_hours", "float", low=0, sources=("findings.saving_share",)),
        Column("overdue_at", "time", sources=("runs.started_at",)),
        Column("slow_card_npu_hours", "float", low=0, sources=("stragglers.excess_us",)),
        Column("owner", "text"),
    ),
    unique=("job",),
)

FLEET_REPORT = Table(
    "fleet_report",
    (
        Column("file", "text", required=True),
        Column("size_bytes", "int", required=True, low=1),
        Column("sha256", "text", required=True),
        Column("made_from", "text"),
    ),
    unique=("file",),
)
