"""A profiling run in the store: its kernel rows, its digest and its tables."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ascend_assets.captures.capture import Run
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.core.options import Filter
from ascend_assets.core.outputs import Asset, Output, Stage, error_messages
from ascend_assets.core.resources import text, using_thresholds
from ascend_assets.core.safe_names import short_hash
from ascend_assets.core.table import records
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.profiling.digest.row_frames import row_frames
from ascend_assets.profiling.health.tables import HEALTH, OVERVIEW, is_usable
from ascend_assets.service.materialize.compare_readings import KEPT
from ascend_assets.service.materialize.partition import Partition
from ascend_assets.service.materialize.store_rows import RowUpdate
from ascend_assets.service.materialize.store_timelines import load_host_events, update_host_events
from ascend_assets.store import codec
from ascend_assets.store.checksums import checksums
from ascend_assets.store.digests import StoredDigest
from ascend_assets.store.folders import Store
from ascend_assets.store.home import Home
from ascend_assets.store.host_timelines import TIMELINE_SUFFIX
from ascend_assets.store.locks import locked
from ascend_assets.store.manifest import Manifest, amend_manifest, read_manifest, write_manifest
from ascend_assets.store.overrides import describe_overrides, filter_values
from ascend_assets.store.registry import open_registry
from ascend_assets.store.report_links import JobPages, history_links
from ascend_assets.store.rows import DAMAGE, rows_in
from ascend_assets.store.run_digests import (
    RunReadings,
    derive_run_digest,
    load_run_digest,
    without_rows,
)
from ascend_assets.store.run_records import (
    RECORD_FILE,
    RunRecord,
    kernels_by_capture,
    load_record,
    save_record,
)

ROWS, DIGEST = (stage.name for stage in RUN_CATALOG.stages)
(HOST_EVENTS,) = (stage.name for stage in RUN_CATALOG.side_stages)
_READINGS_FILE = "readings.json.z"


def record_new_location(store: Store, registered: RunRecord) -> None:
    """A run that has only moved keeps its results. Its manifest and its record follow it."""
    key, path = registered.run.name, common_path(registered.run)
    folder = store.run_folder(key)
    with locked(store.run_lock_file(key), wait_seconds=0) as held:
        manifest = read_manifest(folder) if held else None
        if not (manifest and manifest.complete) or manifest.path == path:
            return
        if record := load_record(store, key):
            save_record(
                store, replace(record, root=registered.root, root_path=registered.root_path)
            )
        digests = manifest.digests | checksums(store.digest_folder(key), [RECORD_FILE])
        write_manifest(folder, replace(manifest, path=path, made_at=time.time(), digests=digests))


def common_path(run: Run) -> str:
    return os.path.commonpath([capture.outer_path for capture in run.captures])


class RunPartition(Partition):
    catalog = RUN_CATALOG
    captures_read = 0
    _unchanged: Mapping[str, StoredDigest] = {}
    """The digests that the first stage has loaded, until the second takes them."""

    @classmethod
    def open(cls, home: Home, key: str) -> Self:
        with open_registry(home.store) as registry:
            if (entry := registry.run(key)) is None:
                raise InputError("store.unknown_run", key=key)
        return cls(home, key, home.store.run_folder(key), entry.job, entry.fingerprint)

    def arguments(self, asset: Asset, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return super().arguments(asset, inputs) | {"title": self.key}

    def facts(self, asset: Asset) -> dict[str, str | int]:
        facts: dict[str, str | int] = {"job": self.job}
        if asset.name == ROWS:
            facts["captures read now"] = self.captures_read
        if "top_n" in asset.uses:
            facts["top_n"] = self.options.top_n or text("operation.automatic", self.options.lang)
        if asset.name == DIGEST and (note := self._filter_note()):
            facts["warning"] = note
        if self.overrides:
            facts["overrides"] = describe_overrides(self.overrides)
        return facts

    def kernel_rows(self) -> Iterator[pd.DataFrame]:
        """As `iter_kernels` gives them."""
        digest = load_run_digest(self._digests, self.load(ROWS), Filter())
        if missing := without_rows(self._digests, self.load(ROWS)):
            raise InputError("store.no_rows", partition=self.key, capture=missing[0])
        marker = self.options.filter.step_marker
        return row_frames(rows_in(self._digests), self.key, digest.ranks, step_marker=marker)

    @property
    def _digests(self) -> Path:
        return self.home.store.digest_folder(self.key)

    def _filter_note(self) -> str | None:
        """Says so if the run could not take the filter that was asked for."""
        if self.stages.filter == filter_values(self.options.filter):
            return None
        return text("store.filter_not_applied", self.options.lang)

    def _compute_stage(self, stage: Stage, inputs: Mapping[str, Any]) -> Any:
        if stage.name == DIGEST:
            loaded, self._unchanged = self._unchanged, {}
            digest = derive_run_digest(self._digests, inputs[ROWS], self.options.filter, loaded)
            self.stages = replace(self.stages, filter=filter_values(digest.filter))
            return digest
        store = self.home.store
        if stage.name == HOST_EVENTS:
            scratch = store.scratch / self.key
            return update_host_events(self._digests, scratch, inputs[DIGEST], self.options)
        with open_registry(store) as registry:
            registered = registry.record_of(self.key)
            members = registry.captures(registered.root, run=self.key)
        self.fingerprint = registered.fingerprint
        self._data_versions.clear()
        overwritten = {member.name_in_run for member in members if member.overwritten}
        update = RowUpdate(store, registered.run, overwritten, load_record(store, self.key))
        manifest = read_manifest(self.folder)
        readings = update.apply(self.home.settings, reread=bool(manifest and manifest.reread))
        self.captures_read, self._unchanged = update.read_count, update.unchanged
        problems = readings.notes, readings.lost, readings.unread, readings.read_failed
        self.stages = replace(
            self.stages,
            content=short_hash(codec.to_json([problems, update.stored_hashes()])),
            unread=readings.unread,
            read_failed=readings.read_failed,
            keeps_tables=readings.lost[0] if readings.lost and self._has_tables else None,
        )
        return readings

    def _save_stage(self, stage: Stage, value: Any) -> None:
        """The captures' own files were written as they were ready, so that a kill loses none."""
        if stage.name == ROWS:
            write_file(self._digests / _READINGS_FILE, codec.pack(value))
            self._accept_changes([_READINGS_FILE])
        elif stage.name == HOST_EVENTS:
            self._accept_changes([file.name for file in self._digests.glob(f"*{TIMELINE_SUFFIX}")])

    def _accept_changes(self, files: list[str]) -> None:
        """They can change while the rows do not, as after a move. That is no damage."""
        if files and (manifest := read_manifest(self.folder)) and manifest.digests:
            digests = manifest.digests | checksums(self._digests, files)
            amend_manifest(self.folder, replace(manifest, digests=digests))

    def _load_stage(self, name: str) -> Any:
        if name == HOST_EVENTS:
            with using_thresholds(self.options.thresholds):
                return load_host_events(self._digests, self.load(DIGEST), self.options)
        if name == DIGEST:
            return load_run_digest(self._digests, self.load(ROWS), Filter(**self.stages.filter))
        try:
            return codec.unpack(RunReadings, (self._digests / _READINGS_FILE).read_bytes())
        except DAMAGE:
            raise InputError(
                "store.input_missing", asset=name, partition=self.key, assets=name
            ) from None

    def _kept_table(self, output: Output, inputs: Mapping[str, Any]) -> pd.DataFrame:
        """With a capture's reading lost for good, the stored tables are the best that is left."""
        stored = self._stored(output.table)
        if output.table is HEALTH:
            capture = self.stages.keeps_tables
            message = text("store.tables_kept", self.options.lang, capture=capture)
            row = {"capture": capture, "check": KEPT, "severity": "warning", "message": message}
            return HEALTH.frame([row, *records(stored[stored["check"] != KEPT])])
        if output.table is OVERVIEW:
            warnings = (inputs["health"]["severity"] == "warning").sum()
            trust = stored["trust"].replace("healthy", "warnings")
            return OVERVIEW.frame(stored.assign(warnings=warnings, trust=trust))
        return stored

    def _links(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, str]:
        store = self.home.store
        links = JobPages(store, self.job).links_from_run(tables["operators"]["OP Type"])
        return links | history_links(store, self.job, self.key)

    def _described(self, manifest: Manifest) -> Manifest:
        store, health = self.home.store, self.load("health")
        with open_registry(store) as registry:
            registered = registry.record_of(self.key)
        run, kernels = self.load(ROWS).run, kernels_by_capture(self.load("captures"))
        if self.stages.keeps_tables and (earlier := load_record(store, self.key)):
            run, kernels = replace(earlier.run, job=self.job), earlier.kernels
        record = replace(registered, run=run, fingerprint=self.fingerprint, kernels=kernels)
        save_record(store, replace(record, filter=manifest.filter))
        return replace(
            manifest,
            path=common_path(registered.run),
            note=self._filter_note(),
            usable=is_usable(self.load("overview")),
            error=next(iter(error_messages(health)), None),
            kept=next(iter(health.loc[health["check"] == KEPT, "message"]), None),
        )
