"""Listing the roots that lie in object storage."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.discovery.archives import moved, needed_for_discovery
from ascend_assets.core.bucket_paths import is_placeholder, placeholder_path, split_placeholder
from ascend_assets.core.messages import Problem
from ascend_assets.formats.archive import Need, Parts
from ascend_assets.formats.placeholders import update_placeholders
from ascend_assets.history.labels import LABEL_FILE
from ascend_assets.kernel_tools.evidence.discovery import needed_in_bucket
from ascend_assets.store.evidence_registry import (
    kernel_entries,
    load_searched_files,
    save_kernel_entries,
    save_searched_files,
)
from ascend_assets.store.home import Home
from ascend_assets.store.registry import Registry


def list_bucket(root: Path) -> list[Problem]:
    """Renew the placeholders of its captures and its kernel evidence."""
    return update_placeholders(root, _needed)


def list_new_buckets(home: Home, paths: Iterable[Path]) -> None:
    """Raises `BucketError` for a mistyped bucket or wrong credentials, before it is watched."""
    watched = home.root_paths()
    for path in filter(is_placeholder, map(home.locate, paths)):
        if not any(map(path.is_relative_to, watched)):
            list_bucket(path)


def follow_moved_home(home: Home, registry: Registry) -> None:
    """Placeholders lie in the home, so their paths differ in a restored home and in a dry run.

    The registries get the new paths. Otherwise every object would be downloaded again.
    """
    here = home.store.path.parent

    def relocated(path: str | Path) -> str:
        return str(
            placeholder_path(here, split_placeholder(path)[1]) if is_placeholder(path) else path
        )

    def followed(capture: Capture) -> Capture:
        if not is_placeholder(capture.path):
            return capture
        archive = Path(relocated(capture.archive)) if capture.archive else None
        return replace(moved(capture, split_placeholder(capture.path)[0], here), archive=archive)

    roots = [root for root in registry.roots() if relocated(root.path) != str(root.path)]
    if not roots:
        return
    for root in roots:
        registry.put_root(replace(root, path=Path(relocated(root.path))))
        for entry in registry.captures(root.name):
            registry.update_capture(entry, followed(registry.load_capture(entry)))
        for known in (each for each in registry.runs() if each.root == root.name):
            run = registry.load_run(known.key)[1]
            registry.put_run(known, replace(run, captures=tuple(map(followed, run.captures))))
    save_kernel_entries(
        home.store,
        (
            replace(entry, path=relocated(entry.path), root_path=relocated(entry.root_path))
            for entry in kernel_entries(home.store)
        ),
    )
    contents = load_searched_files(home.store).contents
    save_searched_files(home.store, {relocated(path): found for path, found in contents.items()})
    registry.commit()


def _needed(parts: Parts) -> Need:
    need: Need = "content" if parts[-1] == LABEL_FILE else needed_for_discovery(parts)
    return needed_in_bucket(parts) if need == "nothing" else need
