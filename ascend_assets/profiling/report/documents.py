"""Build the three report files of a run: the page, the workbook and `summary.json`."""

from collections.abc import Mapping
from datetime import tzinfo

import pandas as pd

from ascend_assets.core.resources import Language
from ascend_assets.profiling.findings.section import findings_view
from ascend_assets.profiling.health import section as sources
from ascend_assets.profiling.health.tables import CAPTURES
from ascend_assets.profiling.host.section import host_view
from ascend_assets.profiling.links.section import links_view
from ascend_assets.profiling.links.tables import LINKS
from ascend_assets.profiling.memory.section import memory_view
from ascend_assets.profiling.memory.tables import MEMORY
from ascend_assets.profiling.model.section import model_view
from ascend_assets.profiling.operators import section as operators
from ascend_assets.profiling.operators.tables import OP_TOTAL_DURATION
from ascend_assets.profiling.ranks import section as ranks
from ascend_assets.profiling.ranks.tables import COMMUNICATION
from ascend_assets.profiling.replay.section import path_view
from ascend_assets.profiling.report import headline
from ascend_assets.profiling.report.from_history import with_history
from ascend_assets.profiling.report.run_tables import TABLES, RunTables
from ascend_assets.profiling.report.summary import summary_of
from ascend_assets.profiling.shapes import section as shapes
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.steps import section as steps
from ascend_assets.profiling.steps.tables import SHARES
from ascend_assets.render.json_text import json_text
from ascend_assets.render.page import render
from ascend_assets.report.anchors import REPORT_FILE

WORKBOOK_FILE = "op_analysis.xlsx"
SUMMARY_FILE = "summary.json"

_DOWNLOADS = {"workbook": WORKBOOK_FILE, "summary": SUMMARY_FILE}


def run_documents(
    title: str,
    tables: Mapping[str, pd.DataFrame],
    lang: Language = "en",
    links: Mapping[str, str] | None = None,
    zone: tzinfo | None = None,
) -> dict[str, bytes]:
    """The documents by their file names. The same tables always give the same bytes."""
    from ascend_assets.render.workbook import workbook_bytes  # `status` need not import openpyxl.

    run = RunTables(tables)
    return {
        REPORT_FILE: run_report_html(
            title, tables, lang, links, with_downloads=True, zone=zone
        ).encode(),
        WORKBOOK_FILE: workbook_bytes([(table, run[table]) for table in TABLES], lang),
        SUMMARY_FILE: json_text(summary_of(title, tables, lang)).encode(),
    }


def run_report_html(
    title: str,
    tables: Mapping[str, pd.DataFrame],
    lang: Language = "en",
    links: Mapping[str, str] | None = None,
    *,
    with_downloads: bool = False,
    zone: tzinfo | None = None,
) -> str:
    """One self-contained page. A table that is not given counts as empty.

    `links` holds the relative URLs of other pages: `fleet`, `job`, `diff` and `kernel:<op type>`.
    `with_downloads` links to the workbook, the summary and the CSV files beside the page.
    """
    links = links or {}
    shown, history = with_history(tables, links, zone, lang)
    run = RunTables(shown)
    notices, measured = headline.notices(run, lang), shapes.measured_shapes(run)
    leading_notices, other_notices = headline.leading_notices(notices, lang)
    return render(
        "profiling/report/report.html",
        lang,
        title=title,
        links=links,
        history=history,
        downloads=_DOWNLOADS if with_downloads else {},
        csv_files=[(f"{one.name}.csv", one.describe(lang)) for one in TABLES if len(run[one])],
        overview=run.overview,
        verdict=headline.verdict(run, lang),
        shares=[run.triage[share] for share in SHARES] if run.triage else [],
        step_time=headline.step_time(run, lang),
        trust=headline.trust(run, lang),
        notices=leading_notices,
        other_notices=other_notices,
        health=sources.notices_table(notices, lang),
        captures=sources.captures_table(run, lang),
        unready_states=sorted(set(run[CAPTURES]["state"].dropna()) - {"ready"}),
        setup=sources.settings_rows(run, lang),
        **findings_view(run, lang),
        path=path_view(run, lang),
        host=host_view(run, lang),
        ranks=steps.ranks_table(run, lang),
        steps=steps.steps_table(run, lang),
        rank_chart=steps.rank_chart(run, lang),
        model=model_view(run, lang),
        heat=ranks.heat_maps(run, lang),
        collectives=ranks.collectives_table(run, lang),
        groups=ranks.groups_table(run, lang),
        communication=ranks.communication_table(run, lang),
        stragglers=ranks.stragglers_table(run, lang),
        link_matrix=links_view(run, lang),
        memory=memory_view(run, lang),
        unrecorded=_unrecorded(run),
        ranking=operators.ranking_table(run, links, lang),
        ranks_summed=operators.ranks_summed(run, lang),
        anchors=operators.operator_anchors(run),
        pivots=operators.pivots(run, links, lang),
        top_n=len(run[OP_TOTAL_DURATION]),
        efficiency=shapes.efficiency_table(measured, lang),
        undecoded=int(run[SHAPES]["error"].count()),
        roofline=shapes.roofline(measured, lang),
    )


def _unrecorded(run: RunTables) -> list[str]:
    """The subjects that the report could cover if the capture had their files."""
    lacks = {
        "memory": run[MEMORY].empty,
        "links": run[LINKS].empty and not run[COMMUNICATION].empty,
    }
    return [name for name, lacking in lacks.items() if lacking and run.overview["kernels"]]
