"""Group and match rows as arrays. On small tables, aligning DataFrames is most of the cost."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy

Values = np.ndarray | pd.Series


class Groups:
    """Rows grouped by their keys, like `groupby(keys, dropna=False)`.

    A result has one entry per group, in the order of the keys. NaN values are skipped, and a
    group that has no others gets NaN. Index a result with `number` to get an entry per row.
    """

    def __init__(self, *keys: Values) -> None:
        self.number = pd.factorize(keys[0], sort=True, use_na_sentinel=False)[0]
        for key in keys[1:]:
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
        return self._by_group(values).sum(min_count=1).to_numpy()

    def mean(self, values: Values) -> np.ndarray:
        return self._by_group(values).mean().to_numpy()

    def median(self, values: Values) -> np.ndarray:
        return self._by_group(values).median().to_numpy()

    def min(self, values: Values) -> np.ndarray:
        least = np.full(len(self), np.nan)
        np.fmin.at(least, self.number, np.asarray(values, float))
        return least

    def max(self, values: Values) -> np.ndarray:
        return -self.min(-np.asarray(values, float))

    def argmin(self, values: Values) -> np.ndarray:
        """The position of each group's first row with its least value."""
        order = np.lexsort((np.asarray(values, float), self.number))
        return np.asarray(order[np.cumsum(self.sizes) - self.sizes])

    def nunique(self, values: Values) -> np.ndarray:
        return np.bincount(self.number[Groups(self.number, values).first])

    def _by_group(self, values: Values) -> "SeriesGroupBy[float, Any]":
        """pandas compensates for rounding as it sums, and is quick with a single integer key."""
        return pd.Series(np.asarray(values, float)).groupby(self.number)


def find_rows(wanted: Sequence[Values], among: Sequence[Values]) -> np.ndarray:
    """For each `wanted` row, the first position `among` the others with the same keys, or -1."""
    groups, count = Groups(*map(np.append, among, wanted)), len(among[0])
    first = groups.first[groups.number[count:]]
    return np.where(first < count, first, -1)


def matching(texts: Values, pattern: str) -> np.ndarray:
    """Which of the texts contain the pattern. Each distinct one is searched once."""
    code, distinct = pd.factorize(texts)
    return np.asarray(
        np.array([*(bool(re.search(pattern, each)) for each in distinct), False])[code]
    )


def sums_by_rank(ranks: Values, by: Values, *values: Values) -> Iterator[pd.DataFrame]:
    """The sums of each of `values`, with a row per rank and a column per value of `by`."""
    (row, index), (column, labels) = (pd.factorize(key, sort=True) for key in (ranks, by))
    cells = Groups(row * len(labels) + column)
    for each in values:
        sums = np.full((len(index), len(labels)), np.nan)
        sums[row[cells.first], column[cells.first]] = cells.sum(each)
        yield pd.DataFrame(sums, index, labels)
