"""Making the outputs of one registered run into the store, one at a time, as Dagster asks."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from ascend_assets.analysis.merge import merge
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.catalog.run import RUN_DOCUMENTS, RUN_OUTPUTS
from ascend_assets.model.digest import DIGEST_VERSION
from ascend_assets.model.errors import AscendAssetsError
from ascend_assets.model.message import Message
from ascend_assets.model.options import Filter, Options
from ascend_assets.store.codec import to_json
from ascend_assets.store.locks import locked
from ascend_assets.store.marker import (
    Failure,
    Marker,
    noting_a_kill,
    read_marker,
    write_failure,
    write_marker,
)
from ascend_assets.store.registry import open_registry
from ascend_assets.store.tables import read_table, stamp_of
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.kernel.links import JobPages, relink
from ascend_assets.workflows.making.links import run_links
from ascend_assets.workflows.making.stored_digests import Engine, Reading, read_through_store
from ascend_assets.workflows.making.storing import save_table

_OUTPUTS = {output.name: output for output in RUN_OUTPUTS}


def code_versions() -> dict[str, int]:
    outputs: list[Output | Documents] = [*RUN_OUTPUTS, RUN_DOCUMENTS]
    return {"digest": DIGEST_VERSION} | {output.name: output.version for output in outputs}


def noted_options(options: Options) -> dict[str, Any]:
    """The options as a marker holds them."""
    names = {name: vars(options.filter)[name] for name in ("include_kernels", "exclude_kernels")}
    return {"top_n": options.top_n, "lang": options.lang, "chip": options.chip, **names}


@contextmanager
def making(home: Home, key: str, engine: Engine) -> Iterator["RunMaker"]:
    """Waits until no other process is making this run."""
    with open_registry(home.store) as registry:
        entry, _ = registry.load_run(key)  # Only a key that we gave may become part of a path.
    with locked(home.store.run_lock_file(key)):
        home.store.sweep_run(key)
        try:
            maker = RunMaker(home, key, engine)
            with noting_a_kill(maker.folder, maker.fingerprint):
                yield maker
        finally:
            home.store.sweep_run(key)
    relink(home, entry.job)


class RunMaker:
    """Holds the merged digest and the tables made so far, so that each is computed once."""

    def __init__(self, home: Home, key: str, engine: Engine) -> None:
        with open_registry(home.store) as registry:
            entry, self.run = registry.load_run(key)
            members = registry.captures(entry.root, run=key)
        self._overwritten = {member.name_in_run for member in members if member.overwritten}
        self.home, self.engine = home, engine
        self.folder = home.store.run_folder(key)
        self.fingerprint = entry.fingerprint
        self._options = home.settings.options
        self._marker = read_marker(self.folder)
        self._recipe = (entry.fingerprint, code_versions(), noted_options(self._options))
        self._stamp = hashlib.blake2b(to_json(self._recipe), digest_size=12).hexdigest()
        self._known: dict[str, Any] = {
            "options": self._options,
            "title": key,
        }

    @cached_property
    def reading(self) -> Reading:
        wanted = self._options.filter
        earlier = Filter(**self._marker.filter) if self._marker else wanted
        store, overwritten = self.home.store, self._overwritten
        return read_through_store(store, self.run, overwritten, wanted, earlier, self.engine)

    def __getitem__(self, name: str) -> Any:
        """An input by its name. A stored table serves only if it was made from the same things."""
        if name in self._known:
            return self._known[name]
        if name == "digest":
            value: Any = merge(self.run, self.reading.digests, self.reading.filter)
        elif name == "links":
            pages = JobPages(self.home.store, self.run.job)
            value = run_links(self.run.job) | pages.links_from_run(self["operators"]["OP Type"])
        elif stamp_of(self.folder, name) == self._stamp:
            value = read_table(self.folder, _OUTPUTS[name].table)
        else:
            value = _OUTPUTS[name].compute(self._inputs(_OUTPUTS[name]))
        return self._known.setdefault(name, value)

    def make(self, output: Output | Documents) -> pd.DataFrame:
        """Compute, validate and store one output. The documents come last, and complete the run."""
        try:
            if isinstance(output, Documents):
                frame = self._make_documents(output)
            else:
                frame = output.compute(self._inputs(output))
                self._begin_refresh()
                save_table(self.folder, output.table, frame, stamp=self._stamp)
        except Exception as error:  # Whatever it was, `status` is to show it. It is raised again.
            write_failure(self.folder, Failure(self.fingerprint, message_of(error)))
            raise
        self._known[output.name] = frame
        return frame

    def facts(self, output: Output | Documents) -> dict[str, str | int]:
        """What else there is to say about an output that was just made."""
        if output.name != "captures":
            return {}
        counts = {"captures": len(self.run.captures), "captures read now": self.reading.read}
        return {"job": self.run.job, **counts}

    def _inputs(self, output: Output | Documents) -> dict[str, Any]:
        return {name: self[name] for name in output.inputs}

    def _make_documents(self, output: Documents) -> pd.DataFrame:
        listing, files = output.compute(self._inputs(output))
        earlier = set()
        if stamp_of(self.folder, output.name) is not None:
            earlier = set(read_table(self.folder, output.table)["file"])
        self._begin_refresh()
        save_table(self.folder, output.table, listing, stamp=self._stamp, documents=files)
        for stale in earlier - files.keys():
            (self.folder / stale).unlink(missing_ok=True)
        if all(stamp_of(self.folder, name) == self._stamp for name in _OUTPUTS):
            write_marker(self.folder, self._final_marker())
        return listing

    def _begin_refresh(self) -> None:
        """Before the first file changes, tell readers across runs to leave this one out."""
        marker = self._marker
        if marker is None or not marker.complete:
            return
        if marker.unread or (marker.fingerprint, marker.versions, marker.options) != self._recipe:
            self._marker = replace(marker, complete=False)
            write_marker(self.folder, self._marker)

    def _final_marker(self) -> Marker:
        health, used = self["health"], self.reading.filter
        errors = health.loc[health["severity"] == "error", "message"]
        paths = [capture.archive or capture.path for capture in self.run.captures]
        return Marker(
            self.run.job,
            os.path.commonpath(paths),
            *self._recipe,
            made_at=time.time(),
            usable=bool(self["overview"].at[0, "trust"] != "unusable"),
            error=next(iter(errors), None),
            unread=self.reading.unread,
            filter={
                "include_kernels": used.include_kernels,
                "exclude_kernels": used.exclude_kernels,
            },
        )


def message_of(error: Exception) -> Message:
    if isinstance(error, AscendAssetsError):
        return error.message
    return Message("operation.unexpected", {"cause": repr(error)[:300]})
