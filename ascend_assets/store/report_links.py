"""The links between a job's runs and its kernel evidence, whichever arrives first.

A page gets the links that it can have when it is made. `reports_lacking_links` names the earlier
pages that now lack one, so that they can be materialized again. A run's report also says when the
run regressed and which findings are muted, and is made again for those in the same way.
"""

import contextlib
import json
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ascend_assets.core.errors import AscendAssetsError
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import short_hash
from ascend_assets.kernel_tools.evidence.evidence import EVIDENCE_KINDS
from ascend_assets.kernel_tools.evidence.kernel_names import name_key
from ascend_assets.kernel_tools.evidence.tables import KERNEL_EVIDENCE
from ascend_assets.kernel_tools.findings.tables import KERNEL_FINDINGS, WRONG_RESULTS
from ascend_assets.profiling.operators.tables import OPERATORS
from ascend_assets.render.data_table import Row
from ascend_assets.report.anchors import operator_anchor
from ascend_assets.report.page_paths import (
    FLEET_FILE,
    FROM_RESULT,
    MUTED,
    SLOW_SINCE,
    diff_file,
    job_file,
    kernel_file,
    report_file,
)
from ascend_assets.store.evidence_registry import KernelEntry, kernel_entries
from ascend_assets.store.folders import Store
from ascend_assets.store.history_files import ReportNotes, read_report_notes
from ascend_assets.store.manifest import read_manifest
from ascend_assets.store.mutes import Mute, read_mutes
from ascend_assets.store.registry import open_registry
from ascend_assets.store.tables import read_table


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
            if len(found) < _link_limit("pieces") and _is_usable(folder):
                with contextlib.suppress(AscendAssetsError):
                    names = read_table(folder, KERNEL_EVIDENCE)["kernel"].dropna()
                    found[entry] = next(iter(names), None)
        return dict(sorted(found.items(), key=lambda item: EVIDENCE_KINDS.index(item[0].kind)))

    def wrong_result(self, entry: KernelEntry) -> str | None:
        """What the piece's first finding about correctness says, if it has one."""
        with contextlib.suppress(AscendAssetsError):
            findings = read_table(self.store.kernel_folder(entry.key), KERNEL_FINDINGS)
            wrong = findings.loc[findings["kind"].isin(WRONG_RESULTS), "observation"]
            return next(iter(wrong), None)
        return None

    def is_outdated(self, entry: KernelEntry) -> bool:
        """Whether its files were deleted, or the same kernel was checked again in the same way."""
        kernel = self.kernels[entry]
        return entry.gone or any(
            other.kind == entry.kind
            and other.modified > entry.modified
            and kernel is not None
            and name_key(kernel) in _name_keys(other, its_kernel)
            for other, its_kernel in self.kernels.items()
        )

    @cached_property
    def runs(self) -> dict[str, list[str]]:
        """Each run's operator types, newest first."""
        with open_registry(self.store) as registry:
            keys = [run.key for run in registry.runs() if run.job == self.job]
        found: dict[str, list[str]] = {}
        for key in keys:
            if len(found) < _link_limit("runs") and _is_usable(
                folder := self.store.run_folder(key)
            ):
                with contextlib.suppress(AscendAssetsError):
                    found[key] = read_table(folder, OPERATORS)["OP Type"].tolist()
        return found

    def links_from_run(self, op_types: Iterable[str]) -> dict[str, str]:
        pages: dict[str, str] = {}
        for entry, kernel in self.kernels.items():
            for name in _name_keys(entry, kernel):
                pages.setdefault(name, FROM_RESULT + kernel_file(entry.key))
        matching = (op_type for op_type in op_types if pages and name_key(op_type) in pages)
        links = {f"kernel:{op_type}": pages[name_key(op_type)] for op_type in matching}
        return run_links(self.job) | links

    def links_from_kernel(self, entry: KernelEntry, kernel: str | None) -> dict[str, str]:
        """To its operator in the newest run that has it, and to its evidence of other kinds."""
        keys = _name_keys(entry, kernel)
        links = run_links(self.job) if self.runs else {"fleet": FROM_RESULT + FLEET_FILE}
        for run, op_types in self.runs.items():
            for op_type in (op_type for op_type in op_types if name_key(op_type) in keys):
                url = f"{FROM_RESULT}{report_file(run)}#{operator_anchor(op_type)}"
                links.setdefault(f"operator:{op_type}", url)
        for other, its_kernel in self.kernels.items():
            named = kernel or its_kernel
            if (
                other.kind != entry.kind
                and named
                and name_key(named) in keys & _name_keys(other, its_kernel)
            ):
                url = FROM_RESULT + kernel_file(other.key)
                if f"kind:{other.kind}" not in links and self.wrong_result(other):
                    # Its own URL, so that a page is made again when the verdict changes.
                    links[f"wrong:{other.kind}"] = url = f"{url}#findings"
                links.setdefault(f"kind:{other.kind}", url)
        return links


def run_links(job: str) -> dict[str, str]:
    """Those that every stored run's report has."""
    return {"fleet": FROM_RESULT + FLEET_FILE, "job": FROM_RESULT + job_file(job)}


def history_links(store: Store, job: str, run: str) -> dict[str, str]:
    """The link to the run's diff, and what history and the user's mutes have to say of the run."""
    notes = _history_notes(read_report_notes(store), _finding_mutes(store), job, run)
    return {"diff": FROM_RESULT + diff_file(run), **notes}


def _history_notes(notes: ReportNotes, mutes: Iterable[Mute], job: str, run: str) -> dict[str, str]:
    found = {SLOW_SINCE: notes.slow_since[run]} if run in notes.slow_since else {}
    own = [vars(mute) for mute in mutes if mute.subject == job]
    return found | ({MUTED: json.dumps(own)} if own else {})


def _finding_mutes(store: Store) -> list[Mute]:
    with contextlib.suppress(AscendAssetsError):  # History reports the damaged file.
        return [m for m in read_mutes(store) if m.what == "finding" and m.is_active(time.time())]
    return []


def _reports_with_old_notes(store: Store, jobs: Collection[str]) -> dict[str, str]:
    notes, mutes, old = read_report_notes(store), _finding_mutes(store), {}
    for run in notes.kept_current:
        manifest = read_manifest(store.run_folder(run))
        if manifest and manifest.usable and manifest.job in jobs:
            wanted = _history_notes(notes, mutes, manifest.job, run)
            names = (SLOW_SINCE, MUTED) if run in notes.last_runs else (SLOW_SINCE,)
            if any(wanted.get(name) != manifest.links.get(name) for name in names):
                # With the time, so that undoing a mute and adding it again is new work each time.
                old[run] = short_hash(ascii((wanted, manifest.made_at)))
    return old


def evidence_rows(store: Store, jobs: Iterable[str]) -> list[Row]:
    """For history's pages: each piece's key and verdict, and what it has in `kernel_evidence`."""
    return [
        {
            "key": entry.key,
            "job": entry.job,
            "modified": entry.modified,
            "found": entry.since,
            "wrong": (wrong := pages.wrong_result(entry)),
            "unresolved": bool(wrong) and not pages.is_outdated(entry),
            "evidence": entry.name,
            "kind": entry.kind,
            "kernel": kernel,
        }
        for pages in (JobPages(store, job) for job in jobs)
        for entry, kernel in pages.kernels.items()
    ]


def reports_lacking_links(store: Store, jobs: Collection[str]) -> dict[str, str]:
    """The key of each such result of these jobs, with a hash of the links that it should have.

    A report that links to a forgotten result counts too.
    """
    lacking, forgotten = _reports_with_old_notes(store, jobs), store.forgotten()
    for job in {entry.job for entry in kernel_entries(store)} & {*jobs}:
        pages = JobPages(store, job)
        wanted = {
            store.kernel_folder(entry.key): pages.links_from_kernel(entry, kernel)
            for entry, kernel in pages.kernels.items()
        }
        for key, op_types in pages.runs.items():
            wanted[store.run_folder(key)] = pages.links_from_run(op_types)
        for folder, links in wanted.items():
            manifest = read_manifest(folder)
            if manifest and (
                not links.items() <= manifest.links.items()
                or any(Path(url).parent.name in forgotten for url in manifest.links.values())
            ):
                lacking[folder.name] = short_hash(ascii(links))
    return lacking


def _name_keys(entry: KernelEntry, kernel: str | None) -> set[str]:
    """Dumps and clean reports name no kernel; then the folders that they lie in may."""
    return set(map(name_key, [kernel] if kernel else entry.name.split("/")))


def _is_usable(folder: Path) -> bool:
    manifest = read_manifest(folder)
    return manifest is not None and manifest.complete and manifest.usable


def _link_limit(what: str) -> int:
    return int(thresholds("kernel")["links"][what])
