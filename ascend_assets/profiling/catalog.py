"""The outputs of one run, each after its inputs.

Besides other outputs, an input can be `digest` (the value of `capture_digest`), `host_events`,
`options`, and for the documents `title` and `urls`.
"""

from collections.abc import Mapping

import pandas as pd

from ascend_assets.captures.host.timeline import TIMELINE_VERSION
from ascend_assets.captures.rows.kernel_rows import PARSER_VERSION
from ascend_assets.core.options import Options
from ascend_assets.core.outputs import Catalog, Documents, Output, Stage
from ascend_assets.profiling.asset_checks import RUN_CHECKS
from ascend_assets.profiling.digest.digest import DIGEST_RESOURCES, DIGEST_VERSION
from ascend_assets.profiling.findings.rules import FINDING_INPUTS, RULES, finding_table
from ascend_assets.profiling.findings.tables import FINDINGS
from ascend_assets.profiling.health.health import health_table
from ascend_assets.profiling.health.overview import capture_table, overview_table
from ascend_assets.profiling.health.tables import CAPTURES, HEALTH, OVERVIEW
from ascend_assets.profiling.host.idle import idle_cause_table
from ascend_assets.profiling.host.lanes import step_lane_table
from ascend_assets.profiling.host.origins import framework_op_table, module_table
from ascend_assets.profiling.host.tables import (
    FRAMEWORK_OPS,
    HOST_TIMELINES,
    IDLE_CAUSES,
    MODULES,
    STEP_LANES,
)
from ascend_assets.profiling.host.timelines import timeline_table
from ascend_assets.profiling.links.bandwidth import link_table
from ascend_assets.profiling.links.tables import LINKS
from ascend_assets.profiling.memory.tables import MEMORY, MEMORY_CURVE, MEMORY_OWNERS
from ascend_assets.profiling.memory.usage import curve_table, memory_table, owner_table
from ascend_assets.profiling.model.breakdown import (
    component_table,
    layer_table,
    phase_table,
    serving_table,
)
from ascend_assets.profiling.model.summary import model_table
from ascend_assets.profiling.model.tables import COMPONENTS, LAYERS, MODEL, PHASES, SERVING
from ascend_assets.profiling.operators.ranking import operator_table, shape_pivot, top_operators
from ascend_assets.profiling.operators.tables import (
    OP_ANALYSIS_DETAILS,
    OP_TOTAL_DURATION,
    OPERATORS,
)
from ascend_assets.profiling.ranks.communication import communication_table, group_table
from ascend_assets.profiling.ranks.stragglers import straggler_table
from ascend_assets.profiling.ranks.tables import COMMUNICATION, COMMUNICATION_GROUPS, STRAGGLERS
from ascend_assets.profiling.replay.critical_path import critical_path_table
from ascend_assets.profiling.replay.replay import replay_table
from ascend_assets.profiling.replay.tables import CRITICAL_PATH, REPLAY
from ascend_assets.profiling.report.documents import run_documents
from ascend_assets.profiling.resource_metrics.metrics import resource_metric_table
from ascend_assets.profiling.resource_metrics.tables import RESOURCE_METRICS
from ascend_assets.profiling.shapes.decoding import own_decoders
from ascend_assets.profiling.shapes.efficiency import family_tables, shape_table
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.step_costs.costs import run_metric_table, step_cost_table
from ascend_assets.profiling.step_costs.tables import RUN_METRICS, STEP_COSTS
from ascend_assets.profiling.steps.steps import step_table, triage_table
from ascend_assets.profiling.steps.tables import STEPS, TRIAGE
from ascend_assets.profiling.work.costs import work_cost_table
from ascend_assets.profiling.work.tables import THROUGHPUT, WORK_COSTS
from ascend_assets.profiling.work.throughput import throughput_table
from ascend_assets.render.csv_file import csv_bytes

_ANALYSIS, _FINDINGS, _HEALTH, _WORK = (
    f"thresholds/{each}" for each in ("analysis", "findings", "health", "work")
)
_MODEL, _REPLAY = "thresholds/model", "thresholds/replay"
_CHIP = ("chip_model", "chips", "plugins/chips")

RUN_STAGES = (
    Stage("kernel_rows", (), PARSER_VERSION),
    Stage("capture_digest", ("kernel_rows",), DIGEST_VERSION, ("filter", *DIGEST_RESOURCES)),
)
HOST_EVENTS = Stage(
    "host_events", ("capture_digest",), TIMELINE_VERSION, ("timeline_ranks", _ANALYSIS)
)
_HOST = ("digest", "steps", "host_events")
RUN_OUTPUTS = (
    Output(CAPTURES, capture_table, ("digest",)),
    Output(STEPS, step_table, ("digest",), version=2, uses=(_HEALTH, _MODEL)),
    Output(
        HEALTH,
        health_table,
        ("digest", "captures", "steps", "host_events", "options"),
        version=4,
        uses=("lang", "expected_ranks", _HEALTH),
    ),
    Output(TRIAGE, triage_table, ("steps",), version=2, uses=(_ANALYSIS,)),
    Output(PHASES, phase_table, ("digest", "steps"), uses=(_MODEL,)),
    Output(LAYERS, layer_table, ("digest", "steps", "phases"), uses=(_MODEL,)),
    Output(COMPONENTS, component_table, ("digest", "steps"), uses=(_MODEL, _ANALYSIS)),
    Output(SERVING, serving_table, ("digest", "steps"), uses=(_MODEL,)),
    Output(MODEL, model_table, ("digest", "steps", "phases", "layers"), uses=(_MODEL, _ANALYSIS)),
    Output(
        OVERVIEW,
        overview_table,
        ("digest", "captures", "health", "steps", "triage", "options"),
        version=2,
        uses=("lang", *_CHIP),
    ),
    Output(OPERATORS, operator_table, ("digest",), uses=(_ANALYSIS,)),
    Output(
        OP_TOTAL_DURATION,
        top_operators,
        ("operators", "triage", "options"),
        uses=("top_n", _ANALYSIS),
    ),
    Output(OP_ANALYSIS_DETAILS, shape_pivot, ("digest", "op_total_duration"), uses=(_ANALYSIS,)),
    Output(
        SHAPES,
        shape_table,
        ("digest", "op_analysis_details", "options"),
        # With the names of the decoders and the rules, adding one outdates the stored runs.
        version=f"3 {[(each.types, each.keyword, each.aliases) for each in own_decoders()]}",
        uses=("lang", *_CHIP, _ANALYSIS, _FINDINGS, "plugins/decoders"),
    ),
    Output(COMMUNICATION, communication_table, ("digest", "steps")),
    Output(COMMUNICATION_GROUPS, group_table, ("digest", "steps")),
    Output(STRAGGLERS, straggler_table, ("digest", "steps"), 2, uses=(_ANALYSIS, _FINDINGS, _WORK)),
    Output(LINKS, link_table, ("digest", "steps"), uses=(_FINDINGS,)),
    Output(MEMORY, memory_table, ("digest", "options"), uses=(*_CHIP, _FINDINGS)),
    Output(MEMORY_OWNERS, owner_table, ("digest", "memory", "host_events"), version=2),
    Output(MEMORY_CURVE, curve_table, ("digest", "memory")),
    Output(HOST_TIMELINES, timeline_table, ("host_events",)),
    Output(FRAMEWORK_OPS, framework_op_table, _HOST),
    Output(MODULES, module_table, _HOST),
    Output(IDLE_CAUSES, idle_cause_table, _HOST, version=2, uses=(_ANALYSIS,)),
    Output(STEP_LANES, step_lane_table, _HOST, version=2),
    Output(REPLAY, replay_table, _HOST, uses=(_ANALYSIS, _HEALTH, _REPLAY)),
    Output(CRITICAL_PATH, critical_path_table, _HOST, uses=(_ANALYSIS, _HEALTH, _REPLAY)),
    Output(
        FINDINGS,
        finding_table,
        FINDING_INPUTS,
        version=f"5 {[rule.__name__ for rule in RULES]}",
        uses=(
            *("lang", *_CHIP, _ANALYSIS, _FINDINGS, _HEALTH, _MODEL, _REPLAY, _WORK),
            *("plugins/rules", "plugins/decoders", "actions"),
        ),
    ),
    Output(STEP_COSTS, step_cost_table, ("digest", "steps"), 2, uses=(_ANALYSIS, _FINDINGS, _WORK)),
    Output(
        RESOURCE_METRICS,
        resource_metric_table,
        ("steps", "host_timelines", "idle_causes", "memory", "links"),
        uses=(_FINDINGS,),
    ),
    Output(RUN_METRICS, run_metric_table, ("step_costs",), 2, uses=(_ANALYSIS, _WORK)),
    Output(WORK_COSTS, work_cost_table, ("step_costs",), uses=(_ANALYSIS, _WORK)),
    Output(THROUGHPUT, throughput_table, ("step_costs", "shapes"), uses=(_WORK,)),
)


def _documents(
    title: str, urls: Mapping[str, str], options: Options, **tables: pd.DataFrame
) -> dict[str, bytes]:
    families = family_tables(tables["shapes"], tables["op_total_duration"])
    return run_documents(title, tables, options.lang, urls, options.time_zone) | {
        f"{name}.csv": csv_bytes(table) for name, table in families.items()
    }


RUN_DOCUMENTS = Documents(
    "op_analysis_combined",
    _documents,
    ("title", "urls", "options", *(output.name for output in RUN_OUTPUTS)),
    version=7,
)

RUN_CATALOG = Catalog(
    "profiler_captures",
    RUN_STAGES,
    "digest",
    RUN_OUTPUTS,
    RUN_DOCUMENTS,
    RUN_CHECKS,
    (HOST_EVENTS,),
)
