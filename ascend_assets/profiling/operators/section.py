"""The ranking of operators, and the pivot by shape of each of the top N."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from ascend_assets.core.pipe_ratios import RATIO_DECIMALS, RATIOS, largest_ratios
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.operators.tables import (
    OP_ANALYSIS_DETAILS,
    OP_TOTAL_DURATION,
    OPERATORS,
)
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.profiling.shapes.section import mfu_text, shape_cell
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.labels import counted, label_cell
from ascend_assets.report.anchors import operator_anchor

RED = "color: red; font-weight: bold;"

_RANKING_ROWS = 1000
_MOST_PIVOTS = 200
# All pivots share these rows, which keeps the page light whatever N is.
_PIVOT_ROWS = 1200
_LABELS_SHOWN = 4


@dataclass(frozen=True)
class Pivot:
    operator: Row
    anchor: str
    table: DataTable
    has_ratios: bool
    has_shapes: bool
    kernel_link: str | None


def ranking_table(run: RunTables, links: Mapping[str, str], lang: Language) -> DataTable:
    operators, pivoted = _ranking(run), set(_pivoted(run)["OP Type"])

    def name(row: Row) -> Cell:
        anchor, shown = operator_anchor(row["OP Type"]), formats.shortened(row["OP Type"], 200)
        if row["OP Type"] in pivoted:
            return Cell(shown, href=f"#{anchor}")
        return Cell(shown, attributes={"id": anchor})

    def share(row: Row) -> Cell:
        value = None if row["Ratio(%)"] is None else row["Ratio(%)"] / 100
        return Cell(formats.percent(value), value, bar=value)

    field = Fields(OPERATORS, lang)
    fields = [
        field("OP Type", cell=name),
        field("Core Type"),
        field("Count", formats.number),
        field("Total Time(us)", formats.duration),
        field("Ratio(%)", cell=share),
        *(field(f"{which} Time(us)", formats.duration) for which in ("Avg", "Min", "Max")),
        *([field("ranks", formats.number)] if operators["ranks"].nunique() > 1 else []),
        _kernel_evidence(links, lang),
    ]
    return data_table(operators, fields, limit=_RANKING_ROWS, file="operators.csv")


def ranks_summed(run: RunTables, lang: Language) -> str:
    """How many ranks the ranking's totals cover, as a phrase."""
    count = max([run.overview["ranks_read"] or 0, *_ranking(run)["ranks"]])
    return counted("report.count.ranks", count, lang)


def operator_anchors(run: RunTables) -> dict[str, str]:
    """The anchors of the operators that are on the page."""
    names = _ranking(run)["OP Type"].head(_RANKING_ROWS)
    return {name: operator_anchor(name) for name in names}


def pivots(run: RunTables, links: Mapping[str, str], lang: Language) -> list[Pivot]:
    operators, details = records(_pivoted(run)), run[OP_ANALYSIS_DETAILS]
    if not operators:
        return []
    # Keep each type's rows with the most time, in the table's own order.
    place = details.groupby("OP Type")["total_us"].rank(method="first", ascending=False)
    shown = _with_decodings(details[place <= _PIVOT_ROWS // max(len(operators), 4)], run[SHAPES])
    totals, result = details["OP Type"].value_counts(), []
    for operator in operators:
        op_type = operator["OP Type"]
        rows = shown[shown["OP Type"] == op_type]
        has_ratios = bool(rows[list(RATIOS)].notna().any(axis=None))
        fields = _pivot_fields(rows, has_ratios, lang)
        table = data_table(rows, fields, file="op_analysis_details.csv", keep_empty=True)
        table, anchor = replace(table, total=int(totals[op_type])), operator_anchor(op_type)
        has_shapes, link = bool(rows["raw"].any()), links.get(f"kernel:{op_type}")
        result.append(Pivot(operator, anchor, table, has_ratios, has_shapes, link))
    return result


def _ranking(run: RunTables) -> pd.DataFrame:
    return run[OP_TOTAL_DURATION] if run[OPERATORS].empty else run[OPERATORS]


def _pivoted(run: RunTables) -> pd.DataFrame:
    top = run[OP_TOTAL_DURATION]
    return top[top["OP Type"].isin(run[OP_ANALYSIS_DETAILS]["OP Type"].unique())].head(_MOST_PIVOTS)


def _with_decodings(rows: pd.DataFrame, shapes: pd.DataFrame) -> pd.DataFrame:
    """Add each row's `raw` shape and its `decodings`, one per set of outputs and dtypes."""
    raw = rows["Input Shapes"].fillna("").str.strip('"')
    keys = ["op_type", "input_shapes"]
    shapes = shapes[[*keys, "total_us", "label", "mfu", "mfu_upper_bound", "flops_upper_bound"]]
    matching = shapes[shapes["input_shapes"].isin(raw) & shapes["label"].notna()]
    largest = matching.sort_values("total_us", ascending=False, kind="stable")
    decodings: dict[tuple[str, str], list[Row]] = {}
    for row in records(largest.groupby(keys).head(_LABELS_SHOWN + 1)):
        decodings.setdefault((row["op_type"], row["input_shapes"]), []).append(row)
    wanted = zip(rows["OP Type"], raw, strict=True)
    found = pd.Series([decodings.get(key, []) for key in wanted], rows.index, dtype=object)
    return rows.assign(raw=raw, decodings=found)


def _pivot_fields(rows: pd.DataFrame, has_ratios: bool, lang: Language) -> list[Field]:
    field = Fields(OP_ANALYSIS_DETAILS, lang)
    fields = [
        field("Input Shapes", cell=lambda row: _tagged_shape_cell(row, lang)),
        field("calls", formats.number),
        field("Duration(us)", lambda mean: formats.number(mean, 2)),
        field("share", formats.percent),
    ]
    if has_ratios:
        fields += [_ratio(field, name) for name in RATIOS]
        fields.append(field("bound", cell=label_cell("bound", lang)))
    if any(mfu_text(one) != formats.UNKNOWN for each in rows["decodings"] for one in each):
        fields.append(Fields(SHAPES, lang)("mfu", cell=_mfu))
    return fields


def _tagged_shape_cell(row: Row, lang: Language) -> Cell:
    """The shape cell, with the two attributes by which `extract_op_shapes.py` finds it."""
    cell = shape_cell(row["raw"], _lines([one["label"] for one in row["decodings"]]), lang)
    if cell.attributes:  # The shape is too long to show, so do not repeat it.
        return cell
    op_type = formats.shortened(row["OP Type"], 200)
    return replace(cell, attributes={"data-op-type": op_type, "data-input-shapes": row["raw"]})


def _mfu(row: Row) -> Cell:
    decodings = row["decodings"]
    if not decodings:
        return Cell(formats.UNKNOWN)
    return Cell(_lines([mfu_text(one) for one in decodings]), decodings[0]["mfu"])


def _lines(texts: list[str]) -> str:
    """A line for each decoding, so that labels and MFUs line up; one line when all agree."""
    if len(set(texts)) == 1:
        return texts[0]
    return "\n".join(texts[:_LABELS_SHOWN] + ["…"] * (len(texts) > _LABELS_SHOWN))


def _ratio(field: Fields, name: str) -> Field:
    def cell(row: Row) -> Cell:
        style = {"style": RED} if name in largest_ratios(row) else {}
        return Cell(formats.number(row[name], RATIO_DECIMALS), row[name], attributes=style)

    return field(name, cell=cell)


def _kernel_evidence(links: Mapping[str, str], lang: Language) -> Field:
    def cell(row: Row) -> Cell:
        link = links.get(f"kernel:{row['OP Type']}")
        return Cell(text("report.open", lang), href=link) if link else Cell(formats.UNKNOWN)

    return Field.worded("report.field.kernel_evidence", lang, cell)
