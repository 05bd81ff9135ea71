"""Putting a table into a folder of the store, in both of its formats."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ascend_assets.model.table import Table
from ascend_assets.report.csv_file import csv_bytes
from ascend_assets.store.tables import write_table


def save_table(
    folder: Path,
    table: Table,
    frame: pd.DataFrame,
    *,
    stamp: str = "",
    documents: Mapping[str, bytes] | None = None,
) -> None:
    """Write a validated `frame`, and any `documents` with it: all of the files, or none."""
    beside = {**(documents or {}), f"{table.name}.csv": csv_bytes(frame)}
    write_table(folder, table, frame, beside, stamp)
