"""The work of a call, as far as its shapes show it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.core.table import as_list
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.fused import communicates
from ascend_assets.profiling.shapes.decoding import decoded_kinds, family_of
from ascend_assets.profiling.shapes.tensors import Cells, Undecodable, parse_call
from ascend_assets.profiling.work.classes import VARIES, shape_classes
from ascend_assets.profiling.work.tables import ELEMENTS, FLOPS, HIDDEN

_MODEL_FAMILIES = ("matmul", "attention", "conv2d", "conv3d")


def is_model_work(op_type: str) -> bool:
    """Whether more calls of it are more work. More calls of another type are overhead."""
    return family_of(op_type) in _MODEL_FAMILIES


def has_type(op_type: str, group: str) -> bool:
    """By `[types]` in the thresholds of work."""
    return bool(re.search(thresholds("work")["types"][group], op_type))


def classified(digest: Digest, kernels: pd.DataFrame) -> pd.DataFrame:
    """The kinds in one stage's `kernels`, with `shape_class`, `work` and `work_unit`.

    `kernels` has `rank`, `step` and `kind`. The result is indexed by kind.
    """
    used, kind_at = np.unique(kernels["kind"].to_numpy(), return_inverse=True)
    op_types, inputs = (
        as_list(digest.kinds[name].take(used), "") for name in ("op_type", "input_shapes")
    )
    shapes = list(zip(op_types, inputs, strict=True))
    samples = {
        np.sort(kind_at[rows]).tobytes(): kind_at[rows]
        for rows in kernels.groupby(["step", "rank"]).indices.values()
    }
    class_of = shape_classes(
        [shapes[at] for at in sample.tolist() if inputs[at]] for sample in samples.values()
    )
    classes = [class_of.get(shape, shape[1]) for shape in shapes]
    decoded, counted = decoded_kinds(digest), set(filter(is_model_work, set(op_types)))
    flops = (
        decoded[kind].flops if own and op_type in counted else None
        for kind, (op_type, own) in zip(used.tolist(), shapes, strict=True)
    )
    columns = work_columns(op_types, inputs, classes, flops)
    return pd.DataFrame({"op_type": op_types, **columns}, index=used)


def work_columns(
    op_types: list[str], shapes: list[str], classes: list[str], flops: Iterable[float | None]
) -> dict[str, Any]:
    """`shape_class`, `work` and `work_unit` for the shapes of one run. Unknown text is empty."""
    types = set(op_types)
    grouped, looking_up, attention = (
        {each for each in types if has_type(each, group)}
        for group in ("grouped", "looking_up", "attention")
    )
    has_buffers = any(has_type(each, "buffered") for each in types)
    work, units = [], list[str | None]()
    for op_type, own, shape_class, count in zip(op_types, shapes, classes, flops, strict=True):
        size = count or _elements(own, op_type in looking_up)
        # Rows that never vary are a buffer's capacity, and the experts get an unknown part of it.
        is_buffer = op_type in grouped and (has_buffers or VARIES not in shape_class)
        is_hidden = is_buffer or (op_type in attention and own and not count)
        work.append(size or np.nan)
        units.append(
            HIDDEN if own and is_hidden else FLOPS if count else ELEMENTS if size else None
        )
    # A kernel that communicates also waits, for peers whose work may be hidden.
    of_waiting = HIDDEN if HIDDEN in units else None
    return {
        "shape_class": pd.array([each or None for each in classes], "str"),
        "work": np.array(work, float),
        "work_unit": pd.array(
            [
                of_waiting if communicates(op_type) else unit or None
                for op_type, unit in zip(op_types, units, strict=True)
            ],
            "str",
        ),
    }


def work_varies(shape_classes: Iterable[Any], units: Iterable[Any], times: Iterable[float]) -> bool:
    """Whether steps or ranks can differ in their work by enough to matter."""
    total = varying = 0.0
    for shape_class, unit, time in zip(shape_classes, units, times, strict=True):
        total += time
        varying += time * (unit == HIDDEN or VARIES in str(shape_class))
    return bool(varying > thresholds("work")["varying_share"] * total)


@lru_cache(maxsize=4096)
def _elements(shapes: str, looks_up: bool) -> float | None:
    """The elements of the inputs. A table or cache that is only looked into does not count."""
    try:
        sizes = [tensor.elements for tensor in parse_call(Cells(shapes)).inputs]
    except Undecodable:
        return None
    others = [size for size in sizes if size < max(sizes)] if looks_up else []
    return float(sum(others) or sum(sizes))
