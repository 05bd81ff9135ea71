"""The tables of one run, as its page, workbook, summary and terminal text read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ascend_assets.model.table import Table
from ascend_assets.model.tables.findings import COMMUNICATION, FINDINGS, STRAGGLERS
from ascend_assets.model.tables.operators import OP_ANALYSIS_DETAILS, OP_TOTAL_DURATION, OPERATORS
from ascend_assets.model.tables.shapes import SHAPES
from ascend_assets.model.tables.steps import STEPS, TRIAGE
from ascend_assets.model.tables.trust import CAPTURES, HEALTH, OVERVIEW
from ascend_assets.report.data_table import Row, records

TABLES = (
    OVERVIEW,
    FINDINGS,
    OP_TOTAL_DURATION,
    OP_ANALYSIS_DETAILS,
    OPERATORS,
    SHAPES,
    TRIAGE,
    STEPS,
    COMMUNICATION,
    STRAGGLERS,
    CAPTURES,
    HEALTH,
)
TOP_FINDINGS = 3


@dataclass(frozen=True)
class RunTables:
    """`run[STEPS]` is that table's frame. A table that was not given is empty."""

    frames: Mapping[str, pd.DataFrame]

    def __getitem__(self, table: Table) -> pd.DataFrame:
        return self.frames[table.name] if table.name in self.frames else table.frame()

    @cached_property
    def overview(self) -> Row:
        return next(iter(records(self[OVERVIEW])), dict.fromkeys(OVERVIEW.names))

    @cached_property
    def triage(self) -> Row | None:
        """The triage of the run as a whole, when it has a whole step."""
        triage = self[TRIAGE]
        return next(iter(records(triage[triage["rank"].isna()])), None)

    @cached_property
    def rank_triage(self) -> pd.DataFrame:
        triage = self[TRIAGE]
        return triage[triage["rank"].notna()].sort_values("rank")

    def findings(self, *, minor: bool) -> pd.DataFrame:
        findings = self[FINDINGS]
        return findings[findings["minor"] == minor]

    @cached_property
    def top_findings(self) -> list[dict[str, Any]]:
        return records(self.findings(minor=False).head(TOP_FINDINGS))
