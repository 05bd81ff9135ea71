"""Steps and layers from op_statistic alone, which has call counts but no order."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.structure.marks import Mark, mark_of, shows_training
from ascend_assets.profiling.structure.repetition import Certainty
from ascend_assets.profiling.structure.structure import StepsFrom

_LAYER_TOLERANCE = 0.05


@dataclass(frozen=True)
class CountedSteps:
    steps: int
    found_from: StepsFrom
    certainty: Certainty | None = None
    layers: int | None = None
    moe_layers: int | None = None


def steps_from_counts(calls: Mapping[str, int], recorded_steps: int = 0) -> CountedSteps:
    """`calls` is by operator type. If the counts show no repetition, there is one step."""
    least_types = thresholds("model")["steps"]["once_a_step_types"]
    attention = sum(n for name, n in calls.items() if _attends(name))
    trains = shows_training(calls)
    certainty: Certainty | None = None
    if recorded_steps:
        steps = recorded_steps
    elif attention and not trains:
        # The embedding, the first norm and the sampler run once a step. A prefill adds other types.
        votes = Counter(count for count in calls.values() if 1 < 2 * count <= attention)
        steps, agreeing = max(votes.items(), key=lambda vote: (vote[1], vote[0]), default=(1, 0))
        steps, certainty = (steps, "medium") if agreeing >= least_types else (1, None)
    elif attention or trains:
        # Micro-batches repeat too, but the optimiser's counts do not follow them.
        steps, certainty = math.gcd(*calls.values()) if len(calls) >= least_types else 1, "low"
    else:
        steps = 1
    if steps == 1 and not recorded_steps:
        return CountedSteps(1, "none")
    found_from: StepsFrom = "ids" if recorded_steps else "call_counts"
    if trains or not (layers := _per_step(attention, steps)):
        return CountedSteps(steps, found_from, certainty)
    routing = (count for name, count in calls.items() if mark_of(name) is Mark.MOE)
    return CountedSteps(
        steps, found_from, certainty, layers, _per_step(min(routing, default=0), steps)
    )


def _attends(op_type: str) -> bool:
    """Of the attention kernels of a layer, the one that every layer runs once."""
    return mark_of(op_type) is Mark.ATTENTION and "attention" in op_type.lower()


def _per_step(calls: int, steps: int) -> int | None:
    """None unless it is a whole number, but for a cut first and last step."""
    whole = round(calls / steps)
    return whole if abs(calls / steps - whole) <= _LAYER_TOLERANCE * whole else None
