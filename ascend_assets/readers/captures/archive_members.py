"""Read the members of a zip or tar archive in order, under names that cannot lead outside it."""

import contextlib
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal

from ascend_assets.model.errors import InputError
from ascend_assets.model.limits import check_limit

DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    ValueError,
    NotImplementedError,
)
"""What the standard library raises for an archive that is corrupt or cut off."""

_ZIP_ENCRYPTED, _ZIP_UTF8_NAMES = 0x1, 0x800
_LONGEST_NAME_BYTES = 255


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "link"]
    size: int
    open: Callable[[], IO[bytes] | None]
    """Valid only until the next member is asked for."""

    @property
    def parts(self) -> tuple[str, ...] | None:
        """None if the name is absolute, climbs with `..`, or could not be a file's."""
        parts = tuple(part for part in self.name.split("/") if part not in ("", "."))
        too_long = any(len(part.encode()) > _LONGEST_NAME_BYTES for part in parts)
        if self.name.startswith("/") or ".." in parts or "\0" in self.name or too_long:
            return None
        return parts


def members(archive: Path) -> Iterator[Member]:
    """The format is told from the content. Raises one of `DAMAGE`, or `InputError`."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)
        file.seek(0)
        listed = _zip_members(file, archive.name) if is_zip else _tar_members(file, archive.name)
        for count, member in enumerate(listed, 1):
            check_limit("archive_members", count, archive.name)
            yield member


def _zip_members(file: IO[bytes], name: str) -> Iterator[Member]:
    with zipfile.ZipFile(file) as opened:
        for info in opened.infolist():
            if info.flag_bits & _ZIP_ENCRYPTED:
                raise InputError("discovery.encrypted_archive", file=name)
            path = info.filename
            if not info.flag_bits & _ZIP_UTF8_NAMES:
                path = _decoded(path.encode("cp437"))
            path = path.replace("\\", "/")
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            yield Member(
                path,
                "link" if is_link else "folder" if path.endswith("/") else "file",
                info.file_size,
                partial(opened.open, info),
            )


def _tar_members(file: IO[bytes], name: str) -> Iterator[Member]:
    if not tarfile.is_tarfile(file):
        raise InputError("discovery.not_an_archive", file=name)
    file.seek(0)
    with tarfile.open(fileobj=file, encoding="utf-8", errors="surrogateescape") as opened:
        while info := opened.next():
            opened.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            yield Member(
                _decoded(info.name.encode(errors="surrogateescape")),
                "file" if info.isfile() else "folder" if info.isdir() else "link",
                info.size,
                partial(opened.extractfile, info),
            )
        _check_end(opened)


def _check_end(opened: tarfile.TarFile) -> None:
    """`tarfile` takes a cut or a damaged header for the end, and stops short of gzip's checksum."""
    stream = opened.fileobj
    assert stream is not None
    stream.seek(opened.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("unexpected end of data")
    stream.read(2**20)


def _decoded(name: bytes) -> str:
    """Archives made on Chinese Windows hold GBK names, and do not say so."""
    for encoding in ("utf-8", "gb18030"):
        with contextlib.suppress(UnicodeDecodeError):
            return name.decode(encoding)
    return name.decode("cp437")
