"""Group and match rows with NumPy. On a run's small tables, pandas takes ten times as long."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

Values = np.ndarray | pd.Series


class Groups:
    """Rows grouped by their keys, like `groupby(keys, dropna=False)`.

    A result has one entry per group, in the order of the keys. NaN values are skipped, and a
    group that has no others gets NaN. Index a result with `number` to get an entry per row.
    """

    def __init__(self, *keys: Values) -> None:
        self.number = np.zeros(len(keys[0]), np.int64)
        for key in keys:
            codes, distinct = pd.factorize(key, sort=True, use_na_sentinel=False)
            self.number = pd.factorize(self.number * len(distinct) + codes, sort=True)[0]
        self.sizes = np.bincount(self.number)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def first(self) -> np.ndarray:
        """The position of each group's first row."""
        return self.min(np.arange(len(self.number))).astype(np.int64)

    def sum(self, values: Values) -> np.ndarray:
        known, numbers = self._known(values)
        sums = np.bincount(self.number[known], numbers, len(self))
        return np.where(np.bincount(self.number[known], minlength=len(self)), sums, np.nan)

    def mean(self, values: Values) -> np.ndarray:
        return np.asarray(self.sum(values) / self.sum(self._known(values)[0]))

    def min(self, values: Values) -> np.ndarray:
        least = np.full(len(self), np.nan)
        np.fmin.at(least, self.number, np.asarray(values, float))
        return least

    def max(self, values: Values) -> np.ndarray:
        return -self.min(-np.asarray(values, float))

    def argmin(self, values: Values) -> np.ndarray:
        """The position of each group's first row with its least value."""
        order = np.lexsort((np.asarray(values, float), self.number))
        return order[np.cumsum(self.sizes) - self.sizes]

    def nunique(self, values: Values) -> np.ndarray:
        return np.bincount(self.number[Groups(self.number, values).first])

    @staticmethod
    def _known(values: Values) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.asarray(values, float)
        return (known := ~np.isnan(numbers)), numbers[known]


def find_rows(wanted: Sequence[Values], among: Sequence[Values]) -> np.ndarray:
    """For each `wanted` row, the first position `among` the others with the same keys, or -1."""
    groups, count = Groups(*map(np.append, among, wanted)), len(among[0])
    first = groups.first[groups.number[count:]]
    return np.where(first < count, first, -1)
