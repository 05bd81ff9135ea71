"""The lines of a checker's log, however it was captured: coloured, stamped, or saved on Windows."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascend_assets.model.kernel.checks import Level
from ascend_assets.readers.tables.encoding import open_text

LEVELS: dict[str, Level] = {
    "FATAL": "error",
    "ERROR": "error",
    "WARNING": "warning",
    "INFO": "info",
}
# The longest lines of a report are C++ template names. Longer ones are the application's.
_LONGEST_LINE = 32_768
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")
_INTEGER_FIELDS = ("bytes", "core", "launch")

Line = tuple[int, str]
"""A line's number, and its text with the line feed, unless the file ends without one."""


def log_lines(path: Path) -> Iterator[Line]:
    with open_text(path) as text:
        number = 1
        while line := text.readline(_LONGEST_LINE):
            yield number, without_colour(line)
            number += line.endswith("\n")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def first_fields(lines: list[str], patterns: tuple[re.Pattern[str], ...]) -> dict[str, Any]:
    """For each named group of `patterns`, its first match in `lines`."""
    fields: dict[str, Any] = {}
    for found in filter(None, (pattern.search(line) for line in lines for pattern in patterns)):
        for name, value in found.groupdict().items():
            if value and value != "<unknown>":
                fields.setdefault(name, int(value) if name in _INTEGER_FIELDS else value)
    return fields


def kind_of(text: str, kinds: dict[str, str]) -> str:
    """The first of `kinds` whose pattern is in `text`."""
    return next((kind for kind, pattern in kinds.items() if re.search(pattern, text)), "unknown")
