"""Gates: limits on how much a figure may grow. A gate that cannot be judged trips."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, Literal

from ascend_assets.core.arguments import wrong_argument
from ascend_assets.core.resources import Language, text
from ascend_assets.history.diff.compare import ROUNDING_US
from ascend_assets.history.diff.figures import Figure, Figures, Key, summed
from ascend_assets.history.tables import MEMORY_METRICS
from ascend_assets.profiling.model.tables import COMPONENT_NAMES, PHASE_NAMES
from ascend_assets.profiling.step_costs.tables import PARTS
from ascend_assets.render import formats

Status = Literal["passed", "failed", "not_judged"]
NEW_AI_CPU = "new_ai_cpu"

_METRICS = ("step", *PARTS, "ai_cpu", *MEMORY_METRICS)
_NAMES = (*_METRICS, NEW_AI_CPU, *PHASE_NAMES, *COMPONENT_NAMES)
_WORST_FIRST = ("failed", "not_judged", "passed")
_TYPES_NAMED = 5


@dataclass(frozen=True)
class Gate:
    name: str
    percent: float
    status: Status
    message: str
    base: float | None = None
    """At the new run's work. In microseconds per step, or in bytes for memory."""
    new: float | None = None
    stage: int | None = None
    variant: str | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def checked_limits(gates: Any) -> dict[str, float]:
    """The `gates` argument of the Python interface."""
    limits = {} if gates is None else gates
    if not isinstance(limits, Mapping) or not all(
        name and isinstance(name, str) and _is_percent(percent) for name, percent in limits.items()
    ):
        raise wrong_argument("gates", "gates", gates)
    return {name: float(percent) for name, percent in limits.items()}


def _is_percent(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and 0 <= float(value) < math.inf


def judge(
    name: str, percent: float, figures: Figures, *, comparable: bool, lang: Language = "en"
) -> Gate:
    """Of a pipeline's stages and a server's phases, the one that fares worst decides."""

    def unjudged(reason: str, **values: str) -> Gate:
        message = text(f"gate.{reason}", lang, name=name, percent=percent, **values)
        return Gate(name, percent, "not_judged", message)

    if not comparable:
        return unjudged("not_comparable")
    if name == NEW_AI_CPU:
        gate = _new_ai_cpu(percent, figures, lang)
        return _with_unchecked_steps(gate, figures, lang) if gate else unjudged("not_recorded")
    covered = list(_covered(name, figures))
    if not covered and name not in _NAMES:
        types = {key.name for key in figures if key.metric == "operator" and key.name}
        near = difflib.get_close_matches(name, [*_NAMES, *types])
        return unjudged("unknown_near" if near else "unknown", near=", ".join(near))
    if not covered or any(figure.base is None for _, figure in covered):
        return unjudged("not_recorded")
    gates = (_judged(name, percent, key, figure, lang) for key, figure in covered)
    worst = min(gates, key=lambda gate: (_WORST_FIRST.index(gate.status), -_growth(gate)))
    if covered[0][0].metric in ("step", "phase", *MEMORY_METRICS):
        return worst
    return _with_unchecked_steps(worst, figures, lang)


def _with_unchecked_steps(gate: Gate, figures: Figures, lang: Language) -> Gate:
    """A server's parts and operators are those of one phase, so a pass says what it leaves out."""
    phases = [key.name or "" for key in figures if key.metric == "other_steps"]
    if not (phases and gate.passed):
        return gate
    note = text("gate.other_steps", lang, phases=", ".join(phases))
    return replace(gate, message=gate.message + text("history.between_sentences", lang) + note)


def _growth(gate: Gate) -> float:
    return (gate.new or 0) / max(gate.base or 0, ROUNDING_US)


def _covered(name: str, figures: Figures) -> Iterator[tuple[Key, Figure]]:
    if name not in _NAMES:
        yield from _operators(name, figures)
        return
    kind = "phase" if name in PHASE_NAMES else "component"
    wanted = (name, None) if name in _METRICS else (kind, name)
    for key, figure in figures.items():
        # A server's other phases often have a few steps only, so their noise is allowed for.
        is_slower = name == "step" and key.metric == "other_steps" and figure.delta > figure.noise
        if key[:2] == wanted or is_slower:
            yield key, figure


def _operators(name: str, figures: Figures) -> Iterator[tuple[Key, Figure]]:
    """CANN picks an operator's version by itself, so `MatMul` also stands for `MatMulV3`."""
    operators = {k: f for k, f in figures.items() if k.metric == "operator" and (f.base or f.new)}
    exact = [figure for key, figure in operators.items() if key.name == name]
    in_both = any(figure.base and figure.new for figure in exact)
    if in_both:
        yield from ((key, figure) for key, figure in operators.items() if key.name == name)
        if _unversioned(name.lower()) != name.lower():
            return  # The user chose one version.
    by_stage = defaultdict(list)
    for key, figure in operators.items():
        if key.name == name or _matches(key.name or "", name):
            by_stage[key.stage].append((key.name or "", figure))
    for stage, own in by_stage.items():
        label = _listed(op_type for op_type, _ in own)
        yield Key("operator", label, stage), summed(figure for _, figure in own)


def _matches(op_type: str, name: str) -> bool:
    op_type, name = op_type.lower(), name.lower()
    return fnmatchcase(op_type, name) or _unversioned(op_type) == _unversioned(name)


def _unversioned(op_type: str) -> str:
    return re.sub(r"v\d+$", "", op_type)


def _listed(types: Iterable[str]) -> str:
    names = sorted(set(types))
    return ", ".join([*names[:_TYPES_NAMED], *["…"] * (len(names) > _TYPES_NAMED)])


def _judged(name: str, percent: float, key: Key, figure: Figure, lang: Language) -> Gate:
    base = figure.base or 0
    allowed = base * percent / 100 + ROUNDING_US
    status: Status = "passed"
    if figure.most_delta > allowed:
        status = "failed" if figure.least_delta > allowed else "not_judged"
    wording: str = "other_work" if status == "not_judged" else status
    if status == "failed" and not base:
        wording = "appeared"
    elif base and not figure.new:
        wording = "gone"
    show = formats.size if key.metric in MEMORY_METRICS else formats.duration
    message = text(
        f"gate.{wording}",
        lang,
        name=figure_name(key, lang),
        percent=percent,
        change=formats.signed_percent(figure.delta / base if base else 0),
        before=show(round(base, 3)),
        after=show(round(figure.new, 3)),
    )
    if status == "failed" and figure.delta <= figure.noise:
        message += text("history.between_sentences", lang) + text("gate.may_be_noise", lang)
    return Gate(name, percent, status, message, base, figure.new, key.stage)


def _new_ai_cpu(percent: float, figures: Figures, lang: Language) -> Gate | None:
    """New operators have no time to grow from, so the limit is a share of the base's step."""
    totals = [figure for key, figure in figures.items() if key.metric == "ai_cpu"]
    if not totals or any(figure.base is None for figure in totals):
        return None
    types = {key: figure for key, figure in figures.items() if key.metric == "ai_cpu_operator"}
    known = {key.name for key, figure in types.items() if figure.base}
    added = {key: each.new for key, each in types.items() if each.new and key.name not in known}
    time_us = sum(added.values())
    share = time_us / (figures[Key("step")].base or ROUNDING_US)
    message = text(
        "gate.new_ai_cpu" if added else "gate.no_new_ai_cpu",
        lang,
        types=_listed(key.name or "" for key in added),
        time=formats.duration(time_us),
        share=formats.percent(share),
        percent=percent,
    )
    status: Status = "failed" if 100 * share > percent else "passed"
    return Gate(NEW_AI_CPU, percent, status, message, 0, time_us)


def figure_name(key: Key, lang: Language) -> str:
    if key.metric == "operator":
        name = formats.shortened(formats.plain(key.name), 70)
    elif key.name:
        name = text(f"model.{key.name}", lang)
    else:
        name = text(
            f"diff.part.{key.metric}" if key.metric in PARTS else f"figure.{key.metric}", lang
        )
    if key.stage is None:
        return name
    return text("diff.phases.on_stage", lang, name=name, stage=key.stage)
