"""Compute a result once, though several tables of a run need it."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import pandas as pd

from ascend_assets.core.resources import custom_thresholds
from ascend_assets.profiling.digest.digest import Digest

P = ParamSpec("P")
T = TypeVar("T")


def once_per_run(
    function: Callable[Concatenate[Digest, P], T],
) -> Callable[Concatenate[Digest, P], T]:
    """The result is kept with the digest, until another argument or a threshold changes.

    Callers share it, so they must not modify it.
    """

    @wraps(function)
    def remembered(digest: Digest, /, *given: P.args, **named: P.kwargs) -> T:
        calls, inputs = digest.shared_results, (*given, *named.values(), repr(custom_thresholds()))
        if function not in calls or not all(map(_is_same, calls[function][0], inputs)):
            calls[function] = inputs, function(digest, *given, **named)
        result: T = calls[function][1]
        return result

    return remembered


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, pd.DataFrame) and isinstance(other, pd.DataFrame):
        return one is other or one.equals(other)
    return one is other or (isinstance(one, str) and one == other)
