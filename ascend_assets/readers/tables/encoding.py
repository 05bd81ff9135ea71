"""Telling how a text file is encoded. Exports are UTF-8; files saved again may not be."""

import codecs
from pathlib import Path
from typing import TextIO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 if the file starts like one; None if its ASCII is single bytes."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:512:2].count(0), head[1:512:2].count(0)
    quarter = len(head[:512]) / 4
    if odd > quarter and even < odd / 8:
        return "utf-16-le"
    if even > quarter and odd < even / 8:
        return "utf-16-be"
    return None


def wide_encoding_of(path: Path) -> str | None:
    with path.open("rb") as file:
        return wide_encoding(file.read(512))


def decode(content: bytes) -> str:
    """The text of a file in any encoding that we know. Other bytes become U+FFFD."""
    if encoding := wide_encoding(content):
        return content.decode(encoding, errors="replace")
    return decode_narrow(content).removeprefix("\ufeff")


def decode_narrow(content: bytes) -> str:
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        pass
    try:
        return content.decode("gb18030")
    except UnicodeDecodeError:
        return content.decode("utf-8", errors="replace")


def open_text(path: Path) -> TextIO:
    """A file that is too long to decode whole: UTF-16 or UTF-32 if it starts so, else UTF-8."""
    return path.open(encoding=wide_encoding_of(path) or "utf-8-sig", errors="replace")


def encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no table can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
