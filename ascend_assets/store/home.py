"""A home: the settings, the store and the roots that one installation watches."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import loky
import platformdirs

from ascend_assets.captures.grouping.job_layout import Layout
from ascend_assets.core.bucket_paths import is_url
from ascend_assets.core.errors import InputError, UsageError, cannot_write
from ascend_assets.core.files import write_file
from ascend_assets.formats.placeholders import placeholder_of
from ascend_assets.profiling.shapes.chip_peak import check_chip
from ascend_assets.store import config
from ascend_assets.store.folders import Store
from ascend_assets.store.locks import locked
from ascend_assets.store.network import require_single_host
from ascend_assets.store.settings import ENV_PREFIX, Root, Settings

HOME_VARIABLE = f"{ENV_PREFIX}HOME"
_PRIVATE = 0o700
_SETTINGS_FILES = (config.CONFIG_FILE, config.ROOTS_FILE)


@dataclass(frozen=True, eq=False)
class Home:
    path: Path
    settings: Settings
    store: Store

    @property
    def concurrent_runs(self) -> int:
        return self.settings.concurrent_runs or min(max(int(loky.cpu_count()) // 2, 2), 4)

    def roots(self) -> list[Root]:
        """Those of the settings, then the remembered ones, each once and by its real path."""
        remembered = (Root(path=path) for path in config.remembered_roots(self.path))
        found: dict[Path, Root] = {}
        for root in (*self.settings.roots, *remembered):
            path = self.locate(
                root.path if is_url(root.path) else self.path / root.path.expanduser()
            )
            found.setdefault(path, root.model_copy(update={"path": path}))
        return list(found.values())

    def root_paths(self) -> set[Path]:
        return {root.path for root in self.roots()}

    def locate(self, path: Path) -> Path:
        """The real path or, for an `s3://` URL, the place of its placeholders beside the store."""
        return placeholder_of(path, self.store.path.parent) if is_url(path) else real_path(path)

    @property
    def stores(self) -> list[Path]:
        """The folders that no scan may enter. There are two during a dry run."""
        return list(dict.fromkeys((self.path / "store", self.store.path)))

    def require_watchable(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if not path.exists():
                raise InputError("error.no_such_path", path=str(path))
            if any(map(path.is_relative_to, self.stores)):
                raise UsageError("settings.root_in_store", path=str(path))

    def with_roots(self, roots: Iterable[Root]) -> "Home":
        """As if these were watched too. Nothing is written."""
        listed = {"roots": (*self.settings.roots, *roots)}
        return replace(self, settings=self.settings.model_copy(update=listed))

    def remember(self, paths: Iterable[Path]) -> None:
        """Watch `paths` from now on. One that lies in a watched root is watched already."""
        with locked(self.store.lock_file("roots")):
            watched = self.root_paths()
            added: list[Path] = []
            for path in sorted(map(self.locate, paths)):
                if any(map(path.is_relative_to, (*watched, *added))):
                    continue
                self.require_watchable([path])
                added.append(path)
            if added:
                known = config.remembered_roots(self.path)
                config.write_remembered_roots(self.path, [*known, *added])


def home_path(given: str | PathLike[str] | None = None) -> Path:
    chosen = given or os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("ascend-assets")
    return real_path(Path(chosen))


def open_home(path: str | PathLike[str] | None = None, *, create: bool = True) -> Home:
    """The home at `path`, else at $ASCEND_ASSETS_HOME, else in the user's data folder."""
    folder = home_path(path)
    if not (create or (folder / "store").is_dir() or (folder / config.CONFIG_FILE).is_file()):
        raise InputError("settings.no_home", path=str(folder))
    settings = config.load_settings(folder / config.CONFIG_FILE)
    _check(settings)
    if not (folder / "store").exists():
        _create_private(folder)
    require_single_host(folder, runs_dagster=create)
    store = _open_store(folder / "store")
    if create:
        config.write_default_config(folder)
    return Home(folder, settings, store)


@contextlib.contextmanager
def trial_home(path: str | PathLike[str] | None = None) -> Iterator[Home]:
    """The home with a throwaway copy of its store, for a dry run. The home need not exist.

    The copy links to the stored files. They are safe, because we replace files and never edit one.
    """
    folder = home_path(path)
    settings, real = config.load_settings(folder / config.CONFIG_FILE), Store(folder / "store")
    _check(settings)
    with tempfile.TemporaryDirectory(prefix="ascend-assets-") as temporary:
        copy = Store(real_path(Path(temporary)) / "store")
        copy.path.mkdir()
        for parent, folders, files in os.walk(real.path):
            if parent == str(real.path):
                folders[:] = set(folders) - {"locks", real.scratch.name}
                files = [name for name in files if not name.startswith(real.registry_file.name)]
            (target := copy.path / Path(parent).relative_to(real.path)).mkdir(exist_ok=True)
            for name in files:
                (target / name).symlink_to(Path(parent, name))
        # SQLite does edit its file. A copy that fails is rebuilt from the stored runs.
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(
                sqlite3.connect(f"{real.registry_file.as_uri()}?mode=ro", uri=True)
            ) as source,
        ):
            write_file(copy.registry_file, source.serialize())
        yield Home(folder, settings, _open_store(copy.path))


def _open_store(path: Path) -> Store:
    store = Store.open(path)
    if store.needs_upgrade and os.access(store.path, os.W_OK):
        from ascend_assets.store.migrations import upgrade

        upgrade(store)
    return store


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path.expanduser()))


def _create_private(folder: Path) -> None:
    """Only the owner may enter a new home. In a folder with other files, only our parts are so."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_shared = {file.name for file in folder.iterdir()} - {*_SETTINGS_FILES, "lost+found"}
        if not is_shared:
            with contextlib.suppress(OSError):  # It may be another account's, or have no modes.
                folder.chmod(_PRIVATE)
        if folder.stat().st_mode & 0o077:
            for name in ("store", "dagster", "logs"):
                (folder / name).mkdir(_PRIVATE, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from None


def _check(settings: Settings) -> None:
    """What only the code that uses a setting can judge."""
    for chip in (settings.chip, *(rule.chip for rule in settings.jobs)):
        check_chip(replace(settings.options, chip=chip).chip_model)
    names = [root.name for root in settings.roots if root.name]
    for root in settings.roots:
        if root.layout:
            Layout.parse(root.layout)
        if root.name and names.count(root.name) > 1:
            raise UsageError("settings.root_name_twice", name=root.name)
