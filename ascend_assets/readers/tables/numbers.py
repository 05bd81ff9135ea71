"""Numbers as spreadsheets write them: decimal commas, grouped thousands, percent signs."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

DecimalMark = Literal[".", ","]

MISSING = ("", "N/A", "n/a", "#N/A", "NULL", "NA")
_NO_NUMBER = {*MISSING, "nan", "NaN", "None", "null", "-"}

# `1,234` is either a fraction or a thousand; each of these can only be a fraction.
_FRACTIONS: dict[DecimalMark, re.Pattern[str]] = {
    mark: re.compile(
        rf"(\d+[{mark}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}})[{mark}]\d+|\d+[{mark}]\d+[eE][-+]?\d+"
        rf"|\d{{1,3}}([{other} ]\d{{3}})+[{mark}]\d+)%?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_NUMBERS: dict[DecimalMark, re.Pattern[str]] = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in ((".", ","), (",", "."))
}


def bare(cell: str) -> str:
    """A cell without padding, or what people put around a number to keep it as text."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
    return cell.strip().lstrip("'=").strip('"').strip()


def is_missing(cell: str) -> bool:
    return bare(cell) in _NO_NUMBER


def decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that most of the telling cells use; None if no cell tells."""
    votes = dict.fromkeys(_FRACTIONS, 0)
    for cell in map(bare, cells):
        for mark, pattern in _FRACTIONS.items():
            votes[mark] += mark in cell and pattern.fullmatch(cell) is not None
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def plain_number(cell: str, mark: DecimalMark) -> str | None:
    """The number in the form that `float` reads, with every digit kept; None if it is not one."""
    cell = bare(cell)
    if not _NUMBERS[mark].fullmatch(cell) or not re.match(r"[-+]?[.,]?\d", cell):
        return None
    return re.sub(r"[, ']" if mark == "." else r"[. ']", "", cell).replace(",", ".")
