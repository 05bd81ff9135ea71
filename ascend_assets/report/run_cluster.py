"""What happens between ranks: communication and stragglers."""

import pandas as pd

from ascend_assets.data import Language
from ascend_assets.model.tables.findings import COMMUNICATION, STRAGGLERS
from ascend_assets.report import formats
from ascend_assets.report.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.report.run_tables import RunTables

_TIMES = ("total_us", "transfer_us", "waiting_us")
_RANK_ROWS = 256


def collectives_table(run: RunTables, lang: Language) -> DataTable:
    """Each type of collective, summed over the ranks."""
    by_type = run[COMMUNICATION].groupby("op_type")
    sums = by_type[["calls", *_TIMES]].sum(min_count=1).assign(ranks=by_type["rank"].nunique())
    rows = sums.reset_index().sort_values("total_us", ascending=False, kind="stable")
    field = Fields(COMMUNICATION, lang)
    ranks = Field.worded(
        "report.field.ranks",
        lang,
        lambda row: Cell(formats.number(row["ranks"]), row["ranks"]),
        numeric=True,
    )
    return data_table(rows, [field("op_type"), ranks, *_split_fields(rows, field)])


def communication_table(run: RunTables, lang: Language) -> DataTable:
    rows = run[COMMUNICATION].sort_values("total_us", ascending=False, kind="stable")
    field = Fields(COMMUNICATION, lang)
    fields = [
        field("rank"),
        field("op_type"),
        *_split_fields(rows, field),
        field("per_step_us", formats.duration),
        field("split_source"),
    ]
    return data_table(rows, fields, limit=_RANK_ROWS, file="communication.csv")


def stragglers_table(run: RunTables, lang: Language) -> DataTable:
    field = Fields(STRAGGLERS, lang)
    fields = [
        field("rank"),
        field("host"),
        field("device"),
        field("stage"),
        field("excess_us", formats.duration),
        field("excess_share", formats.percent),
        field("op_type"),
    ]
    return data_table(run[STRAGGLERS], fields, limit=_RANK_ROWS, file="stragglers.csv")


def _split_fields(rows: pd.DataFrame, field: Fields) -> list[Field]:
    longest = rows["total_us"].max() or 1

    def split(row: Row) -> Cell:
        transfer, waiting = row["transfer_us"] or 0, row["waiting_us"] or 0
        parts = (transfer, waiting, max(row["total_us"] - transfer - waiting, 0))
        return Cell("", stack=[part / longest for part in parts])

    return [
        field("calls", formats.number),
        Field.worded("report.field.split", field.lang, split),
        *(field(name, formats.duration) for name in _TIMES),
    ]
