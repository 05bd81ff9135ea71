"""Dagster's SQLite event log, made quick for a run of many small assets. The files are the same.

Dagster makes a new engine for every query, inspects the schema before most, and asks the database
for each event that it has just stored. For a run of ours, that takes longer than the analysis.
"""

import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any, ClassVar, Self

import dagster as dg
import sqlalchemy
from dagster._core.event_api import EventLogCursor
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS, EVENT_TYPE_TO_PIPELINE_RUN_STATUS
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.base import AssetEntry, AssetRecord
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from sqlalchemy.pool import NullPool

_OPEN_FILES = 8
_BUSY_SECONDS = 60
_INSERT = SqlEventLogStorageTable.insert()
_Event = dg.DagsterEventType
# Two for every input of every step. They only repeat the asset graph, and a failure has its own.
_DROPPED = {_Event.LOADED_INPUT, _Event.STEP_INPUT}
# These reach the run's file with the next other event, such as the start of the next step.
_BATCHED = {
    *(_Event.STEP_OUTPUT, _Event.HANDLED_OUTPUT, _Event.STEP_SUCCESS),
    *(_Event.ASSET_MATERIALIZATION, _Event.ASSET_CHECK_EVALUATION),
}
_INDEXED = {*ASSET_EVENTS, *ASSET_CHECK_EVENTS, *EVENT_TYPE_TO_PIPELINE_RUN_STATUS}
_ENDS = {_Event.RUN_SUCCESS, _Event.RUN_FAILURE, _Event.RUN_CANCELED}


@dataclass
class _ExecutingRun:
    """The run that this process is executing."""

    run_id: str
    unwritten: list[dict[str, Any]] = field(default_factory=list)
    partitions: set[Hashable] = field(default_factory=set)
    """Those that were found to exist."""
    materializations: dict[dg.AssetKey, dg.EventLogRecord] = field(default_factory=dict)


def _sync_at_checkpoints(connection: sqlite3.Connection, _record: object) -> None:
    """A power cut can then lose the last events of an unfinished run, but damages no file."""
    connection.execute("PRAGMA synchronous=NORMAL")


def _exists(found: set[Hashable], name: Hashable, look_up: Callable[[], bool]) -> bool:
    """What has been found once is not looked up again."""
    if name not in found and look_up():
        found.add(name)
    return name in found


class PooledEventLog(SqliteEventLogStorage):
    _template: ClassVar[bytes | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._engine = lru_cache(_OPEN_FILES)(self._new_engine)
        self._schema: set[Hashable] = set()
        self._run: _ExecutingRun | None = None
        self._writing = threading.RLock()
        super().__init__(*args, **kwargs)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def store_event(self, event: dg.EventLogEntry) -> None:
        kind = event.dagster_event_type
        if kind in _DROPPED:
            return
        if kind is _Event.RUN_START:
            self._run = _ExecutingRun(event.run_id)
        run = self._run if self._run and self._run.run_id == event.run_id else None
        row, rows = self._event_to_row(event), run.unwritten if run else []
        if run and kind in _ENDS:
            self._run = None
        with self._writing:  # A step's other threads may log too.
            rows.append(row)
            if not (run and kind in _BATCHED):
                with self._connect(event.run_id) as connection:
                    connection.execute(_INSERT, rows)
                rows.clear()
        if kind in _INDEXED:
            event_id = self._store_in_index(event, row)
            if run and (made := event.asset_materialization):
                run.materializations[made.asset_key] = dg.EventLogRecord(event_id, event)
        if kind in _ENDS:
            # Closing would do this, but a run's process may end without. The log is megabytes.
            with self._connect(event.run_id) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def _store_in_index(self, event: dg.EventLogEntry, row: dict[str, Any]) -> int:
        """As Dagster's own `store_event` does, for the queries across runs."""
        with self.index_connection() as connection:
            event_id = connection.execute(_INSERT, row).lastrowid
            if event.dagster_event_type in ASSET_EVENTS:
                self._store_asset_event_tags(connection, [event], [event_id])
                self._store_asset_event(connection, event, event_id)
        if event.dagster_event_type in ASSET_CHECK_EVENTS:
            self.store_asset_check_event(event, event_id)
        return event_id

    # Each step asks for the data versions of its inputs, and each check for the materialization
    # that it checks. What the executing run has itself materialized is answered from memory.

    def get_asset_records(
        self, asset_keys: Sequence[dg.AssetKey] | None = None
    ) -> Sequence[AssetRecord]:
        made = self._run.materializations if self._run else {}
        if not asset_keys or any(key not in made for key in asset_keys):
            return super().get_asset_records(asset_keys)
        entries = (
            AssetEntry(asset_key=key, last_materialization_record=made[key]) for key in asset_keys
        )
        return [AssetRecord(storage_id=0, asset_entry=entry) for entry in entries]

    def get_latest_tags_by_partition(
        self,
        asset_key: dg.AssetKey,
        event_type: dg.DagsterEventType,
        tag_keys: Sequence[str],
        asset_partitions: Sequence[str] | None = None,
        before_cursor: int | None = None,
        after_cursor: int | None = None,
    ) -> Mapping[str, Mapping[str, str]]:
        record, cursors = self._made_now(asset_key, asset_partitions), (before_cursor, after_cursor)
        if record and record.event_type is event_type and cursors == (None, None):
            tags = record.event_log_entry.tags or {}
            return {str(record.partition_key): {key: tags[key] for key in tag_keys if key in tags}}
        return super().get_latest_tags_by_partition(
            asset_key, event_type, tag_keys, asset_partitions, *cursors
        )

    def fetch_materializations(
        self, records_filter: Any, limit: int, cursor: str | None = None, ascending: bool = False
    ) -> dg.EventRecordsResult:
        if isinstance(records_filter, dg.AssetRecordsFilter):
            key, partitions = records_filter.asset_key, records_filter.asset_partitions
            is_plain = records_filter == dg.AssetRecordsFilter(key, partitions)
            is_latest = is_plain and (limit, cursor, ascending) == (1, None, False)
            if is_latest and (record := self._made_now(key, partitions)):
                cursor = EventLogCursor.from_storage_id(record.storage_id).to_string()
                return dg.EventRecordsResult([record], cursor, has_more=True)
        return super().fetch_materializations(records_filter, limit, cursor, ascending)

    def _made_now(
        self, key: dg.AssetKey, partitions: Sequence[str] | None
    ) -> dg.EventLogRecord | None:
        record = self._run.materializations.get(key) if self._run else None
        return record if record and partitions == [record.partition_key] else None

    def has_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> bool:
        """A run asks for its own partition at every input and output."""
        pair = partitions_def_name, partition_key
        found = self._run.partitions if self._run else set()
        return _exists(found, pair, partial(super().has_dynamic_partition, *pair))

    def has_table(self, table_name: str) -> bool:
        return _exists(self._schema, ("table", table_name), partial(super().has_table, table_name))

    def _has_asset_key_col_on_connection(
        self, conn: sqlalchemy.Connection, column_name: str
    ) -> bool:
        look_up = partial(super()._has_asset_key_col_on_connection, conn, column_name)
        return _exists(self._schema, ("column", column_name), look_up)

    def delete_events(self, run_id: str) -> None:
        """Dagster empties the run's file and leaves it, so deleting a run would free no disk."""
        super().delete_events(run_id)
        self._engine(run_id).dispose()
        self._initialized_dbs.discard(run_id)
        self._engine.cache_clear()
        for suffix in ("", "-wal", "-shm"):
            Path(self.path_for_shard(run_id) + suffix).unlink(missing_ok=True)

    def wipe(self) -> None:
        self._engine.cache_clear()
        super().wipe()
        self._engine.cache_clear()

    def _empty_run_file(self) -> bytes:
        """Dagster loads all its migration scripts for each new run's file. A copy is quicker."""
        if PooledEventLog._template is None:
            with TemporaryDirectory() as folder:
                file = Path(folder, "run.db")
                self._initdb(sqlalchemy.create_engine(f"sqlite:///{file}", poolclass=NullPool))
                PooledEventLog._template = file.read_bytes()
        return PooledEventLog._template

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        file = Path(self.path_for_shard(shard))
        if not file.exists():
            # A link appears whole, and never replaces another process's file. If it cannot be
            # made, Dagster creates the tables below.
            with NamedTemporaryFile(dir=file.parent) as copy, suppress(OSError):
                Path(copy.name).write_bytes(self._empty_run_file())
                Path(copy.name).chmod(file.with_name("index.db").stat().st_mode)
                file.hardlink_to(copy.name)
                self._initialized_dbs.add(shard)
        with super()._connect(shard):
            url = self.conn_string_for_shard(shard)
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
        sqlalchemy.event.listen(engine, "connect", _sync_at_checkpoints)
        return engine

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._engine(shard).begin() as connection:
            yield connection
