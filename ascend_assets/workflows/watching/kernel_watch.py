"""Keeping the register in step with the kernel evidence under a watched root."""

import re
import time
from dataclasses import replace
from itertools import takewhile

from ascend_assets.model.kernel.evidence import Evidence, relative_name
from ascend_assets.model.names import short_hash, slug
from ascend_assets.model.settings import Root
from ascend_assets.readers.captures.layout import Layout
from ascend_assets.readers.kernel.discovery import find_evidence
from ascend_assets.store.kernels import KernelEntry, kernel_entries, save_kernel_entries
from ascend_assets.store.marker import read_marker
from ascend_assets.store.registry import Registry
from ascend_assets.workflows.home import Home
from ascend_assets.workflows.watching.patience import Patience

# Folders that a tool made, which name no job.
_TOOL_FOLDER = re.compile(r"OPPROF_.*|printf|npuchk|\d{14}")


def survey_kernels(
    home: Home, registry: Registry, root: Root, root_name: str, patience: Patience
) -> None:
    if not root.path.is_dir():
        return
    earlier = kernel_entries(home.store)
    known = {entry.key: entry for entry in earlier}
    seen = {}
    others = [home.store.path, *(other.path for other in home.roots() if other.path != root.path)]
    for evidence in find_evidence(root.path, skip=others).evidence:
        job = registry.job_name(root_name, _job_folder(evidence, root, root_name))
        entry = _updated(_entry(evidence, root_name, job), known)
        settled = entry.settled or patience.has_settled(entry.since, entry.modified, time.time())
        seen[entry.key] = replace(entry, settled=settled)
    registry.commit()
    for key, entry in known.items():
        if entry.root != root_name:
            seen[key] = entry
        elif key not in seen and read_marker(home.store.kernel_folder(key)):
            seen[key] = replace(entry, gone=True)
    if seen != known:
        save_kernel_entries(home.store, seen.values())


def _entry(evidence: Evidence, root_name: str, job: str) -> KernelEntry:
    place = relative_name(evidence.path, evidence.root)
    identity = short_hash(ascii((root_name, place, evidence.kind)), 4)
    return KernelEntry(
        key=f"{slug(job)}-{evidence.kind}-{identity}",
        root=root_name,
        root_path=str(evidence.root),
        job=job,
        name=evidence.name,
        path=str(evidence.path),
        kind=evidence.kind,
        fingerprint=evidence.fingerprint,
        files=len(evidence.files),
        modified=evidence.modified,
        since=time.time(),
    )


def _updated(entry: KernelEntry, known: dict[str, KernelEntry]) -> KernelEntry:
    earlier = known.get(entry.key)
    if earlier is None:
        return entry
    if earlier.fingerprint == entry.fingerprint:
        return replace(entry, since=earlier.since, settled=earlier.settled)
    # People delete the large dumps to make room. That must not cost them the results.
    thinned = entry.files < earlier.files and entry.modified <= earlier.modified
    if thinned and earlier.settled and entry.kind == "simulator":
        return replace(earlier, gone=True)
    return entry


def _job_folder(evidence: Evidence, root: Root, root_name: str) -> str:
    """As for a capture: by the root's layout, else the first folder, else the root's own name."""
    folder = evidence.path if evidence.path.is_dir() else evidence.path.parent
    parts = relative_name(folder, root.path).split("/") if folder != root.path else []
    folders = tuple(takewhile(lambda part: not _TOOL_FOLDER.fullmatch(part), parts))
    fields = Layout.parse(root.layout).match(folders) if root.layout else None
    if fields is not None:
        return fields.get("job", root_name)
    return folders[0] if folders else root_name
