"""Making the outputs of one piece of kernel evidence into the store, as Dagster asks for them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.catalog.kernel import KERNEL_DOCUMENTS, KERNEL_OUTPUTS, KERNEL_READER_VERSION
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.model.errors import InputError
from ascend_assets.model.kernel.evidence import Evidence
from ascend_assets.model.kernel.source import no_source_text
from ascend_assets.readers.kernel.discovery import find_evidence
from ascend_assets.readers.kernel.reading import read_evidence
from ascend_assets.store.kernels import KernelEntry, kernel_entries
from ascend_assets.store.locks import locked
from ascend_assets.store.marker import Failure, Marker, read_marker, write_failure, write_marker
from ascend_assets.store.tables import read_table, stamp_of
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.kernel.links import JobPages, relink
from ascend_assets.workflows.making.run import message_of
from ascend_assets.workflows.making.stored_digests import can_open
from ascend_assets.workflows.making.storing import save_table

_OUTPUTS = {output.name: output for output in KERNEL_OUTPUTS}


def kernel_recipe(home: Home) -> tuple[dict[str, int], dict[str, Any]]:
    """The versions and options that a result is up to date with, as a marker holds them."""
    outputs: list[Output | Documents] = [*KERNEL_OUTPUTS, KERNEL_DOCUMENTS]
    versions = {"readings": KERNEL_READER_VERSION} | {one.name: one.version for one in outputs}
    return versions, {"lang": home.settings.lang}


@contextmanager
def making_kernel(home: Home, key: str) -> Iterator["KernelMaker"]:
    """Waits until no other process is making this evidence."""
    entry = next((entry for entry in kernel_entries(home.store) if entry.key == key), None)
    if entry is None:
        raise InputError("store.unknown_run", key=key)
    with locked(home.store.run_lock_file(key)):
        yield KernelMaker(home, entry)
    relink(home, entry.job)


class KernelMaker:
    """Reads the evidence once for all outputs. If it is gone, the stored tables stand in."""

    def __init__(self, home: Home, entry: KernelEntry) -> None:
        self.home, self.entry = home, entry
        self.folder = home.store.kernel_folder(entry.key)
        self._marker = read_marker(self.folder)
        self._evidence = None if entry.gone else _find_again(entry)
        self._fingerprint = (self._evidence or entry).fingerprint
        self._stamp = repr((self._fingerprint, kernel_recipe(home)))
        self._known: dict[str, Any] = {
            "options": home.settings.options,
            "source_text": no_source_text,
            "title": entry.name,
        }

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._compute(name)
        return self._known[name]

    def make(self, output: Output | Documents) -> pd.DataFrame:
        """Validate and store one output. The report comes last, and completes the result."""
        try:
            documents = None
            if isinstance(output, Documents):
                frame, documents = output.compute({name: self[name] for name in output.inputs})
            else:
                frame = self[output.name]
            self._begin_refresh()
            save_table(self.folder, output.table, frame, stamp=self._stamp, documents=documents)
            if documents and all(stamp_of(self.folder, name) == self._stamp for name in _OUTPUTS):
                write_marker(self.folder, self._final_marker())
        except Exception as error:  # Whatever it was, `status` is to show it. It is raised again.
            write_failure(self.folder, Failure(self.entry.fingerprint, message_of(error)))
            raise
        return frame

    def facts(self, output: Output | Documents) -> dict[str, str | int]:
        return {"job": self.entry.job, "evidence": self.entry.name}

    def _compute(self, name: str) -> Any:
        if name == "links":
            kernel = self["kernel_evidence"]["kernel"].dropna()
            pages = JobPages(self.home.store, self.entry.job)
            return pages.links_from_kernel(self.entry, next(iter(kernel), None))
        if self._evidence is None:
            if self._marker is None:
                raise InputError("error.no_such_path", path=self.entry.path)
            return read_table(self.folder, _OUTPUTS[name].table)
        if name == "readings":
            return [read_evidence(self._evidence)]
        return _OUTPUTS[name].compute({one: self[one] for one in _OUTPUTS[name].inputs})

    def _begin_refresh(self) -> None:
        """Before the first file changes, tell queries to leave this result out."""
        marker = self._marker
        recipe = (self._fingerprint, *kernel_recipe(self.home))
        if (
            marker
            and marker.complete
            and (marker.fingerprint, marker.versions, marker.options) != recipe
        ):
            self._marker = replace(marker, complete=False)
            write_marker(self.folder, self._marker)

    def _final_marker(self) -> Marker:
        health = self["kernel_health"]
        refused = (health["check"] == "cannot_read").any() and self._evidence
        return Marker(
            self.entry.job,
            self.entry.path,
            self._fingerprint,
            *kernel_recipe(self.home),
            made_at=time.time(),
            usable=bool((self["kernel_evidence"]["state"] != "unreadable").all()),
            error=next(iter(health.loc[health["severity"] == "error", "message"]), None),
            unread=[str(file) for file in refused.files if not can_open(str(file))]
            if refused
            else [],
        )


def _find_again(entry: KernelEntry) -> Evidence | None:
    path = Path(entry.path)
    found = find_evidence(path, root=Path(entry.root_path)).evidence
    same = (one for one in found if (one.path, one.kind) == (path, entry.kind))
    return next((replace(one, name=entry.name) for one in same), None)
