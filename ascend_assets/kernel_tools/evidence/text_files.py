"""Read the text files of kernel evidence: small CSV tables whole, and large logs in chunks."""

import codecs
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ascend_assets.core.limits import limit
from ascend_assets.formats.bad_rows import BadRows
from ascend_assets.formats.encoding import open_text, wide_encoding_of
from ascend_assets.formats.header import TableLayout
from ascend_assets.formats.numbers import bare, is_total_label
from ascend_assets.formats.table_file import open_table
from ascend_assets.kernel_tools.evidence.evidence import Problems, require_within

_LARGEST_NUMBER = 1e15
_INTEGER = re.compile(r"0x[0-9a-f]{1,15}|\d{1,18}", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*")
_NO_FRACTION = re.compile(r"[.,]0{1,2}$")
# These two get their own messages, because the usual ones speak of kernels and their times.
_REWORDED = ("total_rows", "unreadable_numbers")


def read_table(
    path: Path, name: str, layout: TableLayout, keys: Sequence[str], notes: Problems
) -> pd.DataFrame:
    """Read every field of `layout`, null where the file lacks it. Add bad rows to `notes`.

    `keys` are the text fields that identify a row. They are used to detect rows of totals.
    """
    require_within("table_bytes", path.stat().st_size, name)
    blocks = [parse() for parse in open_table(path, name, [layout]).blocks]
    frame: pd.DataFrame = pa.concat_tables(block.cells for block in blocks).to_pandas()
    frame = frame.reindex(columns=list(layout.headers))
    numbers = frame[list(layout.numbers)]
    # No counter in these tables is negative or this large.
    plausible = numbers.where((numbers >= 0) & (numbers < _LARGEST_NUMBER))
    texts = {field: frame[field].astype("str").str.strip() for field in layout.texts}
    frame = plausible.assign(**texts)

    is_total = _are_totals(frame[list(keys)])
    totals = np.concatenate([block.rows for block in blocks])[is_total].tolist()
    faults = BadRows(name)
    for block in blocks:
        faults.add({fault: sorted({*rows} - {*totals}) for fault, rows in block.faults.items()})
    faults.add({"total_rows": totals})
    for found in faults.problems():
        if found.check in _REWORDED:
            notes.add(found.check, found.severity, **found.message.values)
        else:
            notes.append(found)
    return frame[~is_total]


def parse_integer(text: str) -> int | None:
    """Hexadecimal behind `0x`, else decimal."""
    text = text.strip().lower()
    return int(text, 16 if "x" in text else 10) if _INTEGER.fullmatch(text) else None


def integers(cells: pd.Series) -> pd.Series:
    """Text cells as whole numbers, however a spreadsheet wrote them."""
    texts = (_NO_FRACTION.sub("", bare(cell)) for cell in cells.fillna(""))
    plain = (re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text for text in texts)
    return pd.Series(list(map(parse_integer, plain)), cells.index, "Int64")


def _are_totals(keys: pd.DataFrame) -> np.ndarray:
    """Rows with a label such as `Total`, and rows without any key below all others."""
    keys = keys.fillna("")
    labels = [text for text in pd.unique(keys.to_numpy().ravel()) if text and is_total_label(text)]
    labelled = keys.isin(labels).any(axis=1).to_numpy()
    unnamed = labelled | (keys == "").all(axis=1).to_numpy()
    trailing = np.logical_and.accumulate(unnamed[::-1])[::-1]
    return np.asarray(labelled | (trailing & ~unnamed.all()))


_CHUNK_BYTES = 4 << 20
_NOT_ASCII = bytes.maketrans(bytes(range(128, 256)), b"?" * 128)


def chunks(path: Path) -> Iterator[bytes]:
    """The file as ASCII, in pieces that end where a line does, if the file does."""
    if wide_encoding_of(path):
        with open_text(path) as text:
            while wide := text.read(_CHUNK_BYTES) + text.readline(limit("line_bytes")):
                yield wide.encode("ascii", errors="replace")
        return
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES) + file.readline(limit("line_bytes")):
            yield chunk if chunk.isascii() else _as_ascii(chunk)


def _as_ascii(chunk: bytes) -> bytes:
    return chunk.removeprefix(codecs.BOM_UTF8).translate(_NOT_ASCII)
