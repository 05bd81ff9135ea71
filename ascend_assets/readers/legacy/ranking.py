"""An `op_total_duration.csv` that is already there: ours, the original's, or edited by hand."""

import csv
from pathlib import Path

from ascend_assets.model.errors import InputError, cannot_read
from ascend_assets.readers.tables.containers import CutShortError, text_chunks
from ascend_assets.readers.tables.delimited import DELIMITERS
from ascend_assets.readers.tables.encoding import decode
from ascend_assets.readers.tables.header import HEADER_LINES, simplified
from ascend_assets.readers.tables.op_types import clean_text

_COLUMN = "OP Type"


def read_ranked_types(path: Path) -> list[str]:
    """Its operator types in order, each once.

    Unlike a profiler's table it may have this one column only, or rows that stop after it.
    """
    try:
        lines = decode(b"".join(text_chunks(path, str(path), []))).splitlines()
        for number, line in enumerate(lines[:HEADER_LINES], start=1):
            for delimiter in DELIMITERS:
                header = list(map(simplified, next(csv.reader([line], delimiter=delimiter), [])))
                if simplified(_COLUMN) in header:
                    at = header.index(simplified(_COLUMN))
                    rows = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
                    types = (clean_text(row[at]) for row in rows if len(row) > at)
                    return list(dict.fromkeys(filter(None, types)))
    except CutShortError:
        raise InputError("read.bad_gzip", file=str(path), cause="unexpected end of data") from None
    except csv.Error as error:
        raise cannot_read(path, error) from None
    raise InputError("read.no_header", file=str(path), columns=_COLUMN)
