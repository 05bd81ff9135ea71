"""Kernel evidence in the store. Stored tables stand in for files that are gone or have got worse.

The parsed evidence is not stored. The evidence's own files hold it, and loading parses them again.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ascend_assets.core.errors import InputError
from ascend_assets.core.files import can_open
from ascend_assets.core.outputs import Asset, LazyTables, Output, Stage, error_messages
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import short_hash
from ascend_assets.core.table import records
from ascend_assets.kernel_tools.catalog import KERNEL_CATALOG
from ascend_assets.kernel_tools.evidence.discovery import find_evidence
from ascend_assets.kernel_tools.evidence.evidence import Evidence
from ascend_assets.kernel_tools.evidence.parsed import ParsedEvidence
from ascend_assets.kernel_tools.evidence.read import read_evidence
from ascend_assets.kernel_tools.evidence.source_code import no_source_text
from ascend_assets.kernel_tools.evidence.tables import KERNEL_HEALTH
from ascend_assets.service.materialize.compare_readings import (
    EVIDENCE_COMPARED,
    KEPT,
    is_worse_evidence,
)
from ascend_assets.service.materialize.partition import Partition
from ascend_assets.store.codec import to_json
from ascend_assets.store.evidence_registry import KernelEntry, kernel_entries, load_searched_files
from ascend_assets.store.folders import Store
from ascend_assets.store.home import Home
from ascend_assets.store.manifest import Manifest, read_manifest
from ascend_assets.store.report_links import JobPages

_GONE, _WORSE = "gone", "worse"
_NOT_RECOMPUTED = "not_recomputed"


class KernelPartition(Partition):
    catalog = KERNEL_CATALOG

    def __init__(self, home: Home, entry: KernelEntry) -> None:
        folder = home.store.kernel_folder(entry.key)
        super().__init__(home, entry.key, folder, entry.job, entry.fingerprint)
        self._entry = entry

    @classmethod
    def open(cls, home: Home, key: str) -> Self:
        for entry in kernel_entries(home.store):
            if entry.key == key:
                return cls(home, entry)
        raise InputError("store.unknown_run", key=key)

    def arguments(self, asset: Asset, inputs: Mapping[str, Any]) -> dict[str, Any]:
        given = {"title": self._entry.name, "source_text": no_source_text}
        return super().arguments(asset, inputs) | given

    def facts(self, asset: Asset) -> dict[str, str | int]:
        return {"job": self.job, "evidence": self._entry.name}

    def _compute_stage(self, stage: Stage, inputs: Mapping[str, Any]) -> list[ParsedEvidence]:
        evidence, manifest = _find_again(self._entry, self.home.store), read_manifest(self.folder)
        self.fingerprint = (evidence or self._entry).fingerprint
        self._data_versions.clear()
        files = () if not evidence else [evidence.archive] if evidence.archive else evidence.files
        closed = [str(file) for file in files if not can_open(file)]
        was_read = bool(
            manifest
            and manifest.fingerprint == self.fingerprint
            and not (manifest.unread or manifest.kept)
        )
        parsed, failed = [], None
        if evidence and not (was_read and closed):
            parsed = [read_evidence(evidence, self.home.store.scratch / self.key)]
            notes = (note.message for note in parsed[0].notes)
            failed = next((note for note in notes if note.code == "cannot_read"), None)
            keeps = _WORSE if self._is_worse(stage, parsed, was_read) else None
        elif self._has_tables:
            keeps = _WORSE if self._entry.unrecognised else _GONE
        else:
            raise InputError("error.no_such_path", path=self._entry.path)
        unread = closed if parsed and (keeps or failed) else []
        versions = self.stages.kept_versions or (manifest.versions if manifest else {})
        self.stages = replace(
            self.stages,
            content=short_hash(to_json([keeps, unread, failed])),
            unread=unread,
            read_failed=None if unread else failed,
            keeps_tables=keeps,
            kept_versions=versions if keeps else {},
        )
        return parsed

    def _is_worse(self, stage: Stage, parsed: list[ParsedEvidence], was_read: bool) -> bool:
        """Whether the files that are there now give less than the stored tables have."""
        if not self._has_tables:
            return False
        new = LazyTables(self.catalog.outputs, **self.arguments(stage, {stage.name: parsed}))
        if was_read and new["kernel_evidence"]["state"].eq("read").all():
            return False
        try:
            stored = {name: self._stored(self._table(name)) for name in EVIDENCE_COMPARED}
        except InputError:
            return False
        return is_worse_evidence(new, stored)

    def _save_stage(self, stage: Stage, value: Any) -> None:
        pass

    def _load_stage(self, name: str) -> list[ParsedEvidence]:
        if self.stages.keeps_tables:
            return []
        evidence = _find_again(self._entry, self.home.store)
        if not evidence or evidence.fingerprint != self.fingerprint:
            raise InputError("store.input_outdated", asset=name, partition=self.key, assets=name)
        return [read_evidence(evidence, self.home.store.scratch / self.key)]

    def _kept_table(self, output: Output, inputs: Mapping[str, Any]) -> pd.DataFrame | None:
        if self.catalog.read_input not in output.inputs:
            return None
        stored, name, lang = self._stored(output.table), self._entry.name, self.options.lang
        if output.table is not KERNEL_HEALTH:
            return stored
        notes = []
        if self.stages.keeps_tables == _WORSE:
            # An error, as the files may also be those of a later run of the tool that failed.
            notes.append((KEPT, "error", text("store.evidence_kept", lang, evidence=name)))
        kept = [o.name for o in self.catalog.outputs if self.catalog.read_input in o.inputs]
        if older := [n for n in kept if self.stages.kept_versions.get(n) != self.versions[n]]:
            message = text("store.not_recomputed", lang, evidence=name, tables=", ".join(older))
            notes.append((_NOT_RECOMPUTED, "warning", message))
        rows = [{"evidence": name, "check": c, "severity": s, "message": m} for c, s, m in notes]
        replaced = [_NOT_RECOMPUTED, *(check for check, _, _ in notes)]
        return KERNEL_HEALTH.frame([*rows, *records(stored[~stored["check"].isin(replaced)])])

    def _links(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, str]:
        kernel = next(iter(tables["kernel_evidence"]["kernel"].dropna()), None)
        return JobPages(self.home.store, self.job).links_from_kernel(self._entry, kernel)

    def _described(self, manifest: Manifest) -> Manifest:
        health = self.load("kernel_health")
        messages = dict(zip(health["check"], health["message"], strict=True))
        return replace(
            manifest,
            path=self._entry.path,
            usable=bool((self.load("kernel_evidence")["state"] != "unreadable").all()),
            error=next(iter(error_messages(health)), None),
            kept=messages.get(KEPT),
            note=messages.get(_NOT_RECOMPUTED),
        )


def _find_again(entry: KernelEntry, store: Store) -> Evidence | None:
    if entry.gone:
        return None
    path = Path(entry.path)
    found = find_evidence(
        path, root=Path(entry.root_path), searched=load_searched_files(store)
    ).evidence
    same = (one for one in found if (one.path, one.kind) == (path, entry.kind))
    return next((replace(one, name=entry.name) for one in same), None)
