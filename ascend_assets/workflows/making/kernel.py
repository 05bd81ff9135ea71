"""Making a piece of kernel evidence. Stored tables stand in for files that do not open."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.catalog.kernel import KERNEL_CATALOG
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.files import can_open
from ascend_assets.model.errors import InputError
from ascend_assets.model.kernel.evidence import Evidence
from ascend_assets.model.kernel.source import no_source_text
from ascend_assets.model.tables.trust import error_messages
from ascend_assets.readers.kernel.discovery import find_evidence
from ascend_assets.readers.kernel.reading import read_evidence
from ascend_assets.store.kernels import KernelEntry, kernel_entries
from ascend_assets.store.marker import Marker
from ascend_assets.store.tables import read_table
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.links import JobPages
from ascend_assets.workflows.making.maker import Maker, making
from ascend_assets.workflows.making.recipes import kernel_recipe


def making_kernel(home: Home, key: str) -> AbstractContextManager["KernelMaker"]:
    entry = next((entry for entry in kernel_entries(home.store) if entry.key == key), None)
    if entry is None:
        raise InputError("store.unknown_run", key=key)
    return making(home, key, entry.job, lambda: KernelMaker(home, entry))


class KernelMaker(Maker):
    def __init__(self, home: Home, entry: KernelEntry) -> None:
        self._store, self._entry = home.store, entry
        self._evidence = None if entry.gone else _find_again(entry)
        super().__init__(
            KERNEL_CATALOG,
            home.store.kernel_folder(entry.key),
            (self._evidence or entry).fingerprint,
            kernel_recipe(home.settings.options),
            options=home.settings.options,
            source_text=no_source_text,
            title=entry.name,
        )
        marker, files = self.marker, self._evidence.files if self._evidence else ()
        was_read = marker and marker.fingerprint == self.fingerprint and not marker.unread
        if was_read and not all(map(can_open, files)):
            self._evidence = None

    def facts(self, output: Output | Documents) -> dict[str, str | int]:
        return {"job": self._entry.job, "evidence": self._entry.name}

    def _input(self, name: str) -> Any:
        if name == "links":
            kernel = next(iter(self["kernel_evidence"]["kernel"].dropna()), None)
            return JobPages(self._store, self._entry.job).links_from_kernel(self._entry, kernel)
        if self._evidence is None:
            raise InputError("error.no_such_path", path=self._entry.path)
        return [read_evidence(self._evidence)]

    def _table(self, output: Output) -> pd.DataFrame:
        if self._evidence is None and self.marker:
            return read_table(self.folder, output.table)
        return output.compute(self)

    def _final_marker(self) -> Marker:
        health = self["kernel_health"]
        refused = (health["check"] == "cannot_read").any() and self._evidence
        return Marker(
            self._entry.job,
            self._entry.path,
            self.fingerprint,
            *self.recipe,
            made_at=time.time(),
            usable=bool((self["kernel_evidence"]["state"] != "unreadable").all()),
            error=next(iter(error_messages(health)), None),
            unread=[str(file) for file in refused.files if not can_open(file)] if refused else [],
        )


def _find_again(entry: KernelEntry) -> Evidence | None:
    path = Path(entry.path)
    found = find_evidence(path, root=Path(entry.root_path)).evidence
    same = (one for one in found if (one.path, one.kind) == (path, entry.kind))
    return next((replace(one, name=entry.name) for one in same), None)
