"""Dagster's SQLite event log, with its connections kept open. The files are the same.

Dagster makes a new engine for every query, and so compiles every statement anew. A run of ours
asks some 700 times, which took longer than analysing it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage

_OPEN_FILES = 8
_BUSY_SECONDS = 60
_Event = dg.DagsterEventType
_ENDS = (_Event.RUN_SUCCESS, _Event.RUN_FAILURE, _Event.RUN_CANCELED)


class PooledEventLog(SqliteEventLogStorage):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._engine = lru_cache(_OPEN_FILES)(self._new_engine)
        super().__init__(*args, **kwargs)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def store_event(self, event: dg.EventLogEntry) -> None:
        super().store_event(event)
        if event.dagster_event_type in _ENDS:
            # Closing would do this, but a run's process may end without. The log is megabytes.
            with self._connect(event.run_id) as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def wipe(self) -> None:
        self._engine.cache_clear()
        super().wipe()
        self._engine.cache_clear()

    def _new_engine(self, shard: str) -> sqlalchemy.Engine:
        with super()._connect(shard):  # This creates the tables of a new run.
            url = self.conn_string_for_shard(shard)
        return sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._engine(shard).begin() as connection:
            yield connection
