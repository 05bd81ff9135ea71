"""Idle causes, peak memory and links in words, for alerts, job pages and diffs."""

from collections.abc import Iterator

from ascend_assets.core.resources import Language, text
from ascend_assets.history.pages import wording
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, Row
from ascend_assets.render.labels import counted

_NAME_LENGTH = 90
_LINKS_NAMED = 5


def resource_name(row: Row, lang: Language) -> str:
    """The name of a row with the columns `metric` and `name`."""
    if row["metric"] == "peak_memory":
        return text(f"resources.name.{row['name']}", lang)
    name = formats.shortened(row["name"], _NAME_LENGTH)
    if row["metric"] == "idle_cause":
        name = text(f"report.cause.{name}.name", lang)
    return text(f"resources.name.{row['metric']}", lang, name=name)


def resource_cell(row: Row, lang: Language, href: str | None = None) -> Cell:
    place = row["place"] and formats.shortened(row["place"], 200)
    return Cell(resource_name(row, lang), href=href, detail=place)


def amount(value: float | None, unit: str) -> str:
    if unit == "gb_per_s" and value is not None:
        return f"{formats.figure(value)} GB/s"
    return formats.size(value) if unit == "bytes" else formats.duration(value)


def _change_phrase(row: Row, lang: Language) -> str:
    """For a flagged row of `resource_regressions`, with the row of `runs` where it began."""
    name = formats.shortened(row["name"], _NAME_LENGTH)
    return text(
        f"resources.change.{row['metric']}",
        lang,
        name=text(f"resources.cause.{name}", lang) if row["metric"] == "idle_cause" else name,
        delta=amount(abs(row["value"] - row["baseline"]), row["unit"]),
        before=amount(row["baseline"], row["unit"]),
        after=amount(row["value"], row["unit"]),
        since=wording.run_day(row["first"]),
    )


def change_sentences(row: Row, lang: Language) -> Iterator[str]:
    """What an alert about a slower step adds, if this figure rose with it."""
    phrase = _change_phrase(row, lang)
    yield text("alert.sentence", lang, text=phrase[0].upper() + phrase[1:])
    yield _where(row, lang)


def _where(row: Row, lang: Language) -> str:
    key = "resources.at_place" if row["place"] else "resources.on_rank"
    return "" if row["rank"] is None else text(key, lang, rank=row["rank"], place=row["place"])


def regression_sentences(_: str, row: Row, lang: Language) -> Iterator[str]:
    """The headline, the details and the advice."""
    yield _change_phrase(row, lang)
    yield _where(row, lang)
    for other in row["others"]:
        yield from change_sentences(other, lang)
    first = row["first"]
    yield wording.changes_sentence(first, lang)
    yield first["commit"] and text(
        "alert.bad_commit", lang, commit=first["commit"], day=wording.run_day(first)
    )
    yield text(f"resources.{row['status']}", lang, count=len(row["runs"]))
    command = wording.accept_command(row["job"])
    yield text(f"alert.{row['confirmed_kind']}.advice", lang, command=command)


def slow_link_sentences(_: str, facts: Row, lang: Language) -> Iterator[str]:
    links = facts["links"]
    name = formats.shortened(links[0]["link"], _NAME_LENGTH)
    nights = min(link["nights"] for link in links)
    yield counted("alert.slow_link.headline", len(links), lang, link=name, nights=nights)
    for link in links[:_LINKS_NAMED]:
        yield text(
            "alert.slow_link.link",
            lang,
            link=link["link"] + (f" ({link['cards']})" if link["cards"] else ""),
            share=formats.percent(link["share"], 0),
            lost=formats.duration(link["lost_us"]),
            day=wording.day(link["last_at"]),
        )
    if len(links) > _LINKS_NAMED:
        yield text("alert.more_like_it", lang, count=len(links) - _LINKS_NAMED)
    yield text("alert.slow_link.advice", lang)
