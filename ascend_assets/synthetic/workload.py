"""A run's distinct kernels as arrays, and each step as indices into them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ascend_assets.synthetic.ops import Op, shapes_text
from ascend_assets.synthetic.spec import RunSpec, Slowdown
from ascend_assets.synthetic.transformer import training_step

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Workload:
    spec: RunSpec
    ops: tuple[Op, ...]
    programs: dict[tuple[int, int], Ints]
    """By pipeline stage and sequence length variant."""

    @classmethod
    def of(cls, spec: RunSpec) -> "Workload":
        known: dict[Op, int] = {}
        programs = {}
        for stage in range(spec.stages):
            for variant in range(spec.token_counts):
                step = training_step(spec, stage, spec.tokens + variant)
                indices = [known.setdefault(op, len(known)) for op in step]
                programs[stage, variant] = np.array(indices)
        return cls(spec, tuple(known), programs)

    def program(self, rank: int, step_id: int) -> Ints:
        return self.programs[self.spec.stage(rank), step_id % self.spec.token_counts]

    @cached_property
    def nanoseconds(self) -> Floats:
        return np.array([op.nanoseconds for op in self.ops])

    @cached_property
    def is_collective(self) -> Mask:
        return np.array([op.group is not None for op in self.ops])

    @cached_property
    def slowed(self) -> list[tuple[Slowdown, Mask]]:
        """Each slowdown, with the kernels it hits."""
        found = []
        for slowdown in self.spec.slowdowns:
            hit = ~self.is_collective & [_matches(slowdown, op) for op in self.ops]
            if not hit.any():
                raise ValueError(f"{slowdown} matches no kernel")
            found.append((slowdown, hit))
        return found


def _matches(slowdown: Slowdown, op: Op) -> bool:
    same_type = slowdown.op_type in (None, op.op_type)
    return same_type and slowdown.input_shapes in (None, shapes_text(op.inputs))
