"""Access to files. Writes are atomic: a reader sees the old file or the new, if the writer dies."""

import contextlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from ascend_assets.model.errors import WriteError, cannot_write

PARTIAL_SUFFIX = ".partial"


def can_open(file: str | Path) -> bool:
    return os.access(file, os.R_OK)


def default_output(path: Path) -> Path:
    """`output` in the input folder, or beside the input file. Inputs are often read-only."""
    folder = path if os.path.isdir(path) else path.parent  # noqa: PTH112
    output = folder / "output"
    if os.path.lexists(path) and not (os.access(output, os.W_OK) or os.access(folder, os.W_OK)):
        raise WriteError("error.read_only_input", folder=str(folder))
    return output


def write_file(path: Path, content: bytes) -> None:
    write_files(path.parent, {path.name: content})


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write every file or, when the disk refuses one, none of them."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    staged: dict[Path, Path] = {}
    target = folder
    try:
        for name, content in contents.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir():
                raise IsADirectoryError("a folder has that name")
            staged[target] = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
            with staged[target].open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for target, partial in staged.items():
            partial.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            for partial in staged.values():
                partial.unlink(missing_ok=True)
            for created in missing:
                created.rmdir()
        if isinstance(error, OSError):
            raise cannot_write(target, error) from error
        raise
