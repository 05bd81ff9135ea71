"""A run's summary for programs: `summary.json`, and what `analyze --format json` prints."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ascend_assets.captures.host.timeline import CAUSES
from ascend_assets.core.actions import actions_of
from ascend_assets.core.resources import Language
from ascend_assets.core.table import records
from ascend_assets.profiling.findings.tables import FINDINGS, RISKS
from ascend_assets.profiling.health.tables import HEALTH
from ascend_assets.profiling.model.tables import MODEL
from ascend_assets.profiling.operators.tables import OP_TOTAL_DURATION
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render.data_table import Row
from ascend_assets.render.json_text import FORMAT_VERSION

_FINDINGS_SUMMARISED = 10
_CHECK_COMMAND = "ascend-assets compare BEFORE AFTER --format json"
# The figure of `compare` that a fix must lower, where it is not the time of the finding's operator.
_METRIC_OF_KIND = {
    **dict.fromkeys((*CAUSES, "idle_gaps", "tiny_kernels"), "idle"),
    **dict.fromkeys(("exposed_communication", "slow_link"), "exposed_communication"),
    **dict.fromkeys(("straggler", "stage_imbalance", "data_imbalance", "fused_waiting"), "step"),
    # The fix of these moves time into other operators.
    **dict.fromkeys(("ai_cpu", "conversion", "unfused_passes", "head_and_loss"), "compute"),
    **dict.fromkeys(RISKS, "peak_allocated"),
    "memory_fragmentation": "peak_reserved",
    "plugin_failed": "step",
}


def summary_of(title: str, tables: Mapping[str, pd.DataFrame], lang: Language) -> dict[str, Any]:
    run = RunTables(tables)
    findings = [row for row in records(run[FINDINGS]) if not row["minor"]][:_FINDINGS_SUMMARISED]
    return {
        "format_version": FORMAT_VERSION,
        "title": title,
        "lang": lang,
        "overview": run.overview,
        "triage": run.triage,
        "model": run[MODEL].drop_duplicates("stage"),
        "replay": run.replay,
        "top_operators": run[OP_TOTAL_DURATION],
        "top_findings": [
            row | {"actions": actions_of(row), "check": _check(row)} for row in findings
        ],
        "findings_total": len(run[FINDINGS]),
        "health": run[HEALTH],
    }


def _check(finding: Row) -> dict[str, str | None]:
    """How to tell that a fix worked."""
    metric = _METRIC_OF_KIND.get(finding["kind"], "operator" if finding["op_type"] else "step")
    op_type = finding["op_type"] if metric == "operator" else None
    return {"command": _CHECK_COMMAND, "metric": metric, "op_type": op_type, "verdict": "lower"}
