"""The registry: the roots, what was seen under them, and which captures form which run.

SQLite, because a tick over years of captures must load only what changed, and a kill at any
moment must leave it whole. Rows are only ever changed by the holder of the `survey` lock.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from ascend_assets.data import resource_text
from ascend_assets.model.capture import Capture, Run
from ascend_assets.model.errors import InputError, WriteError
from ascend_assets.model.message import Problem
from ascend_assets.store import codec
from ascend_assets.store.folders import Store

_BUSY_SECONDS = 120
_OVERWRITTEN = "/"
"""After its former name, this is the sighting of an overwritten capture. No path ends so."""


@dataclass(frozen=True)
class RootEntry:
    name: str
    path: Path
    reachable: bool
    """False while it is missing, unreadable or suddenly empty, as an unmounted disk is."""
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class SightingEntry:
    """A capture's folder, or an archive, that the last search saw."""

    root: str
    name: str
    fingerprint: str
    since: float
    """When it was first seen with this fingerprint."""
    described: str | None = None
    """The state in which its captures were described. None while it has yet to settle."""


@dataclass(frozen=True)
class CaptureEntry:
    """What is needed of a capture without loading it."""

    root: str
    name: str
    sighting: str
    job: str
    label: str | None
    """The run that the root's layout puts it in."""
    run: str | None
    state: str
    rank: int | None
    started_ns: int | None
    ended_ns: int | None
    modified: float

    @property
    def overwritten(self) -> bool:
        """Another profile has taken its folder and its name. It lives on in its run."""
        return self.sighting.endswith(_OVERWRITTEN)

    @property
    def name_in_run(self) -> str:
        return self.sighting.removesuffix(_OVERWRITTEN) if self.overwritten else self.name


@dataclass(frozen=True)
class RunEntry:
    key: str
    root: str
    job: str
    fingerprint: str
    started: float
    """When it was collected or, if that is unknown, written. Epoch seconds."""
    changed: float
    """When it was registered with this fingerprint."""


@contextmanager
def open_registry(store: Store) -> Iterator["Registry"]:
    """Changes count once they are committed; the end of the block commits too."""
    file = store.registry_file
    try:
        with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as connection, connection:
            if not connection.execute("PRAGMA user_version").fetchone()[0]:
                connection.executescript(resource_text("registry.sql"))
            yield Registry(connection)
    except sqlite3.DatabaseError as error:
        raise WriteError("store.registry", file=str(file), cause=str(error)) from error


@dataclass(frozen=True)
class Registry:
    _connection: sqlite3.Connection

    def commit(self) -> None:
        self._connection.commit()

    def roots(self) -> list[RootEntry]:
        return [
            RootEntry(
                name, Path(os.fsdecode(path)), bool(ok), codec.problems_from(json.loads(text))
            )
            for name, path, ok, text in self._rows("SELECT * FROM roots ORDER BY name")
        ]

    def put_root(self, root: RootEntry) -> None:
        row = root.name, os.fsencode(root.path), root.reachable, codec.to_json(root.problems)
        self._put("roots", [row])

    def job_name(self, root: str, folder: str) -> str:
        """The first root to have a job of this name keeps it plain; later ones are qualified."""
        for (name,) in self._rows("SELECT name FROM jobs WHERE root=? AND folder=?", root, folder):
            return str(name)
        name = folder
        while self._rows("SELECT 1 FROM jobs WHERE name=?", name):
            name = f"{root}/{name}"
        self._put("jobs", [(root, folder, name)])
        return str(name)

    def sightings(self, root: str) -> list[SightingEntry]:
        rows = self._rows("SELECT * FROM sightings WHERE root=? ORDER BY name", root)
        return [SightingEntry(*row) for row in rows]

    def unsettled(self) -> list[SightingEntry]:
        rows = self._rows("SELECT * FROM sightings WHERE described IS NULL ORDER BY root, name")
        return [SightingEntry(*row) for row in rows]

    def put_sightings(self, entries: Iterable[SightingEntry]) -> None:
        self._put("sightings", [tuple(vars(entry).values()) for entry in entries])

    def drop_sightings(self, root: str, names: Iterable[str]) -> None:
        """The captures of a run stay, as its results do."""
        pairs = [(root, name) for name in names]
        self._connection.executemany("DELETE FROM sightings WHERE root=? AND name=?", pairs)
        self._connection.executemany(
            "DELETE FROM captures WHERE root=? AND sighting=? AND run IS NULL", pairs
        )

    def captures(self, root: str, **equal: str | None) -> list[CaptureEntry]:
        """The root's captures whose fields have the values in `equal`."""
        columns = ", ".join(CaptureEntry.__annotations__)
        conditions = "".join(f" AND {name} IS ?" for name in equal)
        sql = f"SELECT {columns} FROM captures WHERE root=?{conditions}"
        return [CaptureEntry(*row) for row in self._rows(sql, root, *equal.values())]

    def load_capture(self, entry: CaptureEntry) -> Capture:
        sql = "SELECT capture FROM captures WHERE root=? AND name=?"
        return codec.unpack_capture(self._rows(sql, entry.root, entry.name)[0][0])

    def put_capture(self, entry: CaptureEntry, capture: Capture) -> None:
        """It counts as ungrouped until `assign` is told of it."""
        self._put("captures", [(*vars(entry).values(), False, codec.packed(capture))])

    def drop_capture(self, entry: CaptureEntry) -> None:
        self._rows("DELETE FROM captures WHERE root=? AND name=?", entry.root, entry.name)

    def mark_overwritten(self, entry: CaptureEntry) -> None:
        """Free its name. As with a deleted capture, only the member of a run is remembered."""
        if entry.run is None:
            self.drop_capture(entry)
            return
        sql = "UPDATE captures SET name=?, sighting=? WHERE root=? AND name=?"
        aside = f"{entry.name} ({entry.run})", entry.name + _OVERWRITTEN
        self._rows(sql, *aside, entry.root, entry.name)

    def predecessors(self, entry: CaptureEntry) -> list[CaptureEntry]:
        """The overwritten captures that once had its name."""
        return self.captures(entry.root, sighting=entry.name + _OVERWRITTEN)

    def ungrouped(self, root: str) -> set[str]:
        sql = "SELECT name FROM captures WHERE root=? AND grouped=0"
        return {name for (name,) in self._rows(sql, root)}

    def assign(self, root: str, names: Iterable[str], key: str) -> None:
        self._connection.executemany(
            "UPDATE captures SET run=?, grouped=1 WHERE root=? AND name=?",
            [(key, root, name) for name in names],
        )

    def one_member_each(self) -> list[tuple[str, str]]:
        """Each run's key, with the name of one of its captures."""
        return self._rows("SELECT run, min(name) FROM captures WHERE run IS NOT NULL GROUP BY run")

    def runs(self) -> list[RunEntry]:
        """Newest first."""
        rows = self._rows("SELECT * FROM runs ORDER BY started DESC, key")
        return [RunEntry(*row) for row in rows]

    def load_run(self, key: str) -> tuple[RunEntry, Run]:
        for *row, blob in self._rows(
            "SELECT * FROM runs JOIN members USING (key) WHERE key=?", key
        ):
            return RunEntry(*row), codec.unpack_run(blob)
        raise InputError("store.unknown_run", key=key)

    def put_run(self, entry: RunEntry, run: Run) -> None:
        self._put("runs", [astuple(entry)])
        self._put("members", [(entry.key, codec.packed(run))])

    def drop_run(self, key: str) -> None:
        self._rows("DELETE FROM runs WHERE key=?", key)
        self._rows("DELETE FROM members WHERE key=?", key)

    def _rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def _put(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            slots = ", ".join("?" * len(rows[0]))
            self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({slots})", rows)
