"""Plain text for the terminal: aligned columns, and the problems of a health table."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import pandas as pd
from rich.cells import cell_len

from ascend_assets.core.messages import Message
from ascend_assets.core.safe_names import escape_controls

_SHOWN = 12


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Align rows in columns, with the columns `right` flush right. CJK takes two cells."""
    cells = [[escaped_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if index in right else cell + gap

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def escaped_line(line: str) -> str:
    """Escape controls and line feeds, so that a capture's text cannot fake a line of output."""
    return escape_controls(line).replace("\n", r"\n").replace("\t", r"\t")


def problem_lines(
    problems: pd.DataFrame, more_key: str, owners: Iterable[str] | None = None
) -> list[Message]:
    """The first problems of a health table, then the message `more_key` with a count of the rest.

    `owners` names each row's capture or run. It prefixes a message that does not contain it.
    """
    shown, lines = problems.head(_SHOWN), []
    names = repeat("") if owners is None else owners
    for severity, message, owner in zip(shown["severity"], shown["message"], names, strict=False):
        named = message if owner in message else f"{owner}: {message}"
        lines.append(Message(f"analyze.{severity}", {"message": named}))
    if left_out := len(problems) - len(shown):
        lines.append(Message(more_key, {"count": left_out}))
    return lines
