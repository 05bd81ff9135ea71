"""One table of many folders as one Arrow dataset, which pandas and DuckDB both read."""

import functools
import operator
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from ascend_assets.core.errors import InputError
from ascend_assets.core.safe_names import storable_text
from ascend_assets.core.table import Table
from ascend_assets.store.checksums import damaged_files
from ascend_assets.store.folders import StoredResult
from ascend_assets.store.tables import ARROW_TYPES, NULLABLE_DTYPES, parquet_file, read_table

RUN_LABELS = ("job", "run")


@dataclass(frozen=True)
class _BytesPath:
    """Arrow encodes a path as UTF-8, which a folder with a GBK name is not. It takes bytes so."""

    path: Path

    def __fspath__(self) -> bytes:
        return os.fsencode(self.path)


@dataclass(frozen=True)
class Source:
    """A folder of tables, and the values of the columns that say whose rows they are."""

    folder: Path
    labels: Mapping[str, str]
    checksums: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: StoredResult) -> "Source":
        return cls(
            run.folder, {"job": storable_text(run.manifest.job), "run": run.key}, run.manifest.files
        )

    @functools.cached_property
    def condition(self) -> ds.Expression:
        """True of all its rows. It fills their columns, and lets a filter skip the file."""
        equalities = (ds.field(name) == value for name, value in self.labels.items())
        return functools.reduce(operator.and_, equalities, ds.scalar(True))


def dataset(
    table: Table,
    sources: Sequence[Source],
    labels: Sequence[str] = (),
    excluded: Collection[Path] = (),
) -> ds.Dataset:
    """With today's columns: one added since is empty, and a folder without the table is skipped."""
    types = dict.fromkeys(labels, pa.string()) | {
        c.name: ARROW_TYPES[c.kind] for c in table.columns
    }
    files = ((parquet_file(each.folder, table.name), each) for each in sources)
    found = {file: source for file, source in files if file not in excluded and file.is_file()}
    return ds.FileSystemDataset.from_paths(
        [_BytesPath(file) for file in found],
        schema=pa.schema(types),
        format=ds.ParquetFileFormat(pre_buffer=False),
        filesystem=LocalFileSystem(),
        partitions=[source.condition for source in found.values()],
    )


def damaged_tables(table: Table, sources: Sequence[Source]) -> Iterator[Path]:
    """The table's Parquet files that are missing, or differ from their checksums."""
    for source in sources:
        file = parquet_file(source.folder, table.name)
        checksum = source.checksums.get(file.name)
        if checksum and damaged_files(source.folder, {file.name: checksum}):
            yield file


def unreadable_tables(table: Table, sources: Sequence[Source]) -> Iterator[Path]:
    """The files of runs or of kernel evidence that cannot be read. Slow, as it reads each alone."""
    for source in (source for source in sources if source.labels):
        try:
            read_table(source.folder, table)
        except InputError:
            yield parquet_file(source.folder, table.name)


def read_across(table: Table, sources: Sequence[Source]) -> pd.DataFrame:
    """The table of these runs, with `job` and `run`. Raises Arrow's errors for a damaged file."""
    rows = dataset(table, sources, RUN_LABELS).to_table().combine_chunks()
    frame: pd.DataFrame = rows.to_pandas(types_mapper=NULLABLE_DTYPES.get)
    return frame
