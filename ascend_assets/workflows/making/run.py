"""Making a profiling run, from its captures or from their stored digests."""

import os
import time
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from ascend_assets.analysis.merge import merge
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.catalog.run import RUN_CATALOG
from ascend_assets.model.options import Filter
from ascend_assets.model.tables.trust import error_messages, is_usable
from ascend_assets.store.marker import Marker
from ascend_assets.store.registry import open_registry
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.links import JobPages, run_links
from ascend_assets.workflows.making.maker import Maker, making
from ascend_assets.workflows.making.recipes import noted_filter, run_recipe
from ascend_assets.workflows.making.stored_digests import Engine, RunDigests, read_through_store


def making_run(home: Home, key: str, engine: Engine) -> AbstractContextManager["RunMaker"]:
    with open_registry(home.store) as registry:
        entry, _ = registry.load_run(key)  # Only a key that we gave may become part of a path.
    return making(home, key, entry.job, lambda: RunMaker(home, key, engine))


class RunMaker(Maker):
    def __init__(self, home: Home, key: str, engine: Engine) -> None:
        with open_registry(home.store) as registry:
            entry, self.run = registry.load_run(key)
            members = registry.captures(entry.root, run=key)
        self._overwritten = {member.name_in_run for member in members if member.overwritten}
        self._store, self._engine = home.store, engine
        folder, options = home.store.run_folder(key), home.settings.options
        super().__init__(
            RUN_CATALOG, folder, entry.fingerprint, run_recipe(options), options=options, title=key
        )

    @cached_property
    def digested(self) -> RunDigests:
        wanted = self["options"].filter
        earlier = Filter(**self.marker.filter) if self.marker else wanted
        return read_through_store(
            self._store, self.run, self._overwritten, wanted, earlier, self._engine
        )

    def facts(self, output: Output | Documents) -> dict[str, str | int]:
        if output.name != "captures":
            return {}
        counts = {"captures": len(self.run.captures), "captures read now": self.digested.read}
        return {"job": self.run.job, **counts}

    def _input(self, name: str) -> Any:
        if name == "links":
            pages = JobPages(self._store, self.run.job)
            return run_links(self.run.job) | pages.links_from_run(self["operators"]["OP Type"])
        return merge(self.run, self.digested.digests, self.digested.filter)

    def _final_marker(self) -> Marker:
        return Marker(
            self.run.job,
            os.path.commonpath([capture.archive or capture.path for capture in self.run.captures]),
            self.fingerprint,
            *self.recipe,
            made_at=time.time(),
            usable=is_usable(self["overview"]),
            error=next(iter(error_messages(self["health"])), None),
            unread=self.digested.unread,
            filter=noted_filter(self.digested.filter),
        )
