"""The report section on the model: one picture of the step, and the tables behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.model.tables import COMPONENTS, LAYERS, MODEL, PHASES, SERVING
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.steps.tables import STEP_PARTS
from ascend_assets.render import formats
from ascend_assets.render.charts import Plot, linear_axis
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.labels import counted

_STAGES_SHOWN = 4
_SERVING_ROWS = 60
_LEAST_PREFILL_SIZES = 3
_COLOURS = {
    "attention": "c1",
    "mlp": "c4",
    "moe": "c5",
    "norm": "c7",
    "embedding": "c8",
    "head_and_loss": "c6",
    "optimizer": "c9",
    "other": "c10",
    "exposed_communication_us": "c2",
    "free_us": "c3",
}


@dataclass(frozen=True)
class Bar:
    """One phase in the picture. Positions are shares of the longest step."""

    title: str
    time: str
    start: float
    pieces: list[tuple[str, float, str]]
    """The colour, width and tooltip of each."""


def model_view(run: RunTables, lang: Language) -> dict[str, Any] | None:
    """None if the kernels show no model. The first rank of each stage stands for it."""
    model = run[MODEL]
    if model.empty or (run[PHASES].empty and model["layers"].isna().all()):
        return None
    shown = model.drop_duplicates("stage").head(_STAGES_SHOWN)
    phases, components, layers = (
        run[table][run[table]["rank"].isin(shown["rank"])] for table in (PHASES, COMPONENTS, LAYERS)
    )
    ranks = records(shown)
    phase_rows, component_rows = records(phases), records(components)
    times = {row["rank"]: _pieces(row, phase_rows, component_rows) for row in ranks}
    longest = max(sum(sum(each.values()) for each in own.values()) for own in times.values())
    used = {name for own in times.values() for each in own.values() for name in each}
    title = "report.phases.rank_of_stage" if len(ranks) > 1 else "report.phases.rank"
    return {
        "pictures": [
            (text(title, lang, **row), _description(row, lang), _bars(own, longest, lang))
            for row, own in zip(ranks, times.values(), strict=True)
        ],
        "legend": [
            (colour, _name(name, lang)) for name, colour in _COLOURS.items() if name in used
        ],
        "stages_left_out": model["stage"].nunique() > len(ranks),
        "phases": _phase_table(phases, lang),
        "components": _component_table(components, lang),
        "layers": _layer_table(layers, lang),
        "pipeline": _pipeline_table(model, lang),
        "serving": _serving_table(run[SERVING], lang),
        "prefills": _prefill_chart(run[SERVING], lang),
    }


def _description(row: Row, lang: Language) -> str:
    """What a row of `model` says, in sentences."""
    sentences = []
    if row["layers"]:
        key = "layers_with_moe" if row["moe_layers"] else "layers"
        sentences.append(text(f"report.model.{key}", lang, **row))
    for name in ("micro_batches", "drafts"):
        sentences += [counted(f"report.model.{name}", row[name], lang)] if row[name] else []
    if row["recomputed"]:
        sentences.append(text(f"report.model.recomputed.{row['recomputed']}", lang, **row))
    if row["graph_mode"]:
        sentences.append(text("report.model.graph_mode", lang))
    return text("report.between_sentences", lang).join(sentences + how_steps_were_found(row, lang))


def how_steps_were_found(row: Row, lang: Language) -> list[str]:
    """Nothing if the profiler recorded them, or if there are none."""
    if row["steps_from"] in ("ids", "none"):
        return []
    certainty = text(f"report.model.certainty.{row['certainty']}", lang)
    return [
        text(f"report.model.{row['steps_from']}", lang, steps=row["steps"], certainty=certainty)
    ]


def _name(value: str, lang: Language) -> str:
    return text(f"heading.triage.{value}" if value in STEP_PARTS else f"model.{value}", lang)


def _pieces(
    rank: Row, phases: Sequence[Row], components: Sequence[Row]
) -> dict[str, dict[str, float]]:
    """The time of each component, of communication and of idling, by phase."""
    parts = [row for row in components if row["rank"] == rank["rank"]]
    own = [row for row in phases if row["rank"] == rank["rank"] and row["in_mean"]]
    if not own:
        return {"kernels": {row["component"]: row["per_step_us"] for row in parts}}
    found = {}
    for phase in own:
        name, computing_us = phase["phase"], phase["computing_us"] or phase["kernel_us"] or 0
        if rank["workload"] == "inference" or name in ("forward", "backward"):
            column = "per_step_us" if rank["workload"] == "inference" else f"{name}_us"
            kernels = {row["component"]: row[column] for row in parts if row[column]}
        else:
            kernels = {"optimizer" if name == "optimizer" else "other": 1}
        # Kernels on several streams add up to more than the time in which they compute.
        total = sum(kernels.values())
        pieces = {each: time / total * computing_us for each, time in kernels.items()}
        pieces |= {part: phase[part] for part in STEP_PARTS[1:]}
        found[name] = {each: time for each, time in pieces.items() if time}
    return found


def _bars(phases: dict[str, dict[str, float]], longest_us: float, lang: Language) -> list[Bar]:
    bars, start_us, scale = [], 0.0, 1 / (longest_us or 1)
    for phase, times in phases.items():
        pieces = [
            (_COLOURS[name], time * scale, f"{_name(name, lang)} {formats.duration(time)}")
            for name, time in times.items()
        ]
        total_us = sum(times.values())
        bars.append(Bar(_name(phase, lang), formats.duration(total_us), start_us * scale, pieces))
        start_us += total_us
    return bars


def _named(field: Fields, column: str, lang: Language) -> list[Field]:
    return [field("rank"), field(column, lambda value: _name(value, lang))]


def _phase_table(phases: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(PHASES, lang)
    times = (field(name, formats.duration) for name in ("wall_us", *STEP_PARTS))
    fields = [*_named(field, "phase", lang), *times, field("free_share", formats.percent, bar=True)]
    return data_table(phases, fields, file="phases.csv")


def _component_table(components: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(COMPONENTS, lang)
    fields = [
        *_named(field, "component", lang),
        field("per_step_us", formats.duration),
        field("share", formats.percent, bar=True),
        *(field(name, formats.duration) for name in ("forward_us", "backward_us")),
    ]
    return data_table(components, fields, file="components.csv")


def _layer_table(layers: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(LAYERS, lang)

    def layer(row: Row) -> Cell:
        if row["layer"] is None:
            return Cell(text("report.phases.outside_layers", lang), -1)
        return Cell(str(row["layer"]), row["layer"])

    def excess(row: Row) -> Cell:
        if row["excess_us"] is None:
            return Cell(formats.UNKNOWN)
        return Cell(f"+{formats.duration(row['excess_us'])}", row["excess_us"], tone="warning")

    fields = [
        *_named(field, "phase", lang),
        field("layer", cell=layer),
        field("feed_forward", lambda value: _name(value, lang)),
        *(field(name, formats.duration) for name in ("kernel_us", "wall_us")),
        field("excess_us", cell=excess),
    ]
    return data_table(layers, fields, file="layers.csv")


def _pipeline_table(model: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(MODEL, lang)
    fields = [
        *map(field, ("stage", "rank", "layers")),
        field("pipeline_wait_us", formats.duration),
        *(field(name, formats.percent) for name in ("bubble", "theoretical_bubble")),
        field("balanced_layers"),
        field("balanced_us", formats.duration),
    ]
    stages = model.dropna(subset="bubble").drop_duplicates("stage")
    return data_table(stages, fields, file="model.csv")


def _serving_table(serving: pd.DataFrame, lang: Language) -> DataTable:
    field = Fields(SERVING, lang)
    fields = [
        field("phase", lambda value: _name(value, lang)),
        *(field(name, formats.number) for name in ("batch_size", "tokens", "steps")),
        *(field(name, formats.duration) for name in ("median_us", "p99_us", "gap_us")),
        field("tokens_per_second", lambda rate: formats.number(round(rate))),
    ]
    return data_table(serving, fields, limit=_SERVING_ROWS, file="serving.csv")


def _prefill_chart(serving: pd.DataFrame, lang: Language) -> tuple[Plot, Sequence[Row]] | None:
    prefills = serving[(serving["phase"] != "decode") & serving["tokens"].notna()]
    if len(prefills) < _LEAST_PREFILL_SIZES:
        return None
    plot = Plot(
        linear_axis(0, prefills["tokens"].max(), text("heading.serving.tokens", lang)),
        linear_axis(0, prefills["median_us"].max() / 1000, text("report.steps.axis", lang)),
        height=240,
    )
    return plot, records(prefills.nlargest(10 * _SERVING_ROWS, "steps"))
