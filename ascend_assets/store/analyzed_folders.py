"""Read back the CSV files that `analyze` or `kernel` wrote into a folder."""

import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ascend_assets.core.errors import InputError, SchemaError, cannot_read, cause_of
from ascend_assets.core.table import Table
from ascend_assets.profiling.health.tables import OVERVIEW
from ascend_assets.profiling.step_costs.tables import STEP_COSTS
from ascend_assets.store.tables import parse_csv

_MARKERS = (OVERVIEW.name, STEP_COSTS.name)


def csv_file(folder: Path, table: Table) -> Path:
    return folder / f"{table.name}.csv"


def analyzed_folders(path: Path, markers: tuple[str, ...] = _MARKERS) -> list[Path]:
    """`path` if it has one of the tables `markers`, or else the subfolders that have one."""

    def is_analyzed(folder: Path) -> bool:
        return any(os.path.isfile(folder / f"{name}.csv") for name in markers)  # noqa: PTH113

    if is_analyzed(path):
        return [path]
    try:
        return sorted(filter(is_analyzed, path.iterdir()))
    except OSError:
        return []


def read_csv_table(folder: Path, table: Table) -> pd.DataFrame:
    """With today's columns: one that an earlier version lacked is empty."""
    file = csv_file(folder, table)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise cannot_read(file, error) from None
    try:
        return table.validate(parse_csv(content, table))
    except SchemaError as error:
        cause = str(error.message.values["cases"])
    except (ValueError, pa.ArrowException) as error:
        cause = cause_of(error)
    raise InputError("analyzed.changed", file=str(file), cause=cause[:200])
