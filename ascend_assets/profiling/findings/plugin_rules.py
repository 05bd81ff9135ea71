"""The rules of plug-ins. They get tables and kernel rows as DataFrames, and word their findings.

They claim no time, so installing a plug-in never hides one of the product's own findings.
"""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from ascend_assets.captures.rows.kernel_rows import NO_STEP
from ascend_assets.core.actions import ACTION_TYPES, encoded_actions
from ascend_assets.core.plugins import (
    Loaded,
    Plugin,
    PluginError,
    Wording,
    check_wording,
    contained,
    in_language,
    listed,
    load,
)
from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import Language, messages, text, thresholds
from ascend_assets.core.safe_names import storable_text
from ascend_assets.profiling.digest.row_frames import parsed_rows, row_frames
from ascend_assets.profiling.findings.facts import Facts
from ascend_assets.profiling.findings.finding import Finding
from ascend_assets.profiling.replay import fixes
from ascend_assets.profiling.shapes.chip_peak import installed_chips
from ascend_assets.profiling.shapes.decoding import PLUGIN_FAILED, installed_decoders

_KIND = re.compile(r"[a-z][a-z0-9_]{0,59}")
_TABLES_IN_FACTS = (
    "communication",
    "stragglers",
    "links",
    "memory",
    "idle_causes",
    "phases",
    "layers",
    "components",
)
_SENTENCES = ("evidence", "assumption", "advice")


@dataclass(frozen=True, kw_only=True)
class RuleFinding:
    """What a rule gives. Each text is a `str`, or `{"en": ..., "zh": ...}`."""

    kind: str
    title: Wording
    evidence: Wording
    advice: Wording
    assumption: Wording = ""
    recoverable_us: float = 0
    """Per step, on `rank`."""
    rank: int | None = None
    """None: the rank where the operator takes longest, or else the slowest rank."""
    op_type: str | None = None
    input_shapes: str | None = None
    source_file: str | None = None
    source_row: int | None = None
    actions: Sequence[tuple[str, str, str | None]] = ()
    """The advice for programs: a type, what to change, and to which value."""

    def __post_init__(self) -> None:
        if not _KIND.fullmatch(self.kind):
            raise ValueError(f"the kind {self.kind!r} must match {_KIND.pattern}")
        for name in ("title", *_SENTENCES):
            check_wording(name, getattr(self, name))
        if not 0 <= self.recoverable_us < math.inf:
            raise ValueError(f"recoverable_us must be 0 or more, got {self.recoverable_us}")
        for action in self.actions:
            if isinstance(action, str) or len(action) != 3 or action[0] not in ACTION_TYPES:
                types = ", ".join(ACTION_TYPES)
                raise ValueError(f"an action is (type, change, value), with a type of {types}")


Tables = Mapping[str, pd.DataFrame]
Rule = Callable[[Tables, Callable[..., Iterator[pd.DataFrame]]], Iterable[RuleFinding] | None]


@dataclass(frozen=True)
class PluginFinding(Finding):
    """A finding with a plug-in's own sentences, which come before any of ours."""

    plugin: str = ""
    wording: Mapping[str, Wording] = field(default_factory=dict)
    actions: str | None = None

    def worded(self, lang: Language, *args: Any, **options: Any) -> dict[str, Any]:
        row: dict[str, Any] = super().worded(lang, *args, **options)
        for part, wording in self.wording.items():
            sentences = (in_language(wording, lang), row[part] if part in _SENTENCES else "")
            row[part] = text("report.between_sentences", lang).join(filter(None, sentences))
        return row | {"plugin": self.plugin, "actions": self.actions}


def installed_rules() -> Loaded[list[Rule]]:
    return load("rules", _checked_rules)


def plugin_findings(facts: Facts, **tables: pd.DataFrame) -> list[Finding]:
    """What the installed rules find, and a finding for each plug-in that failed.

    `tables` are those that a rule gets besides the ones in `facts`.
    """
    if facts.ranks.empty:
        return []
    tables |= {name: getattr(facts, name) for name in _TABLES_IN_FACTS}
    found: list[Finding] = []
    for plugin, rules in installed_rules().working.items():
        for rule in rules:
            found += _run(plugin, rule, facts, tables)
    for loaded in (installed_decoders(), installed_rules(), installed_chips()):
        found += (
            _failure(str(p), _cause(e), "not_loaded", facts) for p, e in loaded.failed.items()
        )
    if installed_decoders().working:
        shapes = tables["shapes"]
        failed = shapes[shapes["rule"] == PLUGIN_FAILED].drop_duplicates("plugin")
        for name, error in zip(failed["plugin"], failed["error"], strict=True):
            found.append(_failure(name, error, "decoder", facts))
    return found


def _checked_rules(offered: object) -> list[Rule]:
    return listed(offered, callable, "a function")


def _run(plugin: Plugin, rule: Rule, facts: Facts, tables: Tables) -> list[Finding]:
    """A rule that fails gives none of its findings, because they may be wrong too."""
    without_rows: set[int] = set()
    try:
        with contained(plugin):
            copies = {name: table.copy() for name, table in tables.items()}
            given = rule(copies, partial(_kernels, facts, without_rows)) or ()
            found = [_converted(each, plugin, facts) for each in given]
    except PluginError as error:
        return [_failure(str(plugin), _cause(error), "rule", facts)]
    by_kind: dict[str, list[Finding]] = {}
    for each in sorted(found, key=lambda finding: -finding.recoverable_us):
        by_kind.setdefault(each.kind, []).append(each)
    most = thresholds("findings")["rows_per_kind"]
    kept = [each for own in by_kind.values() for each in own[:most]]
    if without_rows:
        kept.append(_failure(str(plugin), "", "no_rows", facts, numbers_text(without_rows)))
    return kept


def _kernels(
    facts: Facts, without_rows: set[int], ranks: Iterable[int] | None = None
) -> Iterator[pd.DataFrame]:
    """Each rank's rows, in the steps that figures per step are taken from, and as filtered."""
    digest, row_filter = facts.digest, facts.digest.filter
    rows_of = digest.stored_rows or partial(parsed_rows, digest.run)
    wanted = digest.ranks.index if ranks is None else digest.ranks.index.intersection([*ranks])
    for rank in wanted:
        place, marker = digest.ranks.loc[[rank]], row_filter.step_marker
        batches = list(row_frames(rows_of, digest.run.name, place, step_marker=marker))
        if not batches:
            without_rows.add(rank)
            continue
        rows = pd.concat(batches, ignore_index=True)
        steps = facts.steps.loc[facts.steps["rank"] == rank, "step"]
        kept = rows["step"].fillna(NO_STEP).isin(steps)
        if row_filter.by_name:
            names = rows["name"].fillna(rows["op_type"]).fillna("")
            kept &= names.isin([name for name in names.unique() if row_filter.keeps_name(name)])
        if kept.any():
            yield rows[kept].reset_index(drop=True)


def _converted(given: object, plugin: Plugin, facts: Facts) -> Finding:
    if not isinstance(given, RuleFinding):
        raise TypeError(f"expected a Finding, got {type(given).__name__}")
    if any(f"finding.{given.kind}.{part}" in messages() for part in ("title", *_SENTENCES)):
        raise ValueError(f"the kind {given.kind!r} is taken by ascend-assets")
    op_type, shapes, file = map(_text, (given.op_type, given.input_shapes, given.source_file))
    kinds = facts.digest.kinds
    is_meant = (kinds["op_type"] == op_type) & (shapes is None or kinds["input_shapes"] == shapes)
    times = facts.times[facts.times["kind"].isin(kinds.index[is_meant])]
    by_rank = times.groupby("rank")["total_us"].sum() if len(times) else facts.ranks["step_us"]
    rank = operator.index(by_rank.fillna(0).idxmax() if given.rank is None else given.rank)  # type: ignore[arg-type]
    if rank not in facts.ranks.index:
        raise ValueError(f"the run has no rank {rank}")
    own = times[times["rank"] == rank].sort_values("total_us", ascending=False)["kind"].tolist()
    row = None if pd.isna(given.source_row) else operator.index(given.source_row)
    if row is not None and not 0 <= row < 2**63:
        raise ValueError(f"source_row must be 0 or more, got {row}")
    # Only a finding about an operator says which kernels its fix would shorten.
    saved = min(given.recoverable_us / by_rank[rank], 1) if own and by_rank[rank] > 0 else 0
    return PluginFinding(
        given.kind,
        float(given.recoverable_us),
        rank,
        by_rank.index.tolist() if given.rank is None else [rank],
        {"plugin": str(plugin), "saved": saved},
        ["from_plugin"],
        op_type=op_type,
        input_shapes=shapes,
        source=facts.first_call(rank, own[0]) if own and not file else (file, row),
        kinds=own,
        fix=fixes.faster_kinds(dict.fromkeys(own, saved)) if saved else None,
        plugin=str(plugin),
        wording={part: getattr(given, part) for part in ("title", *_SENTENCES)},
        actions=encoded_actions((k, _text(c), _text(v)) for k, c, v in given.actions),
    )


def _text(value: Any) -> str | None:
    return None if pd.isna(value) else storable_text(str(value))


def _cause(error: PluginError) -> Wording:
    return {"en": error.message.render("en"), "zh": error.message.render("zh")}


def _failure(plugin: str, cause: Wording, how: str, facts: Facts, ranks: str = "") -> Finding:
    return PluginFinding(
        PLUGIN_FAILED,
        0,
        facts.ranks.index[0],
        (),
        {"plugin": plugin, "ranks": ranks},
        [f"plugin_{how}"],
        plugin=plugin,
        wording={"evidence": cause},
    )
