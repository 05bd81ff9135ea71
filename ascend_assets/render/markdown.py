"""Write Markdown for Dagster's previews and for pull requests, with a capture's text escaped."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

from ascend_assets.core.safe_names import escape_controls
from ascend_assets.render import formats

_CELL_LENGTH = 160
_PROSE_LENGTH = 1000
# Hosts turn these into links or notifications even when they are escaped: URLs, @names and #12.
_AUTOLINK = re.compile(r"(?<=@)|(?<=#)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~$#&!]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d])|(?<=^\d)[.)](?= )"
)


def markdown_table(frame: pd.DataFrame) -> str:
    numeric = [at for at, dtype in enumerate(frame.dtypes) if pd.api.types.is_numeric_dtype(dtype)]
    rows = [list(map(_cell, row)) for row in frame.to_numpy(object)]
    return table_of([list(map(str, frame.columns)), *rows], numeric)


def table_of(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """The first row is the heading. The cells are Markdown already, from `prose` or `code`."""
    rule = _line("--:" if at in right else "---" for at in range(len(rows[0])))
    return "\n".join([_line(rows[0]), rule, *map(_line, rows[1:])])


def prose(text: str) -> str:
    """One line of text that shows as it is."""
    line = " ".join(escape_controls(formats.shortened(text, _PROSE_LENGTH)).split())
    pieces = (_MARKUP.sub(r"\\\g<0>", piece) for piece in _AUTOLINK.split(line))
    return "&#8203;".join(pieces)


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def document(blocks: Iterable[str]) -> str:
    """The blocks that are not empty, with no final newline."""
    return "\n\n".join(filter(None, blocks))


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return code(value) if isinstance(value, str) else str(value)


def code(text: str) -> str:
    """Wrap the text in a code span, the only place where a bare URL does not become a link."""
    shown = re.sub(r"\s", " ", escape_controls(formats.shortened(text, _CELL_LENGTH)))
    fence = "`" * (1 + max(map(len, re.findall(r"`+", shown)), default=0))
    # `|` ends the cell even in a code span. Parsers disagree on a backslash before an escaped one.
    shown = shown.replace("\\|", "\\ |").replace("|", "\\|")
    return f"{fence} {shown} {fence}"
