"""One table in one folder, as Parquet beside its CSV."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ascend_assets.files import write_files
from ascend_assets.model.errors import InputError
from ascend_assets.model.table import Table

_STAMP = b"ascend_assets.stamp"


def parquet_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def write_table(
    folder: Path, table: Table, frame: pd.DataFrame, beside: Mapping[str, bytes], stamp: str = ""
) -> None:
    """The Parquet file comes last, so its `stamp` also vouches for the files `beside` it."""
    arrow = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    sink = pa.BufferOutputStream()
    pq.write_table(arrow.replace_schema_metadata({_STAMP: stamp}), sink, compression="zstd")
    name = parquet_file(folder, table.name).name
    write_files(folder, {**beside, name: sink.getvalue().to_pybytes()})


def read_table(folder: Path, table: Table) -> pd.DataFrame:
    """With today's columns: one added since is empty, and so is a table that was not stored."""
    file = parquet_file(folder, table.name)
    try:
        with file.open("rb") as source:
            arrow = pq.ParquetFile(source).read(use_threads=False)
    except FileNotFoundError:
        return table.frame()
    except (OSError, pa.ArrowException) as error:
        raise InputError("store.damaged_table", file=str(file), cause=str(error)) from None
    # Through a float, a large integer beside a gap would lose its last digits.
    return table.frame(arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get))


def stamp_of(folder: Path, name: str) -> str | None:
    """What the stored table was made from; None if there is no such table, or a damaged one."""
    try:
        with parquet_file(folder, name).open("rb") as source:
            stamp: bytes = (pq.read_metadata(source).metadata or {}).get(_STAMP, b"")
    except (OSError, pa.ArrowException):
        return None
    return stamp.decode()
