"""Sets the variants of an experiment against the first, each as the mean of its repeats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ascend_assets.core.messages import Message
from ascend_assets.history.diff.compare import ROUNDING_US, Comparison, Side, compare
from ascend_assets.history.diff.figures import Figure, Figures, Key, figures_of, pooled
from ascend_assets.history.regressions.setups import SettingChange
from ascend_assets.history.tables import COMPARE, COMPARED_METRICS, MEMORY_METRICS
from ascend_assets.profiling.model.tables import PHASE_NAMES

_SPEEDS = {"lower": "faster", "higher": "slower"}


@dataclass(frozen=True)
class Variant:
    name: str
    runs: Sequence[str]
    figures: Figures
    """The base of each is the first variant."""
    comparable: bool
    warnings: Sequence[Message]
    changes: Sequence[SettingChange]
    is_baseline: bool

    @property
    def whole(self) -> Key:
        """The step or, without step times, the summed kernel time."""
        return Key("step" if Key("step") in self.figures else "kernels")

    @property
    def verdict(self) -> str:
        """In the words of `diff`, or `baseline`."""
        verdict = self.verdict_on(self.whole) or "baseline"
        return _SPEEDS.get(verdict, verdict)

    def verdict_on(self, key: Key) -> str | None:
        """As in a diff, runs that cannot be compared can show a loss, but never a gain."""
        if self.is_baseline:
            return None
        figure = self.figures.get(key)
        if figure is None or figure.base is None:
            return "inconclusive"
        noise = figure.noise + ROUNDING_US
        if figure.least_delta > noise:
            return "higher"
        if self.comparable and figure.most_delta < -noise:
            return "lower"
        is_same = self.comparable and -noise <= figure.least_delta <= figure.most_delta <= noise
        return "same" if is_same else "inconclusive"


def against_first(runs: Mapping[str, Sequence[Side]]) -> list[Variant]:
    """`runs` has the repeats of each variant."""
    first = next(iter(runs))
    reference = runs[first][0]
    compared = {name: [compare(reference, side) for side in own] for name, own in runs.items()}
    figures = {name: list(map(figures_of, own)) for name, own in compared.items()}
    # An operator that only other variants run takes no time in this one.
    operators = [
        k for own in figures.values() for run in own for k in run if k.metric == "operator"
    ]
    # Repeats of the first variant that differ in their setup spoil every comparison.
    is_sound = not any(each.blockers for each in compared[first])
    common = _warnings(compared[first])
    return [
        Variant(
            name=name,
            runs=[side.name for side in runs[name]],
            figures=pooled(figures[first], figures[name], operators),
            comparable=is_sound and not any(each.blockers for each in own),
            warnings=common if name == first else [w for w in _warnings(own) if w not in common],
            changes=list(dict.fromkeys(change for each in own for change in each.changes)),
            is_baseline=name == first,
        )
        for name, own in compared.items()
    ]


def _warnings(comparisons: Sequence[Comparison]) -> list[Message]:
    found = [warning for each in comparisons for warning in each.warnings]
    return [warning for at, warning in enumerate(found) if warning not in found[:at]]


def listed_keys(variants: Sequence[Variant]) -> list[Key]:
    """From the whole step to its details. The operators that changed most come first."""
    values: dict[Key, list[Figure]] = {}
    for variant in variants:
        for key, figure in variant.figures.items():
            if key.metric in COMPARED_METRICS:
                values.setdefault(key, []).append(figure)

    def place(key: Key) -> tuple[float, ...]:
        change = max(abs(f.delta) if abs(f.delta) > f.noise else 0 for f in values[key])
        phase = PHASE_NAMES.index(key.name or "") if key.metric == "phase" else 0
        size = (-change * (key.metric == "operator"), -max(f.new for f in values[key]))
        stage = 0 if key.metric == "operator" else key.stage or 0
        return COMPARED_METRICS.index(key.metric), stage, phase, *size

    shown = (k for k in values if k.metric != "ai_cpu" or any(f.new for f in values[k]))
    return sorted(shown, key=place)


def compare_table(variants: Sequence[Variant]) -> pd.DataFrame:
    keys = listed_keys(variants)
    rows = [row for variant in variants for row in _rows(variant, variants[0], keys)]
    return COMPARE.validate(COMPARE.frame(rows))


def _rows(variant: Variant, first: Variant, keys: Sequence[Key]) -> Iterator[dict[str, Any]]:
    for key in (key for key in keys if key in variant.figures):
        figure = variant.figures[key]
        delta = figure.new - first.figures[key].new if key in first.figures else None
        is_judged = figure.base is not None and not variant.is_baseline
        amounts = {
            "value": figure.new,
            "delta": delta,
            "noise": figure.noise if is_judged else None,
        }
        if key.metric in MEMORY_METRICS:
            named = {f"{n}_bytes": None if v is None else round(v) for n, v in amounts.items()}
        else:
            is_split = is_judged and delta is not None and not figure.unplaced_work
            work = round((delta or 0) - figure.delta, 3) + 0.0 if is_split else None
            amounts |= {"from_work": work, "spread": figure.spread}
            named = {f"{name}_us": value for name, value in amounts.items()}  # type: ignore[misc]
        yield {
            "variant": variant.name,
            "metric": key.metric,
            "op_type" if key.metric == "operator" else "name": key.name,
            "stage": key.stage,
            "verdict": variant.verdict_on(key),
            "delta_share": figure.delta / figure.base if figure.base else None,
            "repeats": len(variant.runs),
            **named,
        }
