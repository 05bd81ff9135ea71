"""Read the members of a zip or tar archive in order, under names that cannot lead outside it."""

import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal, Self

from ascend_assets.model.errors import InputError
from ascend_assets.model.limits import check_limit, limit
from ascend_assets.readers.captures.names import readable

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
                path = readable(path.encode("cp437").decode(errors="surrogateescape"))
            path = path.replace("\\", "/")
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            yield Member(
                path,
                "link" if is_link else "folder" if path.endswith("/") else "file",
                info.file_size,
                partial(opened.open, info),
            )


class _BoundedHeader(tarfile.TarInfo):
    """`tarfile` reads an extended header into memory, whatever size it claims."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.type in b"KLXgx" and header.size > limit("line_bytes"):
            raise tarfile.ReadError("oversized header")
        return header


def _tar_members(file: IO[bytes], name: str) -> Iterator[Member]:
    try:
        opened = tarfile.open(fileobj=file, tarinfo=_BoundedHeader, encoding="utf-8")  # noqa: SIM115
    except tarfile.ReadError:
        raise InputError("discovery.not_an_archive", file=name) from None
    with opened:
        files: dict[str, tarfile.TarInfo] = {}
        for info in opened:
            # tar stores a file's second name as a hard link to the member that has its content.
            content = files.get(info.linkname, info) if info.islnk() else info
            if content.isfile():
                files[info.name] = content
            yield Member(
                readable(info.name),
                "file" if content.isfile() else "folder" if content.isdir() else "link",
                content.size,
                partial(opened.extractfile, content),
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
