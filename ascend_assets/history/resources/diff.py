"""How idle causes, peak memory and links differ between two runs."""

from typing import Any

import pandas as pd

from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.core.table import records
from ascend_assets.history.resources.tables import DIFF_RESOURCES
from ascend_assets.history.resources.wording import amount, resource_cell, resource_name
from ascend_assets.profiling.resource_metrics.tables import UNITS
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table

_TERMINAL_ROWS = 8


def resource_changes(base: pd.DataFrame, new: pd.DataFrame, step_us: float) -> pd.DataFrame:
    """From two `resource_metrics` tables. The notable changes come first."""
    sides = [{(row["metric"], row["name"]): row for row in records(each)} for each in (base, new)]
    rows = []
    for key, figure in (sides[0] | sides[1]).items():
        before, after = (_value(side, key) for side in sides)
        if key[0] == "links_compared" or not (before or after):
            continue
        # Other profiler settings move time between the idle causes.
        alike = key[0] != "idle_cause" or len({s[key]["series"] for s in sides if key in s}) == 1
        delta = after - before if alike and before is not None and after is not None else None
        notable = delta is not None and abs(delta) > _least_change(key[0], before or 0, step_us)
        rows.append({**figure, "base": before, "new": after, "delta": delta, "notable": notable})
    rows.sort(
        key=lambda r: (not r["notable"], list(UNITS).index(r["metric"]), -abs(r["delta"] or 0))
    )
    return DIFF_RESOURCES.frame(rows)


def _value(side: dict[tuple[str, str], dict[str, Any]], key: tuple[str, str]) -> float | None:
    if key in side:
        return float(side[key]["value"])
    return 0 if key[0] == "slow_link" and ("links_compared", "all") in side else None


def _least_change(metric: str, before: float, step_us: float) -> float:
    """The part of history's margin that needs no measured noise."""
    rule, share = thresholds("history")["resources"], thresholds("history")["flag"]["share"]
    slack = {
        "idle_cause": rule["idle_step_share"] * step_us,
        "bandwidth": rule["bandwidth_share"] * before,
    }
    return float(share * before + slack.get(metric, 0))


def _delta(row: Row) -> str:
    return formats.signed(amount(row["delta"], row["unit"]))


def change_table(changes: pd.DataFrame, lang: Language) -> DataTable:
    def value(column: str) -> Field:
        def cell(row: Row) -> Cell:
            if row[column] is None:
                return Cell(text("resources.not_recorded", lang))
            return Cell(amount(row[column], row["unit"]))

        return field(column, cell=cell)

    def delta(row: Row) -> Cell:
        worse = row["notable"] and (row["delta"] > 0) != (row["metric"] == "bandwidth")
        return Cell(_delta(row), tone="error" if worse else "good" if row["notable"] else None)

    field = Fields(DIFF_RESOURCES, lang)
    fields = [
        field("name", cell=lambda row: resource_cell(row, lang)),
        field("delta", cell=delta),
        value("base"),
        value("new"),
        field("rank"),
    ]
    return data_table(changes, fields)


def change_rows(changes: pd.DataFrame, lang: Language) -> list[list[str]]:
    """The notable changes, for the summary."""
    return [
        [
            _delta(row),
            resource_name(row, lang),
            " → ".join(amount(row[side], row["unit"]) for side in ("base", "new")),
            formats.shortened(row["place"] or "", 70),
        ]
        for row in records(changes[changes["notable"]].head(_TERMINAL_ROWS))
    ]
