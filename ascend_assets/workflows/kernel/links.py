"""The links between a job's runs and its kernel evidence, whichever arrives first.

A page gets the links that it can have when it is made. Then `relink` makes the pages again that
were there before it and now lack one.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ascend_assets.catalog.kernel import KERNEL_DOCUMENTS, KERNEL_OUTPUTS
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.catalog.run import RUN_DOCUMENTS, RUN_OUTPUTS
from ascend_assets.data import Language, text, thresholds
from ascend_assets.model.errors import AscendAssetsError
from ascend_assets.model.kernel.evidence import EVIDENCE_KINDS
from ascend_assets.model.kernel.names import name_key
from ascend_assets.model.tables.kernel import KERNEL_EVIDENCE
from ascend_assets.model.tables.operators import OPERATORS
from ascend_assets.report.anchors import operator_anchor
from ascend_assets.report.history.links import report_file
from ascend_assets.report.kernel.page import KERNEL_REPORT_FILE
from ascend_assets.store.folders import Store
from ascend_assets.store.kernels import KernelEntry, kernel_entries
from ascend_assets.store.locks import locked
from ascend_assets.store.marker import read_marker
from ascend_assets.store.registry import open_registry
from ascend_assets.store.tables import read_table, stamp_of
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.making.links import job_page, run_links
from ascend_assets.workflows.making.storing import save_table

_UP = "../../"
# Whoever holds a page's lock for longer is making it, and will relink afterwards.
_WAIT_SECONDS = 2


def kernel_page(key: str) -> str:
    """Where the page of a piece of evidence lies, relative to the fleet page."""
    return f"kernels/{key}/{KERNEL_REPORT_FILE}"


@dataclass(frozen=True)
class JobPages:
    """The newest finished runs and kernel evidence of one job."""

    store: Store
    job: str

    @cached_property
    def kernels(self) -> dict[KernelEntry, str | None]:
        """Each piece with its kernel's name: the most telling kind first, then the newest."""
        found: dict[KernelEntry, str | None] = {}
        for entry in (entry for entry in kernel_entries(self.store) if entry.job == self.job):
            folder = self.store.kernel_folder(entry.key)
            if len(found) < _most("pieces") and _is_usable(folder):
                with contextlib.suppress(AscendAssetsError):
                    names = read_table(folder, KERNEL_EVIDENCE)["kernel"].dropna()
                    found[entry] = next(iter(names), None)
        return dict(sorted(found.items(), key=lambda item: EVIDENCE_KINDS.index(item[0].kind)))

    @cached_property
    def runs(self) -> dict[str, list[str]]:
        """Each run's operator types, newest first."""
        with open_registry(self.store) as registry:
            keys = [run.key for run in registry.runs() if run.job == self.job]
        found: dict[str, list[str]] = {}
        for key in keys:
            if len(found) < _most("runs") and _is_usable(folder := self.store.run_folder(key)):
                with contextlib.suppress(AscendAssetsError):
                    found[key] = read_table(folder, OPERATORS)["OP Type"].tolist()
        return found

    def links_from_run(self, op_types: Iterable[str]) -> dict[str, str]:
        pages: dict[str, str] = {}
        for entry, kernel in self.kernels.items():
            pages = dict.fromkeys(_name_keys(entry, kernel), _UP + kernel_page(entry.key)) | pages
        matching = (op_type for op_type in op_types if pages and name_key(op_type) in pages)
        return {f"kernel:{op_type}": pages[name_key(op_type)] for op_type in matching}

    def links_from_kernel(self, entry: KernelEntry, kernel: str | None) -> dict[str, str]:
        """To its operator in the newest run that has it, and to its evidence of other kinds."""
        keys = _name_keys(entry, kernel)
        links = {"job": _UP + job_page(self.job)} if self.runs else {}
        for run, op_types in self.runs.items():
            for op_type in (op_type for op_type in op_types if name_key(op_type) in keys):
                url = f"{_UP}{report_file(run)}#{operator_anchor(op_type)}"
                links.setdefault(f"operator:{op_type}", url)
        for other, its_kernel in self.kernels.items():
            named = kernel or its_kernel
            if (
                other.kind != entry.kind
                and named
                and name_key(named) in keys & _name_keys(other, its_kernel)
            ):
                links.setdefault(f"kind:{other.kind}", _UP + kernel_page(other.key))
        return links


def job_links(store: Store, job: str, lang: Language) -> list[tuple[str, str]]:
    """For the job's page: the words and the URL of each piece of its evidence."""
    links = []
    for entry, kernel in JobPages(store, job).kernels.items():
        kind = text(f"kernel.label.kind.{entry.kind}", lang)
        words = text("kernel.check.fact", lang, name=kind, value=kernel or entry.name)
        links.append((words, f"../{kernel_page(entry.key)}"))
    return links


def relink(home: Home, job: str) -> None:
    """Call it with no run's lock held."""
    if not any(entry.job == job for entry in kernel_entries(home.store)):
        return
    store = home.store
    with locked(store.lock_file("links")):
        pages = JobPages(store, job)
        for entry, kernel in pages.kernels.items():
            page = _Page(store.kernel_folder(entry.key), KERNEL_DOCUMENTS, KERNEL_OUTPUTS)
            page.add_links(home, entry.name, pages.links_from_kernel(entry, kernel))
        for key, op_types in pages.runs.items():
            if links := pages.links_from_run(op_types):
                page = _Page(store.run_folder(key), RUN_DOCUMENTS, RUN_OUTPUTS)
                page.add_links(home, key, run_links(job) | links)


@dataclass(frozen=True)
class _Page:
    folder: Path
    documents: Documents
    outputs: tuple[Output, ...]

    def add_links(self, home: Home, title: str, links: Mapping[str, str]) -> None:
        """Make the page again from its stored tables, unless it has these links."""
        # A link is not worth failing the run that brought it: the next one will try again.
        with (
            contextlib.suppress(AscendAssetsError, OSError),
            locked(home.store.run_lock_file(self.folder.name), _WAIT_SECONDS) as held,
        ):
            page = (self.folder / f"{self.documents.name}.html").read_bytes()
            if not held or all(f'href="{url}"'.encode() in page for url in links.values()):
                return
            if self._is_current(home):
                known = {one.name: read_table(self.folder, one.table) for one in self.outputs}
                given = {"title": title, "links": links, "options": home.settings.options}
                listing, files = self.documents.compute({**known, **given})
                stamp = stamp_of(self.folder, self.documents.name) or ""
                save_table(self.folder, self.documents.table, listing, stamp=stamp, documents=files)

    def _is_current(self, home: Home) -> bool:
        """An outdated result gets its links when it is made again."""
        marker = read_marker(self.folder)
        return (
            marker is not None
            and marker.complete
            and marker.options["lang"] == home.settings.lang
            and all(marker.versions.get(one.name) == one.version for one in self.outputs)
        )


def _name_keys(entry: KernelEntry, kernel: str | None) -> set[str]:
    """Dumps and clean reports name no kernel; then the folders that they lie in may."""
    return set(map(name_key, [kernel] if kernel else entry.name.split("/")))


def _is_usable(folder: Path) -> bool:
    marker = read_marker(folder)
    return marker is not None and marker.complete and marker.usable


def _most(what: str) -> int:
    return int(thresholds("kernel")["links"][what])
