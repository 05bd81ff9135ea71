"""One table in one folder, as Parquet beside its CSV."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_files
from ascend_assets.core.table import Kind, Table
from ascend_assets.render.csv_file import csv_bytes
from ascend_assets.store.manifest import update_checksums

_STAMP = b"ascend_assets.stamp"
# The reverse of what `render/csv_file.py` does to text that starts like a formula.
_ESCAPED_FORMULA = r"^'('*[=+\-@\t\r])"

ARROW_TYPES: dict[Kind, pa.DataType] = {
    "text": pa.large_string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),
}
NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def parquet_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def save_table(
    folder: Path,
    table: Table,
    frame: pd.DataFrame,
    *,
    stamp: str = "",
    documents: Mapping[str, bytes] | None = None,
) -> None:
    """Write a validated `frame` as CSV and Parquet, with any `documents`: all files, or none.

    The Parquet file comes last, so its `stamp` also vouches for the files beside it.
    """
    beside = {**(documents or {}), f"{table.name}.csv": csv_bytes(frame)}
    arrow = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    sink = pa.BufferOutputStream()
    pq.write_table(arrow.replace_schema_metadata({_STAMP: stamp}), sink, compression="zstd")
    name = parquet_file(folder, table.name).name
    write_files(folder, {**beside, name: sink.getvalue().to_pybytes()})
    update_checksums(folder, [*beside, name])


def read_table(folder: Path, table: Table) -> pd.DataFrame:
    """With today's columns: one added since is empty, and so is a table that was not stored."""
    file = parquet_file(folder, table.name)
    try:
        with file.open("rb") as source:
            arrow = pq.ParquetFile(source).read(use_threads=False)
    except FileNotFoundError:
        return table.frame()
    except (OSError, ValueError, pa.ArrowException) as error:
        # A failing disk alters a file and leaves its times. This has its checksum compared.
        with contextlib.suppress(OSError):
            os.utime(file)
        raise InputError("store.damaged_table", file=str(file), cause=str(error)) from None
    # Through a float, a large integer beside a gap would lose its last digits.
    return table.frame(arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get))


def parse_csv(content: bytes, table: Table) -> pd.DataFrame:
    """With today's columns. Raises `ValueError` or an Arrow error if it is cut or was edited."""
    if not content.endswith(b"\n"):
        raise ValueError("it does not end with a line break")
    rows = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types={column.name: ARROW_TYPES[column.kind] for column in table.columns},
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    # A renamed column would otherwise count as one that an earlier version lacked.
    found, known = set(rows.column_names), set(table.names)
    if (unknown := found - known) and (missing := known - found):
        raise ValueError(f"it has the column {min(unknown)!r}, and lacks {min(missing)!r}")
    columns = {
        name: pc.replace_substring_regex(values, _ESCAPED_FORMULA, r"\1")
        if pa.types.is_large_string(values.type)
        else values
        for name, values in zip(rows.column_names, rows.columns, strict=True)
    }
    return table.frame(pa.table(columns).to_pandas(types_mapper=NULLABLE_DTYPES.get))


def recover_table(folder: Path, table: Table, damaged: Collection[str] = ()) -> pd.DataFrame | None:
    """From whichever of its two files can be read and is not among the names in `damaged`."""
    parquet, csv = parquet_file(folder, table.name), folder / f"{table.name}.csv"
    if parquet.exists() and parquet.name not in damaged:
        with contextlib.suppress(InputError):
            return read_table(folder, table)
    with contextlib.suppress(OSError, ValueError, pa.ArrowException):
        return None if csv.name in damaged else parse_csv(csv.read_bytes(), table)
    return None


def stored_data_version(folder: Path, name: str) -> str | None:
    """What the stored table was made from; None if there is no such table, or a damaged one."""
    try:
        with parquet_file(folder, name).open("rb") as source:
            stamp: bytes = (pq.read_metadata(source).metadata or {}).get(_STAMP, b"")
    except (OSError, ValueError, pa.ArrowException):
        return None
    return stamp.decode(errors="replace")
