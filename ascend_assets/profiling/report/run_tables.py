"""The tables of one run, as its page, workbook, summary and terminal text read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ascend_assets.core.table import Table, records
from ascend_assets.profiling.findings.tables import FINDINGS, RISKS
from ascend_assets.profiling.health.tables import CAPTURES, HEALTH, OVERVIEW
from ascend_assets.profiling.host.tables import FRAMEWORK_OPS, HOST_TIMELINES, IDLE_CAUSES, MODULES
from ascend_assets.profiling.links.tables import LINKS
from ascend_assets.profiling.memory.tables import MEMORY, MEMORY_CURVE, MEMORY_OWNERS
from ascend_assets.profiling.model.tables import COMPONENTS, LAYERS, MODEL, PHASES, SERVING
from ascend_assets.profiling.operators.tables import (
    OP_ANALYSIS_DETAILS,
    OP_TOTAL_DURATION,
    OPERATORS,
)
from ascend_assets.profiling.ranks.tables import COMMUNICATION, COMMUNICATION_GROUPS, STRAGGLERS
from ascend_assets.profiling.replay.tables import CRITICAL_PATH, REPLAY
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.steps.tables import STEP_PARTS, STEPS, TRIAGE
from ascend_assets.render.data_table import Row

TABLES = (
    OVERVIEW,
    FINDINGS,
    OP_TOTAL_DURATION,
    OP_ANALYSIS_DETAILS,
    OPERATORS,
    SHAPES,
    TRIAGE,
    STEPS,
    MODEL,
    PHASES,
    COMPONENTS,
    LAYERS,
    SERVING,
    COMMUNICATION,
    COMMUNICATION_GROUPS,
    STRAGGLERS,
    LINKS,
    MEMORY,
    MEMORY_OWNERS,
    MEMORY_CURVE,
    IDLE_CAUSES,
    FRAMEWORK_OPS,
    MODULES,
    HOST_TIMELINES,
    CRITICAL_PATH,
    REPLAY,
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
        return next((row for row in self._triage_rows if row["rank"] is None), None)

    @cached_property
    def rank_rows(self) -> list[Row]:
        """The rows of `rank_triage`."""
        rows = (row for row in self._triage_rows if row["rank"] is not None)
        return sorted(rows, key=lambda row: row["rank"])

    @cached_property
    def _triage_rows(self) -> list[dict[str, Any]]:
        return records(self[TRIAGE])

    @cached_property
    def rank_triage(self) -> pd.DataFrame:
        triage = self[TRIAGE]
        return triage[triage["rank"].notna()].sort_values("rank")

    @cached_property
    def job_size(self) -> int:
        """How many ranks the job has, as far as the captures tell."""
        return int(max(self.overview["ranks"] or 0, self.overview["world_size"] or 0))

    @cached_property
    def drawn_ranks(self) -> list[int]:
        """The ranks to draw. Missing ranks are included, unless only a few were profiled."""
        seen = {*self.rank_triage["rank"], *self[CAPTURES]["rank"].dropna()}
        expected = max(max(seen, default=-1) + 1, self.job_size)
        return list(range(expected)) if expected <= 2 * len(seen) else sorted(seen)

    @cached_property
    def excess_over_stage(self) -> pd.DataFrame:
        """For each row of `rank_triage`, how far each part is above the median of its stage."""
        ranks, parts = self.rank_triage, list(STEP_PARTS)
        return ranks[parts] - ranks.groupby("stage", dropna=False)[parts].transform("median")

    @cached_property
    def replay(self) -> Row:
        return next(iter(records(self[REPLAY])), dict.fromkeys(REPLAY.names))

    @cached_property
    def is_fragment(self) -> bool:
        """Whether rows are lost and no step is whole."""
        return self.overview["step_us"] is None and self.overview["trust"] == "unhealthy"

    @cached_property
    def savings_known(self) -> bool:
        return bool(self[FINDINGS]["saving_us"].notna().any())

    def findings(self, *, minor: bool) -> list[Row]:
        return [row for row in self._findings if row["minor"] == minor]

    @cached_property
    def _findings(self) -> list[Row]:
        """`position` counts muted findings too. `risk` is a risk's label, or None."""
        findings = self[FINDINGS]
        numbered = zip(findings.index, records(findings), strict=True)
        return [row | {"position": at, "risk": RISKS.get(row["kind"])} for at, row in numbered]

    @property
    def top_findings(self) -> list[Row]:
        return self.findings(minor=False)[:TOP_FINDINGS]

    @property
    def other_risks(self) -> dict[int, Row]:
        """The risks below the top findings, by number. They rank last."""
        numbered = enumerate(self.findings(minor=False), start=1)
        return {at: row for at, row in numbered if row["risk"] and at > TOP_FINDINGS}
