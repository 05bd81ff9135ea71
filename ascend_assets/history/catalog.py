"""The outputs across runs, each after its inputs.

An input that names a run's table is that table of all runs, with `job` and `run` columns. The
others are `stored` (the list of runs), `accepted` (run keys), `job_options`, `owner_of`, `lang`
and `now`, which is in the home's time zone.
"""

import pandas as pd

from ascend_assets.core.outputs import Output
from ascend_assets.history.regressions.jobs import job_table
from ascend_assets.history.regressions.recurring import new_operator_table, repeat_straggler_table
from ascend_assets.history.regressions.regressions import regression_table
from ascend_assets.history.regressions.runs import run_table
from ascend_assets.history.regressions.slowdowns import slowdown_table
from ascend_assets.history.resources.regressions import (
    repeat_slow_link_table,
    resource_regression_table,
)
from ascend_assets.history.resources.tables import REPEAT_SLOW_LINKS, RESOURCE_REGRESSIONS
from ascend_assets.history.tables import (
    FLEET_REPORT,
    JOBS,
    NEW_OPERATORS,
    REGRESSIONS,
    REPEAT_STRAGGLERS,
    RUNS,
    SLOWDOWNS,
    WORKLOAD_CHANGES,
)
from ascend_assets.history.work.changes import workload_change_table

JOB_OUTPUTS = (
    Output(
        RUNS,
        run_table,
        (
            *("stored", "overview", "health", "run_metrics", "throughput"),
            *("accepted", "lang", "job_options"),
        ),
        5,
    ),
    Output(REGRESSIONS, regression_table, ("runs", "run_metrics", "work_costs", "job_options"), 3),
    Output(WORKLOAD_CHANGES, workload_change_table, ("runs", "regressions")),
    Output(SLOWDOWNS, slowdown_table, ("runs", "regressions", "job_options"), 4),
    Output(
        RESOURCE_REGRESSIONS, resource_regression_table, ("runs", "resource_metrics", "job_options")
    ),
    Output(NEW_OPERATORS, new_operator_table, ("runs", "run_metrics")),
)
"""A job's rows in these depend neither on other jobs nor on `now`, so a refresh can keep them."""

HISTORY_OUTPUTS = (
    *JOB_OUTPUTS,
    Output(REPEAT_STRAGGLERS, repeat_straggler_table, ("runs", "stragglers", "now"), 4),
    Output(REPEAT_SLOW_LINKS, repeat_slow_link_table, ("runs", "resource_metrics", "now")),
    Output(
        JOBS,
        job_table,
        (
            *("runs", "regressions", "slowdowns", "findings"),
            *("now", "job_options", "stragglers", "owner_of"),
        ),
        3,
    ),
)

FLEET_OUTPUT = Output(FLEET_REPORT, pd.DataFrame, ("pages",))
"""Lists the pages, which are made one by one so that those that did not change cost nothing."""
HISTORY_TABLES = {output.name: output.table for output in (*HISTORY_OUTPUTS, FLEET_OUTPUT)}
