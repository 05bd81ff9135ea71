"""A run's summary, as text for the terminal and as Markdown."""

from collections.abc import Iterator, Mapping

import pandas as pd

from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.profiling.operators.section import ranks_summed
from ascend_assets.profiling.operators.tables import OP_TOTAL_DURATION, OPERATORS
from ascend_assets.profiling.report import headline
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render import formats
from ascend_assets.render.data_table import Fields
from ascend_assets.render.markdown import bullets, code, document, prose, table_of
from ascend_assets.render.terminal import aligned, escaped_line, indented

_OPERATORS_SHOWN = 20
_NAME_LENGTH = 60


def run_summary(title: str, tables: Mapping[str, pd.DataFrame], lang: Language = "en") -> str:
    """The verdict, the trust, the top operators and the top findings. Problems go to stderr."""
    run = RunTables(tables)
    heading = [title, *indented(aligned(_headline(run, lang)))]
    operators = _operators(run, lang)
    ranking = [_operators_title(run, lang), *indented(aligned(operators, right=(1, 2, 3)))]
    blocks = (heading, ranking if operators else [], _findings(run, lang))
    texts = ("\n".join(map(escaped_line, block)) for block in blocks)
    return "\n\n".join(filter(None, texts))


def run_markdown(title: str, tables: Mapping[str, pd.DataFrame], lang: Language = "en") -> str:
    """The same, and the first problems: whoever reads a comment does not see stderr."""
    run = RunTables(tables)
    notices, _ = headline.leading_notices(headline.notices(run, lang), lang)
    blocks = [
        f"### {prose(title)}",
        "\n".join(f"- **{name}** {prose(value)}" for name, value in _headline(run, lang)),
        *(
            f"> **{text(f'report.severity.{each.severity}', lang)}** "
            + prose(f"{each.message} {each.where}")
            for each in notices
        ),
    ]
    if operators := _operators(run, lang):
        rows = [operators[0], *((code(name), *map(prose, rest)) for name, *rest in operators[1:])]
        blocks += [f"#### {_operators_title(run, lang)}", table_of(rows, right=(1, 2, 3))]
    if run.top_findings:
        blocks.append(f"#### {_findings_title(run, lang)}")
    for place, finding in enumerate(run.top_findings, start=1):
        lines = (headline.saving(finding, run, lang), finding["advice"])
        details = "".join(f"\n   - {prose(line)}" for line in lines)
        blocks.append(f"{place}. **{prose(finding['title'])}**{details}")
    if together := headline.together(run, lang):
        blocks.append(prose(together))
    return document([*blocks, bullets(risk["title"] for risk in run.other_risks.values())])


def _headline(run: RunTables, lang: Language) -> list[tuple[str, str]]:
    statements = {
        "verdict": headline.verdict(run, lang),
        "step_time": headline.step_time(run, lang),
        "trust": headline.trust(run, lang),
    }
    rows = [
        (text(f"report.card.{name}", lang), _as_line(statement, lang))
        for name, statement in statements.items()
        if statement
    ]
    if run.overview["filter"]:
        rows.append((text("report.filter.label", lang), run.overview["filter"]))
    return rows


def _as_line(statement: headline.Statement, lang: Language) -> str:
    note = text("report.between_sentences", lang).join(statement.sentences)
    return text("report.statement", lang, value=statement.value, note=note)


def _operators(run: RunTables, lang: Language) -> list[tuple[str, ...]]:
    top = records(run[OP_TOTAL_DURATION].head(_OPERATORS_SHOWN))
    if not top:
        return []
    columns = ("OP Type", "Count", "Total Time(us)", "Ratio(%)")
    rows = [tuple(map(Fields(OPERATORS, lang).title, columns))]
    for name, calls, total, ratio in ([row[column] for column in columns] for row in top):
        share = formats.percent(None if ratio is None else ratio / 100)
        shown = formats.shortened(name, _NAME_LENGTH)
        rows.append((shown, formats.number(calls), formats.duration(total), share))
    return rows


def _operators_title(run: RunTables, lang: Language) -> str:
    return text("report.terminal.operators", lang, ranks=ranks_summed(run, lang))


def _findings_title(run: RunTables, lang: Language) -> str:
    return text("report.top.title" if run.savings_known else "report.top.possible", lang)


def _findings(run: RunTables, lang: Language) -> Iterator[str]:
    if run.top_findings:
        yield _findings_title(run, lang)
    for place, finding in enumerate(run.top_findings, start=1):
        yield f"  {place}. {finding['title']}"
        yield f"     {headline.saving(finding, run, lang)}"
        yield f"     {finding['advice']}"
    if together := headline.together(run, lang):
        yield f"  {together}"
    for risk in run.other_risks.values():
        yield f"  ! {risk['title']}"
