"""Checksums of stored files, which show that one has been deleted or altered since."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

Checksums = dict[str, str]
"""By file name: its SHA-256, a space, and the change time that the file had then."""

_HASHES_KEPT = 2**17


def checksums(folder: Path, names: Iterable[str] | None = None) -> Checksums:
    """Of the files with these names, or of all that are not hidden."""
    files = folder.glob("[!.]*") if names is None else (folder / name for name in names)
    return {
        file.name: f"{cached_hash(file)} {file.stat().st_ctime_ns}"
        for file in sorted(files, key=str)
        if file.is_file()
    }


def damaged_files(folder: Path, expected: Mapping[str, str]) -> list[str]:
    """Only a file whose change time has moved is read, so a check of every run stays quick."""
    damaged = []
    for name, checksum in expected.items():
        digest, _, changed_ns = checksum.partition(" ")
        file = f"{folder}/{name}"  # Joining paths would take longer than the system call.
        try:
            now_ns = str(os.stat(file).st_ctime_ns)  # noqa: PTH116
        except OSError:
            damaged.append(name)
            continue
        if now_ns != changed_ns and cached_hash(file) != digest:
            damaged.append(name)
    return damaged


def file_hash(file: Path) -> str | None:
    try:
        return _hash(file)
    except OSError:
        return None


def cached_hash(file: str | Path) -> str | None:
    """A file is read again only once it has changed.

    A run asks for the hash of each rows file several times. And in a home that was copied, every
    change time has moved, so the sensor asks for all of them at each tick.
    """
    try:
        status = os.stat(file)  # noqa: PTH116
        return _hash_of_version(str(file), status.st_ctime_ns, status.st_ino, status.st_size)
    except OSError:
        return None


@lru_cache(_HASHES_KEPT)
def _hash_of_version(file: str, *_version: int) -> str:
    return _hash(Path(file))


def _hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
