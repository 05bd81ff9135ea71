"""The part of a job's page on idle causes, peak memory and links."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.history.pages import wording
from ascend_assets.history.pages.trend import Trend, Unit, drawn_runs, trend
from ascend_assets.history.resources.tables import REPEAT_SLOW_LINKS, RESOURCE_REGRESSIONS
from ascend_assets.history.resources.wording import amount, resource_cell, resource_name
from ascend_assets.history.tables import FLAGGED, Tables
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Fields, Row, data_table
from ascend_assets.report.page_paths import Links

_UNITS = {"bytes": Unit("GiB", 2**30), "gb_per_s": Unit("GB/s", 1)}
_TRENDS = {"idle_cause": 3, "peak_memory": 1, "bandwidth": 2}
"""How many of each metric's figures are drawn."""


@dataclass(frozen=True)
class ResourceSection:
    trends: list[Trend]
    figures: DataTable
    slow_links: DataTable


def resource_section(
    tables: Tables, runs: Sequence[Row], links: Links, lang: Language
) -> ResourceSection | None:
    """The figures of the last run that has any. `tables` hold one job's rows."""
    shown = drawn_runs(runs)
    verdicts = tables[RESOURCE_REGRESSIONS.name]
    recorded = set(verdicts["run"])
    if not (last := next((run for run in reversed(shown) if run["run"] in recorded), None)):
        return None
    latest = verdicts[verdicts["run"] == last["run"]]
    latest = latest[(latest["value"] > 0) | (latest["baseline"] > 0)]
    latest = latest.assign(
        usual=~latest["status"].isin(FLAGGED),
        order=latest["metric"].map({metric: at for at, metric in enumerate(_TRENDS)}),
    ).sort_values(["usual", "order", "value"], ascending=[True, True, False], kind="stable")
    drawn = latest[latest["series"] != "reserved"]
    drawn = drawn[drawn.groupby("metric").cumcount() < drawn["metric"].map(_TRENDS)]
    trends = []
    for row in records(drawn):
        name, points = resource_name(row, lang), _points(verdicts, row)
        trends.append(trend(name, shown, points, links, lang, _UNITS.get(row["unit"])))
    slow_links = _link_table(tables[REPEAT_SLOW_LINKS.name], links, lang)
    return ResourceSection(trends, _figure_table(latest, links, lang), slow_links)


def _points(verdicts: pd.DataFrame, figure: Row) -> list[Row]:
    """With the columns of `regressions`, which a trend reads."""
    own = verdicts[
        (verdicts["metric"] == figure["metric"]) & (verdicts["series"] == figure["series"])
    ]
    own = own.sort_values("started_at", kind="stable")
    return [*records(own.rename(columns={n: f"{n}_us" for n in ("value", "baseline", "band")}))]


def _figure_table(latest: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    field = Fields(RESOURCE_REGRESSIONS, lang)
    fields = [
        field("name", cell=lambda row: resource_cell(row, lang, links.report(row["run"]))),
        field("baseline", cell=lambda row: Cell(amount(row["baseline"], row["unit"]))),
        field("value", cell=lambda row: Cell(amount(row["value"], row["unit"]))),
        field("status", cell=lambda row: wording.status_label(row["status"], lang)),
        field("rank"),
    ]
    return data_table(latest, fields)


def _link_table(slow: pd.DataFrame, links: Links, lang: Language) -> DataTable:
    def link(row: Row) -> Cell:
        cards = row["cards"] and formats.shortened(row["cards"], 200)
        href = f"{links.report(row['last_run'])}#links"
        return Cell(formats.shortened(row["link"], 90), href=href, detail=cards)

    def state(row: Row) -> Cell:
        key, tone = ("still_slow", "warning") if row["ongoing"] else ("well_again", "good")
        return Cell(text(f"resources.{key}", lang), tone=tone)

    field = Fields(REPEAT_SLOW_LINKS, lang)
    fields = [
        field("link", cell=link),
        field("nights", formats.number),
        field("share", lambda share: formats.percent(share, 0)),
        field("lost_us", formats.duration),
        field("first_at", wording.day),
        field("last_at", wording.day),
        field("ongoing", cell=state),
    ]
    return data_table(slow, fields, file="history/repeat_slow_links.csv")
