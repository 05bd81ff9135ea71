"""The `kernel_findings` table, from all kinds of evidence. Wrong results first, then by cost."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import pandas as pd

from ascend_assets.core.actions import actions_json
from ascend_assets.core.options import Options
from ascend_assets.core.resources import Language, thresholds
from ascend_assets.kernel_tools.checker.explain import advice_on, explanation
from ascend_assets.kernel_tools.checker.report_types import NUMBERS
from ascend_assets.kernel_tools.findings.tables import (
    KERNEL_FINDINGS,
    Finding,
    advised,
    listed,
    observed,
    source_of,
)
from ascend_assets.kernel_tools.simulator.findings import simulator_findings

_MOVE_PIPES = ("mte1", "mte2", "mte3", "fixpipe")
_TEXT_SHOWN = 400
_OF_VERDICT = ["evidence", "log", "program", "operator", "errors", "warnings"]
_SAME_FAULT = [
    *("program", "operator", "kind", "wording"),
    *("source_file", "source_line", "function", "only_pc"),
]


def kernel_findings(
    sub_cores: pd.DataFrame,
    vector: pd.DataFrame,
    stalls: pd.DataFrame,
    transfers: pd.DataFrame,
    contention: pd.DataFrame,
    blocks: pd.DataFrame,
    pipes: pd.DataFrame,
    verdicts: pd.DataFrame,
    diagnostics: pd.DataFrame,
    records: pd.DataFrame,
    coverage: pd.DataFrame,
    options: Options,
) -> pd.DataFrame:
    found = chain(
        _check_issues(verdicts, diagnostics, options.lang),
        _for_each_evidence(_failed_asserts, records),
        _for_each_evidence(simulator_findings, sub_cores, vector, stalls, transfers, contention),
        _for_each_evidence(_onboard_findings, blocks, pipes),
    )
    uncounted = coverage.query("analysis == 'multi_core' and status == 'unavailable'")
    cores_unknown = set(uncounted["evidence"])
    return KERNEL_FINDINGS.frame(
        {
            "evidence": evidence,
            "kind": finding.kind,
            "place": finding.place,
            "observation": finding.observed_in(options.lang),
            "advice": "\n".join(advice.render(options.lang) for advice in finding.advice),
            "cost_share": finding.cost,
            "actions": actions_json((advice.key, advice.values) for advice in finding.advice),
            **finding.columns,
        }
        for evidence, finding in found
        if not (finding.kind == "multi_core" and evidence in cores_unknown)
    )


def _for_each_evidence(
    find: Callable[..., Iterator[Finding]], *tables: pd.DataFrame
) -> Iterator[tuple[str, Finding]]:
    """For each evidence name in the first table, call `find` with its rows of every table.

    The costliest findings come first, and those with no known cost last.
    """
    for evidence in tables[0]["evidence"].unique():
        found = find(*(table[table["evidence"] == evidence] for table in tables))
        for finding in sorted(found, key=lambda one: 1 if one.cost is None else -one.cost):
            yield evidence, finding


def _onboard_findings(blocks: pd.DataFrame, pipes: pd.DataFrame) -> Iterator[Finding]:
    limits = thresholds("kernel")
    if blocks["block"].nunique() == 1:
        place = listed(blocks["block"].astype(str) + "." + blocks["sub_block"])
        yield Finding("multi_core", place, observed("single_block"), advised("multi_core"))
    for core_type, own in blocks.groupby("core_type"):
        names = own["block"].astype(str) + "." + own["sub_block"]
        slow = own["over_mean"] > limits["balance"]["over_mean"]
        if slow.any():
            times = own["time_us"]
            values = {"slowest": times.max(), "fastest": times.min(), "mean": times.mean()}
            observation = observed(f"{core_type}_blocks", count=slow.sum(), of=len(own), **values)
            advice = advised("retile", blocks=listed(names[own["over_mean"] < 1]))
            cost = (times.max() - times.mean()) / blocks["time_us"].max()
            place, columns = listed(names[slow]), {"subject": core_type}
            yield Finding("imbalance", place, observation, advice, columns, cost=cost)
    for row in pipes[pipes["ratio"] >= limits["onboard"]["saturated_ratio"]].to_dict("records"):
        observation = observed(
            "pipe_bound", **{name: row[name] for name in ("core_type", "pipe", "ratio")}
        )
        advice = advised(f"{'transfer' if row['pipe'] in _MOVE_PIPES else row['pipe']}_bound")
        columns = {"subject": f"{row['core_type']}.{row['pipe']}"}
        yield Finding("pipe_bound", row["core_type"], observation, advice, columns)


def _check_issues(
    verdicts: pd.DataFrame, diagnostics: pd.DataFrame, lang: Language
) -> Iterator[tuple[str, Finding]]:
    """The first diagnostic of each credible report, with errors before warnings.

    A fault that repeats in the logs of several cores or runs is one finding, under the first log.
    """
    failed = verdicts.loc[verdicts["conclusion"] == "issues_found", _OF_VERDICT]
    issues = diagnostics[diagnostics["level"] != "info"].sort_values("level", kind="stable")
    firsts = failed.merge(issues.drop_duplicates(["evidence", "log"]), on=["evidence", "log"])
    unplaced = firsts["source_file"].isna() & firsts["function"].isna()
    firsts = firsts.assign(
        wording=firsts["headline"].str.replace(NUMBERS, "", regex=True),
        only_pc=firsts["pc"].where(unplaced),
    )
    for _, logs in firsts.groupby(_SAME_FAULT, dropna=False, sort=False):
        first: dict[Any, Any] = logs.iloc[0].dropna().to_dict()
        observation = observed(
            "check_issue" if len(logs) == 1 else "repeated_check_issue",
            program=first["program"],
            problem="\n".join(explanation(first, lang)),
            logs=len(logs),
            **{name: int(logs[name].sum()) for name in ("errors", "warnings")},
        )
        place = listed(logs["log"] + ":" + logs["log_line"].astype(str))
        advice = advice_on(first)
        yield (
            first["evidence"],
            Finding("check_issue", place, observation, advice, source_of(first)),
        )


def _failed_asserts(records: pd.DataFrame) -> Iterator[Finding]:
    """One finding for an assert, however many cores and threads fail it."""
    for _, rows in records[records["kind"] == "assert"].groupby("format", sort=False):
        first = rows["text"].iloc[0].strip()[:_TEXT_SHOWN]
        place = listed(rows["core_type"].fillna("core") + "_" + rows["core"].astype(str))
        observation = observed("failed_assert", text=first, count=len(rows))
        yield Finding("failed_assert", place, observation, advised("failed_assert"))
