"""Making one result into its folder, an output at a time, as Dagster asks for them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from ascend_assets.catalog.output import Catalog, Documents, Known, Output
from ascend_assets.files import can_open
from ascend_assets.model.errors import message_of
from ascend_assets.model.names import short_hash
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
from ascend_assets.store.tables import read_table, stamp_of
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.links import relink
from ascend_assets.workflows.making.recipes import Recipe
from ascend_assets.workflows.making.storing import save_table


class Maker(Known, ABC):
    """Holds what was read and the tables made so far, so that each is computed once."""

    def __init__(
        self, catalog: Catalog, folder: Path, fingerprint: str, recipe: Recipe, **given: object
    ) -> None:
        super().__init__(catalog.outputs, **given)
        self.folder, self.fingerprint, self.recipe = folder, fingerprint, recipe
        self.marker = read_marker(folder)
        # A file that opens again changes the input, though not its fingerprint.
        self._reopened = list(filter(can_open, self.marker.unread)) if self.marker else []
        self._stamp = short_hash(to_json([fingerprint, *recipe, *self._reopened]))

    @abstractmethod
    def facts(self, output: Output | Documents) -> dict[str, str | int]:
        """What else there is to say about an output that was just made."""

    @abstractmethod
    def _input(self, name: str) -> Any:
        """One that is no table: what was read, or the links."""

    @abstractmethod
    def _final_marker(self) -> Marker: ...

    def __missing__(self, name: str) -> Any:
        """A stored table serves only if it was made from the same things."""
        if name not in self.outputs:
            return self.setdefault(name, self._input(name))
        if stamp_of(self.folder, name) == self._stamp:
            return self.setdefault(name, read_table(self.folder, self.outputs[name].table))
        return self.setdefault(name, self._table(self.outputs[name]))

    def make(self, output: Output | Documents) -> pd.DataFrame:
        """Compute, validate and store one output. The documents come last, and complete it all."""
        try:
            if isinstance(output, Documents):
                frame = self._make_documents(output)
            else:
                frame = self._table(output)
                self._begin_refresh()
                save_table(self.folder, output.table, frame, stamp=self._stamp)
        except Exception as error:  # Whatever it was, `status` is to show it. It is raised again.
            write_failure(self.folder, Failure(self.fingerprint, message_of(error)))
            raise
        self[output.name] = frame
        return frame

    def _table(self, output: Output) -> pd.DataFrame:
        return output.compute(self)

    def _make_documents(self, output: Documents) -> pd.DataFrame:
        listing, files = output.compute(self)
        earlier = set()
        if stamp_of(self.folder, output.name) is not None:
            earlier = set(read_table(self.folder, output.table)["file"])
        self._begin_refresh()
        save_table(self.folder, output.table, listing, stamp=self._stamp, documents=files)
        for stale in earlier - files.keys():
            (self.folder / stale).unlink(missing_ok=True)
        if all(stamp_of(self.folder, name) == self._stamp for name in self.outputs):
            write_marker(self.folder, self._final_marker())
        return listing

    def _begin_refresh(self) -> None:
        """Before the first file changes, tell readers across results to leave this one out."""
        marker = self.marker
        if marker is None or not marker.complete:
            return
        made_from = (marker.fingerprint, marker.versions, marker.options)
        if self._reopened or made_from != (self.fingerprint, *self.recipe):
            self.marker = replace(marker, complete=False)
            write_marker(self.folder, self.marker)


M = TypeVar("M", bound=Maker)


@contextmanager
def making(home: Home, key: str, job: str, new_maker: Callable[[], M]) -> Iterator[M]:
    """Waits until no other process is making this result."""
    with locked(home.store.run_lock_file(key)):
        home.store.sweep_result(key)
        try:
            maker = new_maker()
            with noting_a_kill(maker.folder, maker.fingerprint):
                yield maker
        finally:
            home.store.sweep_result(key)
    relink(home, job)
