"""Shape classes: the shapes of one operator that differ only in sizes that vary.

Shapes that run side by side are different kernels of the model. A shape that appears in a sample
while a similar one disappears is the same kernel with other data. A class is written as its
shapes are, with `*` for each size that varies: `*,4096;12288,4096`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ascend_assets.profiling.shapes.decoding import family_of

VARIES = "*"
Shape = tuple[str, str]
"""An operator type and its input shapes, which may be those of a class."""
Sizes = tuple[int, ...]

_ANY = -1
_SIZE = re.compile(r"(\*|-?\d{1,18})")
# Batch, query length and key length can each vary by a factor of their own.
_MOST_FACTORS = 3
# A class of this many shapes is certain enough to take in one that ran in every sample.
_CERTAIN_SHAPES = 3


def shape_classes(samples: Iterable[Collection[Shape]]) -> dict[Shape, str]:
    """The class of each shape that is not a class by itself.

    A sample holds the shapes of one rank's step, or of one run.
    """
    distinct = list(dict.fromkeys(map(frozenset, samples)))
    if len(distinct) < 2:
        return {}
    by_form: dict[Shape, dict[int, list[Sizes]]] = defaultdict(lambda: defaultdict(list))
    parsed = {shape: _parsed(shape[1]) for shape in frozenset.union(*distinct)}
    for number, sample in enumerate(distinct):
        for shape in sample:
            form, sizes = parsed[shape]
            by_form[shape[0], form][number].append(sizes)
    patterns = {
        (op_type, form): _patterns(list(own.values()), _is_matrix_product(op_type, form))
        for (op_type, form), own in by_form.items()
    }
    return {
        shape: _written(form, pattern)
        for shape, (form, sizes) in parsed.items()
        if (pattern := patterns[shape[0], form].get(sizes, sizes)) != sizes
    }


@lru_cache(maxsize=65_536)
def _parsed(shapes: str) -> tuple[str, Sizes]:
    """The text with `*` for every size, and the sizes."""
    pieces = _SIZE.split(shapes)
    sizes = [_ANY if size == VARIES else int(size) for size in pieces[1::2]]
    return VARIES.join(pieces[::2]), tuple(sizes)


@lru_cache(maxsize=4096)
def _written(form: str, pattern: Sizes) -> str:
    sizes = (VARIES if size == _ANY else str(size) for size in pattern)
    return _SIZE.sub(lambda _: next(sizes), form)


def _is_matrix_product(op_type: str, form: str) -> bool:
    return family_of(op_type) == "matmul" and f"{form};".startswith("*,*;*,*;")


@dataclass(eq=False)
class _Class:
    pattern: Sizes
    shapes: int = 0
    samples: int = 0


class _Classes:
    """The classes among the shapes of one type that have the same tensors and axes."""

    def __init__(self, is_matrix_product: bool) -> None:
        self.is_matrix_product = is_matrix_product
        self.of_sizes: dict[Sizes, _Class] = {}
        self.all: list[_Class] = []
        self.by_varying: dict[Sizes, dict[Sizes, _Class]] = {}
        """By the positions that vary, fewest first, and then by the pattern."""

    def add_sample(self, sample: Iterable[Sizes]) -> None:
        ordered = sorted(sample)
        unplaced = [sizes for sizes in ordered if not self._place(sizes)]
        present = {self.of_sizes.get(sizes) for sizes in ordered}
        gone = [each for each in self.all if each not in present] if unplaced else []
        # The closest replacements come first, so that no class takes another's successor.
        for most_changes in range(1, len(ordered[0]) + 1):
            if not (gone and unplaced):
                break
            unplaced, gone = self._replace(unplaced, gone, most_changes)
        for sizes in unplaced:
            if not self._place(sizes):
                self.all.append(new := _Class(sizes))
                self._index(new)
                self._join(sizes, new)
        for each in {self.of_sizes[sizes] for sizes in ordered}:
            each.samples += 1

    def covering(self, sizes: Sizes, other_than: _Class | None = None) -> _Class | None:
        """The narrowest class with varying sizes that these sizes fit."""
        for varying, classes in self.by_varying.items():
            pattern = list(sizes)
            for position in varying:
                pattern[position] = _ANY
            found = classes.get(tuple(pattern))
            # In a weight gradient, both varying sizes are the number of tokens.
            fits = not self.is_matrix_product or len({sizes[at] for at in varying}) == 1
            if found and fits and found is not other_than:
                return found
        return None

    def _replace(
        self, unplaced: list[Sizes], gone: list[_Class], most_changes: int
    ) -> tuple[list[Sizes], list[_Class]]:
        """Let new shapes succeed classes that are gone. Returns what is left of both."""
        left, patterns = [], None
        for sizes in unplaced:
            if self._place(sizes):
                continue
            if patterns is None:
                gone = [each for each in gone if not self.covering(each.pattern, each)]
                patterns = np.array([each.pattern for each in gone]).reshape(-1, len(sizes))
            changes = ((patterns != sizes) & (patterns != _ANY)).sum(axis=1)
            near = (gone[at] for at in np.flatnonzero(changes <= most_changes).tolist())
            factors = {each: self._factors(each.pattern, sizes) for each in near}
            best = min(factors, key=factors.__getitem__, default=None)
            if best is None or factors[best] > _MOST_FACTORS:
                left.append(sizes)
                continue
            self.by_varying.get(_varying(best.pattern), {}).pop(best.pattern, None)
            best.pattern = _widened(best.pattern, sizes)
            self._index(best)
            self._join(sizes, best)
            gone, patterns = [each for each in gone if each is not best], None
        return left, gone

    def _factors(self, pattern: Sizes, sizes: Sizes) -> float:
        """By how many different factors the sizes differ. Infinite if that makes another kernel."""
        widened = _widened(pattern, sizes)
        pairs = [(pattern[at], sizes[at]) for at in _varying(widened)]
        if self.is_matrix_product and (len(pairs) > 2 or len(set(pairs)) > 1):
            return np.inf
        factors = {round(new / old, 6) for old, new in pairs if old > 0 and new > 0}
        return np.inf if len(factors) > 1 and max(widened) <= 1 else len(factors)

    def _place(self, sizes: Sizes) -> bool:
        if sizes not in self.of_sizes and (found := self.covering(sizes)):
            self._join(sizes, found)
        return sizes in self.of_sizes

    def _join(self, sizes: Sizes, chosen: _Class) -> None:
        self.of_sizes[sizes] = chosen
        chosen.shapes += 1

    def _index(self, each: _Class) -> None:
        if varying := _varying(each.pattern):
            self.by_varying.setdefault(varying, {})[each.pattern] = each
            self.by_varying = dict(sorted(self.by_varying.items(), key=lambda item: len(item[0])))


def _patterns(samples: list[list[Sizes]], is_matrix_product: bool) -> dict[Sizes, Sizes]:
    if len(set(map(frozenset, samples))) < 2:
        return {}
    classes = _Classes(is_matrix_product)
    for sample in samples:
        classes.add_sample(sample)

    def settled(own: _Class) -> Sizes:
        # A sample with several batches starts a class for each. They end in the one that grew.
        wider = classes.covering(own.pattern, own)
        if not wider or wider.pattern == own.pattern:
            return own.pattern
        joins = own.samples < len(samples) or wider.shapes >= _CERTAIN_SHAPES
        return settled(wider) if joins else own.pattern

    final = {each: settled(each) for each in classes.all}
    return {sizes: final[each] for sizes, each in classes.of_sizes.items()}


def _varying(pattern: Sizes) -> Sizes:
    return tuple(position for position, size in enumerate(pattern) if size == _ANY)


def _widened(pattern: Sizes, sizes: Sizes) -> Sizes:
    return tuple(old if old == new else _ANY for old, new in zip(pattern, sizes, strict=True))
