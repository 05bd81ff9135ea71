"""The registry: the roots, what was seen under them, and which captures form which run.

SQLite, because a tick over years of captures must load only what changed, and a kill at any
moment must leave it whole. Rows are only ever changed by the holder of the scan lock.
If it is lost all the same, it is rebuilt from the records of the stored runs.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ascend_assets.captures.capture import Capture, Run
from ascend_assets.core.errors import InputError, WriteError
from ascend_assets.core.files import write_file
from ascend_assets.core.messages import Problem
from ascend_assets.core.resources import resource_text
from ascend_assets.store import codec
from ascend_assets.store.folders import Store
from ascend_assets.store.locks import locked
from ascend_assets.store.run_records import RunRecord, load_record

MOVED = "root_moved"
"""The problem of a root that is empty or missing because its captures have moved to another."""
BUCKET_OUTAGE = "bucket_outage"
"""The problem of a root whose bucket could not be listed or read."""
UNREADABLE_STATE = "unreadable"
"""The state of an archive that did not open. It joins no run, as its contents are unknown."""

_VERSION = 2
_BUSY_SECONDS = 120
_OVERWRITTEN = "/"
"""The suffix of an overwritten capture's `scan_name`. No real path ends with it."""


@dataclass(frozen=True)
class RootEntry:
    name: str
    path: Path
    reachable: bool
    """False while it is missing, unreadable or suddenly empty, as an unmounted disk is."""
    problems: tuple[Problem, ...] = ()

    @property
    def has_outage(self) -> bool:
        return any(found.check == BUCKET_OUTAGE for found in self.problems)

    @property
    def has_moved(self) -> bool:
        return any(found.check == MOVED for found in self.problems)


@dataclass(frozen=True)
class ScanRecord:
    """A capture's folder, or an archive, that the last scan found."""

    root: str
    name: str
    fingerprint: str
    since: float
    """When it was first seen with this fingerprint."""
    described: str | None = None
    """The code version and root with which its metadata was read. None until it has settled."""


@dataclass(frozen=True)
class CaptureEntry:
    """What is needed of a capture without loading it."""

    root: str
    name: str
    scan_name: str
    """The name of the folder or archive in which the scan found it."""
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
        """Whether another profile has replaced it on disk. It stays a member of its run."""
        return self.scan_name.endswith(_OVERWRITTEN)

    @property
    def name_in_run(self) -> str:
        return self.scan_name.removesuffix(_OVERWRITTEN) if self.overwritten else self.name


_COLUMNS = {name: name for name in CaptureEntry.__annotations__} | {"scan_name": "sighting"}
_SELECTED = ", ".join(_COLUMNS.values())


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


def capture_entry(
    capture: Capture,
    root: str,
    scan_name: str,
    job: str,
    label: str | None = None,
    run: str | None = None,
) -> CaptureEntry:
    info = capture.info
    times = info.started_ns or info.ended_ns, info.ended_ns or info.started_ns
    place = root, capture.name, scan_name, job, label, run
    return CaptureEntry(*place, capture.state, info.rank, *times, capture.modified)


def run_start(run: Run) -> float:
    return min((c.info.started_ns or 0) / 1e9 or c.modified for c in run.captures)


def _scan_name_of(capture: Capture) -> str:
    depth = len(capture.path.relative_to(capture.outer_path).parts)
    return capture.name.rsplit("/", depth)[0]


def _as_overwritten(entry: CaptureEntry) -> CaptureEntry:
    return replace(entry, name=f"{entry.name} ({entry.run})", scan_name=entry.name + _OVERWRITTEN)


def _repacked(kind: type, blob: bytes) -> bytes:
    return codec.pack(codec.unpack(kind, blob))


@contextmanager
def open_registry(store: Store) -> Iterator["Registry"]:
    """Changes count once they are committed; the end of the block commits too."""
    file = store.registry_file
    try:
        if not _is_usable(file):
            _rebuild(store)
        with closing(_connect(file)) as connection, connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] < _VERSION:
                if not os.access(file, os.W_OK):
                    connection.deserialize(connection.serialize())  # A copy in memory will do.
                connection.executescript(resource_text("registry.sql"))
            yield Registry(connection)
    except (sqlite3.DatabaseError, zlib.error) as error:
        if _is_damage(error):
            _rebuild(store, known_damaged=True)
            raise InputError("store.registry_rebuilt", file=str(file), cause=str(error)) from error
        raise WriteError("store.registry", file=str(file), cause=str(error)) from error


def check_registry(store: Store) -> None:
    """Read all of it, and rebuild it if it is damaged. Opening it reads only its first page."""
    with suppress(InputError), open_registry(store) as registry:
        registry.check()


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=_BUSY_SECONDS)


def _is_damage(error: Exception) -> bool:
    """A busy or full disk is an `OperationalError`, and so is text that is not UTF-8."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("Could not decode", "no such"))
    return type(error) in (sqlite3.DatabaseError, zlib.error)


def _is_usable(file: Path) -> bool:
    if not file.exists():
        return False
    try:
        with closing(_connect(file)) as connection:
            return bool(connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])
    except sqlite3.DatabaseError as error:
        if _is_damage(error):
            return False
        raise


def _rebuild(store: Store, known_damaged: bool = False) -> None:
    """Create it, with every run that the store holds. The next scan adds the rest."""
    file = store.registry_file
    with locked(store.lock_file("registry")):
        if not known_damaged and _is_usable(file):
            return  # Another process has just done it.
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(resource_text("registry.sql"))
            Registry(connection).restore_runs(store)
            connection.commit()
            # SQLite would apply the damaged file's journal to the new one.
            file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
            write_file(file, connection.serialize())


@dataclass(frozen=True)
class Registry:
    _connection: sqlite3.Connection

    def commit(self) -> None:
        self._connection.commit()

    def check(self) -> None:
        if (found := self._rows("PRAGMA integrity_check(1)")[0][0]) != "ok":
            raise sqlite3.DatabaseError(found)

    def rewrite(self) -> None:
        """Encode every capture again, and leave nothing of the old rows in the file."""
        for table, column, kind in (("captures", "capture", Capture), ("members", "run", Run)):
            self._connection.create_function("anew", 1, partial(_repacked, kind))
            self._rows(f"UPDATE {table} SET {column} = anew({column})")
        self.commit()
        self._rows("VACUUM")

    def restore_runs(self, store: Store) -> None:
        """Register the stored runs that it lacks, as after a loss, or a return to a backup."""
        folders = (*store.runs.glob("*"), *store.digests.glob("*"))
        stored = {folder.name for folder in folders} | store.forgotten()
        missing = stored - {run.key for run in self.runs()}
        loaded = (load_record(store, key) for key in sorted(missing))
        records = [record for record in loaded if record and record.run.captures]
        # Newest first: where runs had one folder in turn, the last to be written still has it.
        for record in sorted(records, key=lambda one: -max(c.modified for c in one.run.captures)):
            self._restore(record)

    def _restore(self, record: RunRecord) -> None:
        run, roots = record.run, {root.path: root.name for root in self.roots()}
        root = record.root if record.root in roots.values() else roots.get(record.root_path)
        if root is None:
            self.put_root(RootEntry(root := record.root, record.root_path, reachable=True))
        sql = "INSERT OR IGNORE INTO jobs VALUES (?, ?, ?)"
        self._rows(sql, root, record.job_folder, run.job)
        for capture in run.captures:
            scan_name = _scan_name_of(capture)
            entry = capture_entry(capture, root, scan_name, record.job_folder, run=run.name)
            self.forget_scan_record(root, scan_name)
            if any(other.run for other in self.captures(root, name=capture.name)):
                entry = _as_overwritten(entry)
            self.put_capture(entry, replace(capture, copy_of=None), grouped=True)
        started = run_start(run)
        changed = max(started, *(capture.modified for capture in run.captures))
        self.put_run(RunEntry(run.name, root, run.job, record.fingerprint, started, changed), run)

    def record_of(self, key: str) -> RunRecord:
        """The run as it is registered now."""
        entry, run = self.load_run(key)
        ((path,),) = self._rows("SELECT path FROM roots WHERE name=?", entry.root)
        sql = "SELECT job FROM captures WHERE root=? AND run=?"
        (folder,) = min(self._rows(sql, entry.root, key), default=(entry.job,))
        return RunRecord(run, entry.root, Path(os.fsdecode(path)), folder, entry.fingerprint)

    def roots(self) -> list[RootEntry]:
        return [
            RootEntry(
                name, Path(os.fsdecode(path)), bool(ok), codec.decode(tuple[Problem, ...], text)
            )
            for name, path, ok, text in self._rows("SELECT * FROM roots ORDER BY name")
        ]

    def put_root(self, root: RootEntry) -> None:
        row = root.name, os.fsencode(root.path), root.reachable, codec.encode(root.problems)
        self._put("roots", [row])

    def rules(self, root: str) -> str | None:
        rows = self._rows("SELECT rules FROM rules WHERE root=?", root)
        return rows[0][0] if rows else None

    def put_rules(self, root: str, rules: str) -> None:
        self._put("rules", [(root, rules)])

    def jobs(self) -> list[tuple[str, str, str]]:
        """The root, folder and name of each, the first to be seen first."""
        return self._rows("SELECT * FROM jobs ORDER BY rowid")

    def job_name(self, root: str, folder: str) -> str | None:
        rows = self._rows("SELECT name FROM jobs WHERE root=? AND folder=?", root, folder)
        return rows[0][0] if rows else None

    def put_job(self, root: str, folder: str, name: str) -> None:
        self._put("jobs", [(root, folder, name)])

    def rename_job(self, old: str, new: str) -> None:
        """If there is a job called `new`, the two become one."""
        if old != new:
            self._rows("UPDATE jobs SET name=? WHERE name=?", new, old)
            self._rows("UPDATE runs SET job=? WHERE job=?", new, old)

    def set_job(self, key: str, job: str) -> None:
        self._rows("UPDATE runs SET job=? WHERE key=?", job, key)

    def scan_records(self, root: str) -> list[ScanRecord]:
        rows = self._rows("SELECT * FROM sightings WHERE root=? ORDER BY name", root)
        return [ScanRecord(*row) for row in rows]

    def unsettled(self) -> list[ScanRecord]:
        rows = self._rows("SELECT * FROM sightings WHERE described IS NULL ORDER BY root, name")
        return [ScanRecord(*row) for row in rows]

    def put_scan_records(self, entries: Iterable[ScanRecord]) -> None:
        self._put("sightings", [tuple(vars(entry).values()) for entry in entries])

    def drop_scan_records(self, root: str, names: Iterable[str]) -> None:
        """Captures that belong to a run stay registered, because their results stay."""
        pairs = [(root, name) for name in names]
        self.regroup_beside_unreadable(root, [name for _, name in pairs])
        self._connection.executemany("DELETE FROM sightings WHERE root=? AND name=?", pairs)
        # The plus keeps SQLite from the index of runs, where it would visit every new capture.
        self._connection.executemany(
            "DELETE FROM captures WHERE root=? AND sighting=? AND +run IS NULL", pairs
        )

    def forget_scan_record(self, root: str, name: str) -> None:
        """If it is still on disk, the next scan treats it as new."""
        self._rows("DELETE FROM sightings WHERE root=? AND name=?", root, name)

    def regroup_beside_unreadable(self, root: str, scan_names: Iterable[str]) -> None:
        """An unreadable folder or archive is an error of its job's runs, as it comes and goes."""
        for scan_name in scan_names:
            unreadable = self.captures(root, scan_name=scan_name, state=UNREADABLE_STATE)
            for job in {entry.job for entry in unreadable}:
                self._rows("UPDATE captures SET grouped=0 WHERE root=? AND job=?", root, job)

    def has_members_under(self, root: str, name: str) -> bool:
        """Whether a capture in this folder or archive belongs to a run."""
        sql = "SELECT 1 FROM captures WHERE root=? AND name>? AND name<? AND run IS NOT NULL"
        return bool(self._rows(f"{sql} LIMIT 1", root, f"{name}/", f"{name}0"))  # 0 follows /.

    def runs_under(self, root: str, folder: str) -> list[tuple[str, str]]:
        """The key and the job of each run that has a capture in this folder."""
        sql = "SELECT DISTINCT key, runs.job FROM captures JOIN runs ON run=key"
        where = "WHERE captures.root=? AND name>? AND name<?"
        return self._rows(f"{sql} {where}", root, f"{folder}/", f"{folder}0")

    def captures(self, root: str, **equal: str | None) -> list[CaptureEntry]:
        """The root's captures whose fields have the values in `equal`."""
        conditions = "".join(f" AND {_COLUMNS[name]} IS ?" for name in equal)
        sql = f"SELECT {_SELECTED} FROM captures WHERE root=?{conditions}"
        return [CaptureEntry(*row) for row in self._rows(sql, root, *equal.values())]

    def load_capture(self, entry: CaptureEntry) -> Capture:
        sql = "SELECT capture FROM captures WHERE root=? AND name=?"
        return codec.unpack(Capture, self._rows(sql, entry.root, entry.name)[0][0])

    def put_capture(self, entry: CaptureEntry, capture: Capture, grouped: bool = False) -> None:
        """The capture counts as ungrouped until `assign` puts it into a run."""
        self._put("captures", [(*vars(entry).values(), grouped, codec.pack(capture))])

    def update_capture(self, entry: CaptureEntry, capture: Capture) -> None:
        """Replace its description. Its place among the runs stays."""
        sql = "UPDATE captures SET capture=? WHERE root=? AND name=?"
        self._rows(sql, codec.pack(capture), entry.root, entry.name)

    def move_capture(self, entry: CaptureEntry, root: str, name: str, job: str) -> None:
        """Give the member of a run another root and name. Its files are not looked for there."""
        capture = replace(self.load_capture(entry), name=name)
        self.drop_capture(entry)
        moved = replace(entry, root=root, name=name, scan_name=_scan_name_of(capture), job=job)
        is_overwritten = entry.overwritten or self.captures(root, name=name)
        self.put_capture(_as_overwritten(moved) if is_overwritten else moved, capture)

    def place_capture(self, entry: CaptureEntry, job: str, label: str | None) -> None:
        sql = "UPDATE captures SET job=?, label=? WHERE root=? AND name=?"
        self._rows(sql, job, label, entry.root, entry.name)

    def ended_together(self, entry: CaptureEntry) -> list[CaptureEntry]:
        """The members of other runs, under any root, that have its rank and its end."""
        sql = f"SELECT {_SELECTED} FROM captures WHERE ended_ns IS ? AND rank IS ? AND run != ?"
        rows = self._rows(sql, entry.ended_ns, entry.rank, entry.run or "")
        return [CaptureEntry(*row) for row in rows]

    def mark_copy(self, entry: CaptureEntry, key: str) -> None:
        sql = "UPDATE captures SET run=NULL, grouped=1 WHERE root=? AND name=?"
        self._rows(sql, entry.root, entry.name)
        self._put("copies", [(entry.root, entry.name, key)])

    def copies(self, root: str) -> dict[str, str]:
        """The key of the run that each copy repeats, by the copy's name."""
        sql = "SELECT name, copies.run FROM copies JOIN captures USING (root, name) WHERE root=?"
        return dict(self._rows(f"{sql} AND captures.run IS NULL AND grouped=1", root))

    def release_copies(self, root: str, scan_names: Iterable[str]) -> None:
        """Where the original has vanished, its copies are looked at again to take its place."""
        self._connection.executemany(
            "UPDATE captures SET grouped=0 WHERE run IS NULL AND (root, name) IN (SELECT root, name"
            " FROM copies WHERE run IN (SELECT run FROM captures WHERE root=? AND sighting=?))",
            [(root, name) for name in scan_names],
        )

    def drop_capture(self, entry: CaptureEntry) -> None:
        self._rows("DELETE FROM captures WHERE root=? AND name=?", entry.root, entry.name)

    def mark_overwritten(self, entry: CaptureEntry) -> None:
        """Free its name. As with a deleted capture, only the member of a run is remembered."""
        if entry.run is None:
            self.drop_capture(entry)
            return
        sql = "UPDATE OR REPLACE captures SET name=?, sighting=? WHERE root=? AND name=?"
        overwritten = _as_overwritten(entry)
        self._rows(sql, overwritten.name, overwritten.scan_name, entry.root, entry.name)

    def predecessors(self, entry: CaptureEntry) -> list[CaptureEntry]:
        """The overwritten captures that once had its name."""
        return self.captures(entry.root, scan_name=entry.name + _OVERWRITTEN)

    def ungrouped(self, root: str) -> set[str]:
        sql = "SELECT name FROM captures WHERE root=? AND grouped=0"
        return {name for (name,) in self._rows(sql, root)}

    def assign(self, root: str, names: Iterable[str], key: str) -> None:
        self._connection.executemany(
            "UPDATE captures SET run=?, grouped=1 WHERE root=? AND name=?",
            [(key, root, name) for name in names],
        )

    def first_capture_of_each_run(self) -> list[tuple[str, str]]:
        """Each run's key, with the name of one of its captures."""
        return self._rows("SELECT run, min(name) FROM captures WHERE run IS NOT NULL GROUP BY run")

    def runs(self) -> list[RunEntry]:
        """Newest first."""
        rows = self._rows("SELECT * FROM runs ORDER BY started DESC, key")
        return [RunEntry(*row) for row in rows]

    def run(self, key: str) -> RunEntry | None:
        rows = self._rows("SELECT * FROM runs WHERE key=?", key)
        return RunEntry(*rows[0]) if rows else None

    def load_run(self, key: str) -> tuple[RunEntry, Run]:
        sql = "SELECT * FROM runs JOIN members USING (key) WHERE key=?"
        for *row, blob in self._rows(sql, key):
            entry = RunEntry(*row)
            return entry, replace(codec.unpack(Run, blob), job=entry.job)
        raise InputError("store.unknown_run", key=key)

    def put_run(self, entry: RunEntry, run: Run) -> None:
        self._put("runs", [astuple(entry)])
        self._put("members", [(entry.key, codec.pack(run))])

    def move_run(self, key: str, root: str) -> None:
        """Its captures are in that root by now. The next grouping there takes them as they are."""
        self._rows("UPDATE runs SET root=? WHERE key=?", root, key)
        self._rows("UPDATE captures SET grouped=0 WHERE root=? AND run=?", root, key)

    def drop_run(self, key: str) -> None:
        self._rows("DELETE FROM runs WHERE key=?", key)
        self._rows("DELETE FROM members WHERE key=?", key)
        sql = "UPDATE captures SET grouped=0 WHERE run IS NULL AND (root, name) IN"
        self._rows(f"{sql} (SELECT root, name FROM copies WHERE run=?)", key)

    def _rows(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def _put(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            slots = ", ".join("?" * len(rows[0]))
            self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({slots})", rows)
