"""What needs attention now, gravest first, each with the links that show why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ascend_assets.data import Language, text
from ascend_assets.model.tables.history import FLAGGED
from ascend_assets.report.data_table import records
from ascend_assets.report.history import words
from ascend_assets.report.history.links import Links


@dataclass(frozen=True)
class Alert:
    kind: str
    """`confirmed`, `suspect`, `straggler`, `broken` or `overdue`."""
    event: words.Event
    job: str | None
    links: Sequence[tuple[str, str]]
    """Words and URL."""


def alerts(tables: Mapping[str, pd.DataFrame], links: Links, lang: Language) -> list[Alert]:
    """Of the jobs in `tables["jobs"]`, and within one kind in their order."""

    def linked(**urls: str | None) -> list[tuple[str, str]]:
        return [(text(f"history.link.{name}", lang), url) for name, url in urls.items() if url]

    jobs, runs, slowdowns = records(tables["jobs"]), tables["runs"], tables["slowdowns"]
    place = {job["job"]: position for position, job in enumerate(jobs)}
    lasting = records(slowdowns[slowdowns["leads"] & slowdowns["outcome"].isin(FLAGGED)])
    found = [
        Alert(
            row["outcome"],
            words.slowdown_event(row, lang),
            row["job"],
            linked(
                diff=links.diff(row["first_run"]),
                report=links.report(row["last_run"], row["op_type"]),
            ),
        )
        for row in sorted(lasting, key=lambda row: (row["outcome"], place[row["job"]]))
    ]
    cards = tables["repeat_stragglers"]
    for card in records(cards[cards["ongoing"]]):
        report = linked(report=links.report(card["last_run"]))
        found.append(Alert("straggler", words.straggler_event(card, lang), None, report))
    last_runs = runs.drop_duplicates("job", keep="last")
    for run in records(last_runs[~last_runs["sound"]]):
        report = linked(report=links.report(run["run"]))
        found.append(Alert("broken", words.broken_event(run, lang), run["job"], report))
    overdue = (job for job in jobs if job["overdue"])
    return found + [Alert("overdue", words.overdue_event(j, lang), j["job"], ()) for j in overdue]
