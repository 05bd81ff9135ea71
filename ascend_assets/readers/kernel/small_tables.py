"""Reads one of `msprof op`'s small CSV files whole, as exported or as saved again."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from ascend_assets.model.kernel.evidence import Note
from ascend_assets.readers.tables.faults import Faults
from ascend_assets.readers.tables.header import TableLayout
from ascend_assets.readers.tables.table_file import open_table

_LARGEST_NUMBER = 1e15


def read_table(path: Path, name: str, layout: TableLayout, notes: list[Note]) -> pd.DataFrame:
    """Every field of `layout`, empty where the file lacks it. Bad rows go to `notes`."""
    faults = Faults(name)
    tables = [block.cells for block in open_table(path, name, [layout]).parsed(faults)]
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas()
    frame = frame.reindex(columns=list(layout.headers))
    texts, numbers = list(layout.texts), frame[list(layout.numbers)]
    notes += [Note(found.severity, found.message) for found in faults.problems()]
    # None of these tables has a negative or an astronomic counter.
    plausible = numbers.where((numbers >= 0) & (numbers < _LARGEST_NUMBER))
    stripped = {field: frame[field].astype("str").str.strip() for field in texts}
    return plausible.assign(**stripped)
