"""One partition in the store: computing, saving and loading its assets, one at a time.

An asset's *data version* is a hash of its own version and of its inputs' data versions. It is
saved with the asset, so a stored asset is current exactly when the two agree.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from ascend_assets.core.errors import InputError, message_of
from ascend_assets.core.messages import Message
from ascend_assets.core.options import Options
from ascend_assets.core.outputs import Asset, Catalog, Documents, Output, Stage
from ascend_assets.core.resources import using_thresholds
from ascend_assets.core.safe_names import short_hash
from ascend_assets.core.table import Table
from ascend_assets.profiling.shapes.chip_peak import check_chip
from ascend_assets.store.checksums import checksums, damaged_files
from ascend_assets.store.home import Home
from ascend_assets.store.json_files import load_json, save_json
from ascend_assets.store.locks import locked
from ascend_assets.store.manifest import (
    Failure,
    Manifest,
    crash_marker,
    read_manifest,
    update_checksums,
    write_failure,
    write_manifest,
)
from ascend_assets.store.overrides import (
    OVERRIDES_FILE,
    Overrides,
    option_values,
    read_overrides,
    with_overrides,
)
from ascend_assets.store.tables import (
    parquet_file,
    read_table,
    recover_table,
    save_table,
    stored_data_version,
)

_STAGES_FILE = ".stages.json"


@dataclass(frozen=True)
class StageState:
    """What the stages found when they last ran."""

    content: str = ""
    """A hash of what was read. It can change while the source's fingerprint does not."""
    data_versions: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    read_failed: Message | None = None
    filter: dict[str, Any] = field(default_factory=dict)
    """`unread`, `read_failed` and `filter` are as in `Manifest`."""
    keeps_tables: str | None = None
    """Why the stored tables are the best reading that is left, if they are."""
    kept_versions: Mapping[str, int | str] = field(default_factory=dict)
    """The versions that computed those tables."""


class Partition(ABC):
    """Anyone may `load`. Only the holder of `writing` may `compute` and `save`."""

    catalog: ClassVar[Catalog]

    def __init__(self, home: Home, key: str, folder: Path, job: str, fingerprint: str) -> None:
        self.home, self.key, self.folder = home, key, folder
        self.job, self.fingerprint = job, fingerprint
        self.overrides = read_overrides(folder)
        self.stages = load_json(folder / _STAGES_FILE, StageState) or StageState()
        self.links: dict[str, str] = {}
        self._documents: dict[str, bytes] = {}
        self._values: dict[str, Any] = {}
        self._data_versions: dict[tuple[str, str], str] = {}

    @classmethod
    @abstractmethod
    def open(cls, home: Home, key: str) -> Self:
        """Raises `InputError` for a key that is not registered."""

    @classmethod
    @contextmanager
    def writing(
        cls, home: Home, key: str, overrides: Overrides | None = None, *, reset: bool = False
    ) -> Iterator[Self]:
        """Waits until no other process writes it. `reset` drops the overrides stored so far."""
        cls.open(home, key)  # Only a key that we gave may become part of a path.
        with locked(home.store.run_lock_file(key)):
            home.store.sweep_result(key)
            partition = cls.open(home, key)
            # A Dagster run may have been queued before the user forgot or pruned its partition.
            if home.store.tombstone(key).exists():
                raise InputError("store.forgotten", key=key)
            if (manifest := read_manifest(partition.folder)) and manifest.is_pruned:
                raise InputError("store.pruned", key=key)
            partition.overrides = {**({} if reset else partition.overrides), **(overrides or {})}
            check_chip(partition.options.chip_model)
            try:
                with crash_marker(partition.folder, partition.fingerprint):
                    yield partition
            finally:
                home.store.sweep_result(key)

    @cached_property
    def options(self) -> Options:
        return with_overrides(self.home.settings.for_job(self.job).options, self.overrides)

    @cached_property
    def versions(self) -> dict[str, str]:
        return self.catalog.versions(self.options)

    def data_version(self, name: str) -> str:
        """What the asset's data version is once it is current."""
        if (key := (name, self.stages.content)) not in self._data_versions:
            inputs = [*map(self.data_version, self.catalog.parents(self.catalog.assets[name]))]
            source = self.fingerprint, self.job, self.stages.content
            self._data_versions[key] = short_hash(ascii((self.versions[name], inputs or source)), 8)
        return self._data_versions[key]

    def arguments(self, asset: Asset, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`inputs`, which are the values of its parents, and what else its function may take."""
        read = {self.catalog.read_input: inputs.get(self.catalog.stages[-1].name)}
        return {**inputs, **read, "options": self.options}

    def compute(self, asset: Asset, inputs: Mapping[str, Any]) -> Any:
        """The asset's value. For the documents, that is the list of the files."""
        with self._recording_failure(), using_thresholds(self.options.thresholds):
            if isinstance(asset, Stage):
                return self._compute_stage(asset, inputs)
            arguments = self.arguments(asset, inputs)
            if isinstance(asset, Documents):
                self.links = self._links(inputs)
                listing, self._documents = asset.compute(arguments | {"urls": self.links})
                return listing
            kept = self._kept_table(asset, inputs) if self.stages.keeps_tables else None
            return asset.compute(arguments) if kept is None else kept

    def save(self, asset: Asset, value: Any) -> None:
        """The partition becomes complete with the save that leaves every asset current."""
        with self._recording_failure():
            is_complete = self._begin_save(asset)
            self._values[asset.name], version = value, self.data_version(asset.name)
            if isinstance(asset, Stage):
                self._save_stage(asset, value)
                saved = self.stages.data_versions | {asset.name: version}
                self.stages = replace(self.stages, data_versions=saved)
                self._save_json(_STAGES_FILE, self.stages)
            elif isinstance(asset, Documents):
                self._save_documents(asset.table, value, version)
            else:
                save_table(self.folder, asset.table, value, stamp=version)
            is_due = isinstance(asset, Documents) or not is_complete
            if is_due and all(map(self._is_current, reversed(self.catalog.assets.values()))):
                self._finish()

    def load(self, name: str) -> Any:
        """The asset's stored value. It is never computed here."""
        if name not in self._values:
            asset = self.catalog.assets[name]
            self._require_current(asset)
            is_stage = isinstance(asset, Stage)
            value = (
                self._load_stage(name) if is_stage else read_table(self.folder, self._table(name))
            )
            self._require_current(asset)  # Another process may have replaced it meanwhile.
            self._values[name] = value
        return self._values[name]

    def failure(self) -> Message | None:
        """Why a complete partition must not pass for a good one."""
        manifest = read_manifest(self.folder)
        if manifest is None or (manifest.usable and not manifest.read_failed):
            return None
        return manifest.read_failed or Message(
            "operation.unusable", {"cause": manifest.error or ""}
        )

    @abstractmethod
    def facts(self, asset: Asset) -> dict[str, str | int]:
        """What else there is to say about an asset that was just computed."""

    @abstractmethod
    def _compute_stage(self, stage: Stage, inputs: Mapping[str, Any]) -> Any:
        """It also updates `stages`."""

    @abstractmethod
    def _save_stage(self, stage: Stage, value: Any) -> None: ...

    @abstractmethod
    def _load_stage(self, name: str) -> Any: ...

    @abstractmethod
    def _kept_table(self, output: Output, inputs: Mapping[str, Any]) -> pd.DataFrame | None:
        """While the stored tables are kept: this one, or None if it can be computed after all."""

    @abstractmethod
    def _links(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, str]: ...

    @abstractmethod
    def _described(self, manifest: Manifest) -> Manifest:
        """The manifest with the partition's path and health."""

    @property
    def _has_tables(self) -> bool:
        return any(self.folder.glob("[!.]*"))

    def _table(self, name: str) -> Table:
        return next(asset.table for asset in self.catalog.stored if asset.name == name)

    def _stored(self, table: Table) -> pd.DataFrame:
        """As it was last stored, current or not."""
        if (frame := recover_table(self.folder, table, self._damaged(table.name))) is not None:
            return frame
        if (manifest := read_manifest(self.folder)) and table.name not in manifest.versions:
            return table.frame()  # It was added by a later version.
        parquet = parquet_file(self.folder, table.name)
        raise InputError("store.lost_table", file=str(parquet), folder=str(self.folder))

    def _damaged(self, name: str) -> list[str]:
        """The asset's files that are no longer as they were written."""
        if (manifest := read_manifest(self.folder)) is None:
            return []
        if name == self.catalog.stages[0].name:
            return damaged_files(self.home.store.digest_folder(self.key), manifest.digests)
        files = manifest.files.keys() & {f"{name}.parquet", f"{name}.csv"}
        return damaged_files(self.folder, {file: manifest.files[file] for file in files})

    def _saved_version(self, asset: Asset) -> str | None:
        if isinstance(asset, Stage):
            return self.stages.data_versions.get(asset.name)
        return stored_data_version(self.folder, asset.name)

    def _is_current(self, asset: Asset) -> bool:
        is_saved = self._saved_version(asset) == self.data_version(asset.name)
        return is_saved and not self._damaged(asset.name)

    def _require_current(self, asset: Asset) -> None:
        needed = [asset, *(self.catalog.stages[:1] if isinstance(asset, Stage) else ())]
        if all(map(self._is_current, needed)):
            return
        due = [each.name for each in self._ancestors(asset) if not self._is_current(each)]
        key = "store.input_outdated" if self._saved_version(asset) else "store.input_missing"
        raise InputError(key, asset=asset.name, partition=self.key, assets=", ".join(due))

    def _ancestors(self, asset: Asset) -> list[Asset]:
        """With the asset itself, in dependency order."""
        names = {asset.name}
        for each in reversed(self.catalog.assets.values()):
            names.update(self.catalog.parents(each) if each.name in names else ())
        return [each for each in self.catalog.assets.values() if each.name in names]

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever it was, `status` is to show it.
            write_failure(self.folder, Failure(self.fingerprint, message_of(error)))
            raise

    def _begin_save(self, asset: Asset) -> bool:
        """Before anything changes, hide the partition from readers. False once it is hidden."""
        manifest, is_new = read_manifest(self.folder), self.overrides != read_overrides(self.folder)
        if manifest and (is_new or not self._is_current(asset)):
            # The stages have put right what they could of the digests, and add to them.
            digests = {} if isinstance(asset, Stage) else manifest.digests
            if manifest.complete or digests != manifest.digests:
                manifest = replace(manifest, complete=False, digests=digests)
                write_manifest(self.folder, manifest)
        if is_new:
            self._save_json(OVERRIDES_FILE, self.overrides)
        return bool(manifest and manifest.complete)

    def _save_json(self, name: str, value: object) -> None:
        save_json(self.folder / name, value)
        update_checksums(self.folder, [name])

    def _save_documents(self, table: Table, listing: pd.DataFrame, version: str) -> None:
        earlier = set()
        with suppress(InputError):
            earlier = set(self._stored(table)["file"])
        save_table(self.folder, table, listing, stamp=version, documents=self._documents)
        for stale in earlier - self._documents.keys():
            (self.folder / Path(stale).name).unlink(missing_ok=True)

    def _finish(self) -> None:
        earlier, documents = read_manifest(self.folder), self.load(self.catalog.documents.name)
        listed = {} if earlier is None else earlier.files
        if damaged_files(self.folder, {f: listed[f] for f in documents["file"] if f in listed}):
            return
        tables = [
            f"{each.name}.{end}" for each in self.catalog.stored for end in ("parquet", "csv")
        ]
        manifest = Manifest(
            job=self.job,
            path="",
            fingerprint=self.fingerprint,
            versions=self.versions,
            options=option_values(self.options),
            made_at=time.time(),
            unread=self.stages.unread,
            filter=self.stages.filter,
            read_failed=self.stages.read_failed,
            links=self.links or (earlier.links if earlier else {}),
            files=checksums(
                self.folder, [*tables, *documents["file"], _STAGES_FILE, OVERRIDES_FILE]
            ),
        )
        manifest = self._described(manifest)
        digests = checksums(self.home.store.digest_folder(self.key))
        write_manifest(self.folder, replace(manifest, digests=digests))
