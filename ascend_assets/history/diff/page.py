"""A comparison of two runs, as a page, as terminal text and as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ascend_assets.core.resources import Language, text, thresholds
from ascend_assets.core.table import records
from ascend_assets.history.diff.compare import Comparison, TimeChange
from ascend_assets.history.diff.figures import Key
from ascend_assets.history.diff.gates import Gate, figure_name
from ascend_assets.history.pages.wording import arrow, run_labels, shape_name
from ascend_assets.history.regressions.setups import SettingChange
from ascend_assets.history.resources.diff import change_rows, change_table
from ascend_assets.history.tables import DIFF, DIFF_PHASES, KERNEL_CAUSES
from ascend_assets.render import formats
from ascend_assets.render.blocks import Block, as_markdown, as_text, sentences
from ascend_assets.render.data_table import Cell, DataTable, Field, Fields, Row, data_table
from ascend_assets.render.page import render
from ascend_assets.report.anchors import operator_anchor

DIFF_FILE = "diff.html"

_TERMINAL_ROWS = 10
_TERMINAL_PHASES = 6
_PAGE_ROWS = 200
_CHART_ROWS = 8
_LEAST_OF_LARGEST = 0.01
_CHANGES_SHOWN = 20
_NAME_LENGTH = 70
_VALUE_LENGTH = 60
VERDICT_TONES = {"slower": "error", "faster": "good", "same": "neutral", "inconclusive": "warning"}


def diff_html(
    comparison: Comparison,
    lang: Language = "en",
    links: Mapping[str, str] | None = None,
    context: Sequence[str] = (),
    gates: Sequence[Gate] = (),
) -> str:
    """`context` is what history has to say of the two runs.

    `links` can lead to the reports `base` and `new`, the diffs `previous` and `next`, and the
    pages `job` and `fleet`.
    """
    links, total = links or {}, comparison.total
    step_us = max(total.base_us, total.new_us)
    return render(
        "history/diff/diff.html",
        lang,
        comparison=comparison,
        links=links,
        gates=gates,
        context=[text("diff.means", lang), *context],
        delta=_delta,
        headline=headline(comparison, lang),
        tone=VERDICT_TONES[comparison.verdict],
        same_work_note=_before_after(comparison.judged, lang),
        total_note=_before_after(total, lang),
        parts=[
            (
                text(f"diff.part.{name}", lang),
                part,
                "neutral" if comparison.at_same_work else _tone(part, comparison),
                _before_after(part, lang),
            )
            for name, part in _shown_parts(comparison)
        ],
        step_us=step_us,
        bars=[
            {
                "name": _name(row, lang),
                "cause": _cause(row, lang),
                "delta_us": row["delta_us"],
                "tone": _row_tone(row, comparison),
                "share": min(abs(row["delta_us"]) / step_us, 1),
            }
            for row in _largest(comparison, _CHART_ROWS)
        ],
        changes=[*_label_changes(comparison), *comparison.changes][:_CHANGES_SHOWN],
        phases=_phase_table(comparison, lang),
        resources=change_table(comparison.resources, lang),
        rows=_row_table(comparison, links, lang),
    )


def _label_changes(comparison: Comparison) -> list[SettingChange]:
    base, new = (run_labels(side.overview) for side in (comparison.base, comparison.new))
    names = (name for name in sorted(base | new) if base.get(name) != new.get(name))
    return [SettingChange("label", base.get(name), new.get(name), name) for name in names]


def diff_summary(comparison: Comparison, lang: Language, gates: Sequence[Gate]) -> str:
    """The change, its parts, its largest rows and what changed beside it. No final newline."""
    title = sentences([_names(comparison), headline(comparison, lang)])
    return as_text([title, *_blocks(comparison, lang), gate_block(gates, lang)])


def diff_markdown(comparison: Comparison, lang: Language, gates: Sequence[Gate]) -> str:
    """With the gates first, and with the warnings: whoever reads a comment does not see stderr."""
    warnings = (each.render(lang) for each in comparison.warnings)
    opening = sentences([_names(comparison), *warnings])
    blocks = [opening, gate_block(gates, lang), *_blocks(comparison, lang, parts_titled=True)]
    return as_markdown(headline(comparison, lang), blocks)


def gate_block(gates: Sequence[Gate], lang: Language) -> Block:
    rows = [
        [text(f"gate.status.{gate.status}", lang), *filter(None, [gate.variant]), gate.message]
        for gate in gates
    ]
    return Block(text("gate.title", lang), rows)


def _names(comparison: Comparison) -> str:
    return f"{comparison.base.name} → {comparison.new.name}"


def _blocks(
    comparison: Comparison, lang: Language, *, parts_titled: bool = False
) -> Iterator[Block]:
    def table(title: str | None, rows: list[list[str]], *columns: str) -> Block:
        heading = [text(f"diff.column.{name}", lang) for name in columns]
        return Block(title and text(title, lang), rows, heading, [columns.index("change")])

    parts = [
        [text(f"diff.part.{name}", lang), _delta(part.delta_us), _before_after(part, lang)]
        for name, part in _shown_parts(comparison)
    ]
    yield table("compare.group.step" if parts_titled else None, parts, "what", "change", "times")
    phases = [
        [_delta(row["delta_us"]), _phase_name(row, lang), arrow(row["base_us"], row["new_us"])]
        for row in records(comparison.phases[comparison.phases["notable"]].head(_TERMINAL_PHASES))
    ]
    yield table("diff.phases.title", phases, "change", "what", "times")
    largest = _largest(comparison, _TERMINAL_ROWS)
    rows = [[_delta(row["delta_us"]), _cause(row, lang), _name(row, lang)] for row in largest]
    if largest and (others := len(comparison.table) - len(largest)):
        rest = comparison.total.delta_us - sum(row["delta_us"] for row in largest)
        rows.append([_delta(rest), "", text("diff.other_rows", lang, count=others)])
    yield table("diff.largest.title", rows, "change", "cause", "what")
    resources = change_rows(comparison.resources, lang)
    yield table("resources.title", resources, "change", "what", "times", "place")
    changes = []
    for change in comparison.changes[:_CHANGES_SHOWN]:
        values = (formats.shortened(value, _VALUE_LENGTH) for value in change.values(lang))
        changes.append([change.title(lang), " → ".join(values)])
    yield Block(text("diff.changes.title", lang), changes or [[text("diff.changes.none", lang)]])
    yield sentences(note.render(lang) for note in comparison.notes)


def headline(comparison: Comparison, lang: Language) -> str:
    total = comparison.total
    key, same_work = f"diff.verdict.{comparison.verdict}", comparison.judged
    if comparison.at_same_work and comparison.verdict != "inconclusive":
        key = (
            "diff.verdict.same_speed"
            if comparison.verdict == "same"
            else "diff.verdict.other_speed"
        )
    return text(
        key,
        lang,
        at_same_work=formats.signed_percent(same_work.share),
        what=text("diff.of_step" if comparison.parts else "diff.of_kernels", lang),
        delta=_delta(total.delta_us),
        share=formats.signed_percent(total.share),
        before=formats.duration(total.base_us),
        after=formats.duration(total.new_us),
    )


def _shown_parts(comparison: Comparison) -> list[tuple[str, TimeChange]]:
    """With one rank, the slowest is the average one."""
    parts = comparison.parts.items()
    return [
        (name, part) for name, part in parts if name != "slowest_rank" or round(part.delta_us, 3)
    ]


def _largest(comparison: Comparison, count: int) -> Sequence[Row]:
    """The largest changes beyond noise, in the table's order."""
    table = comparison.table
    sizes = table.loc[~table["within_noise"].fillna(False), "delta_us"].abs().nlargest(count)
    return records(table.loc[sizes[sizes >= _LEAST_OF_LARGEST * sizes.max()].index.sort_values()])


def _delta(microseconds: float) -> str:
    return formats.signed(_time(microseconds))


def _row_tone(row: Row, comparison: Comparison) -> str:
    if row["cause"] in ("workload", "waiting", "work_unknown"):
        return "neutral"
    return _tone(TimeChange(row["base_us"], row["new_us"], row["within_noise"]), comparison)


def _tone(change: TimeChange, comparison: Comparison) -> str:
    """Red and green are for changes that matter to a step that has changed."""
    least_us = thresholds("history")["flag"]["step_share"] * comparison.total.base_us
    if change.within_noise or comparison.verdict == "same" or abs(change.delta_us) < least_us:
        return "neutral"
    return "error" if change.delta_us > 0 else "good"


def _time(microseconds: float) -> str:
    """Profilers record nanoseconds. Less than that is the rounding of our own arithmetic."""
    return formats.duration(round(microseconds, 3))


def _before_after(change: TimeChange, lang: Language) -> str:
    shown = f"{_time(change.base_us)} → {_time(change.new_us)}"
    return f"{shown} · {text('diff.within_noise', lang)}" if change.within_noise else shown


def _name(row: Row, lang: Language) -> str:
    if row["cause"] not in KERNEL_CAUSES:
        return text(f"diff.part.{row['cause']}", lang)
    return formats.shortened(shape_name(row), _NAME_LENGTH)


def _phase_name(row: Row, lang: Language) -> str:
    return figure_name(Key(row["metric"], row["name"], row["stage"]), lang)


def _phase_table(comparison: Comparison, lang: Language) -> DataTable:
    def delta(row: Row) -> Cell:
        tone = "error" if row["delta_us"] > 0 else "good"
        return Cell(_delta(row["delta_us"]), row["delta_us"], tone=tone if row["notable"] else None)

    field = Fields(DIFF_PHASES, lang)
    fields = [
        field("name", cell=lambda row: Cell(_phase_name(row, lang))),
        field("metric", lambda metric: text(f"diff.phases.{metric}", lang)),
        field("delta_us", cell=delta),
        *(field(name, formats.duration) for name in ("base_us", "new_us")),
    ]
    return data_table(comparison.phases, fields)


def _cause(row: Row, lang: Language) -> str:
    cause = row["cause"]
    if cause == "workload":
        cause = "more_work" if row["delta_us"] > 0 else "less_work"
    elif cause not in KERNEL_CAUSES:
        cause = "longer" if row["delta_us"] > 0 else "shorter"
    return text(f"diff.cause.{cause}", lang)


def _row_table(comparison: Comparison, links: Mapping[str, str], lang: Language) -> DataTable:
    table = comparison.table

    def name(row: Row) -> Cell:
        if row["cause"] not in KERNEL_CAUSES:
            return Cell(_name(row, lang))
        report = row["op_type"] and links.get("base" if row["cause"] == "gone" else "new")
        href = report and f"{report}#{operator_anchor(row['op_type'])}"
        shapes = row["input_shapes"] and formats.shortened(row["input_shapes"], 4 * _NAME_LENGTH)
        return Cell(formats.plain(row["op_type"]), href=href, detail=shapes and f"[{shapes}]")

    def cause(row: Row) -> Cell:
        if row["within_noise"] and row["cause"] != "unchanged":
            return Cell(text("diff.within_noise", lang), tone="neutral")
        return Cell(_cause(row, lang), tone=_row_tone(row, comparison))

    field = Fields(DIFF, lang)
    fields = [
        Field.worded("diff.field.what", lang, name),
        field("delta_us", _delta),
        field("cause", cell=cause),
        field("base_us", _time),
        field("new_us", _time),
        field("noise_us", lambda noise: f"±{formats.duration(noise)}"),
        Field.worded("diff.field.calls", lang, _calls_cell),
        Field.worded("diff.field.dtypes", lang, _dtypes_cell),
    ]
    # A page that cannot hold every row keeps the largest gains as well as the largest losses.
    kept = table.loc[table["delta_us"].abs().nlargest(_PAGE_ROWS).index.sort_values()]
    shown = data_table(kept, fields, file=None if links else f"{DIFF.name}.csv")
    return replace(shown, total=len(table))


def _calls_cell(row: Row) -> Cell:
    if row["base_calls"] is None:
        return Cell(formats.UNKNOWN)
    counts = (f"{round(row[name], 2):,.10g}" for name in ("base_calls", "new_calls"))
    return Cell(" → ".join(dict.fromkeys(counts)))


def _dtypes_cell(row: Row) -> Cell:
    before, after = row["base_dtypes"], row["new_dtypes"]
    return Cell(f"{before} → {after}" if before and after and before != after else formats.UNKNOWN)
