"""Finding and decoding printf dumps, and exporting their tensors."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ascend_assets.core.arguments import PathName
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_results
from ascend_assets.formats.json_file import read_json
from ascend_assets.kernel_tools.evidence.discovery import file_evidence, find_evidence
from ascend_assets.kernel_tools.evidence.evidence import Evidence
from ascend_assets.kernel_tools.evidence.parsed import ParsedEvidence
from ascend_assets.kernel_tools.evidence.read import read_evidence
from ascend_assets.kernel_tools.printf.record_types import Record, Tensor


def read_printf(path: PathName) -> Iterator[ParsedEvidence]:
    """The dumps of one file, or of each folder of dumps under `path`. Their `contents` are `Dump`s.

    Raises `InputError` if there is none. A file that cannot be read is in the reading's `notes`.
    """
    path = Path(path)
    if not path.exists():
        raise InputError("error.no_such_path", path=str(path))
    found = [file_evidence(path, "printf")] if path.is_file() else _dumps_under(path)
    if not found:
        raise InputError("kernel.error.no_dumps", path=str(path))
    return map(read_evidence, found)


def runtime_dump_folders() -> list[Path]:
    """The runtime's output folders that hold dumps, in the runtime's order of preference."""
    variables = filter(None, map(os.environ.get, ("ASCEND_DUMP_PATH", "ASCEND_WORK_PATH")))
    places = [*(Path(base, "printf") for base in variables), *_configured_folder(), Path("printf")]
    distinct = dict.fromkeys(place.absolute() for place in places)
    holding = [place for place in distinct if _dumps_under(place)]
    if not holding:
        raise InputError("kernel.error.no_default_dumps", places=", ".join(map(str, distinct)))
    return holding


def export_tensors(records: Iterable[tuple[str, Record]], folder: Path) -> int:
    """Write each tensor among the (dump name, record) pairs as `.npy`. Return their count."""
    files = {}
    for file, record in records:
        if isinstance(tensor := record.content, Tensor):
            content = io.BytesIO()
            np.save(content, tensor.array(), allow_pickle=False)
            raw = f"_{tensor.dtype}_raw" if tensor.raw else ""
            stem = f"{file.removesuffix('.bin')}_core{record.core}"
            name = f"{stem}_desc{tensor.label}_{tensor.occurrence}{raw}"
            # Two blocks of a workspace may claim the same core.
            name += f"_at{record.offset}" if f"{name}.npy" in files else ""
            files[f"{name}.npy"] = content.getvalue()
    write_results(folder, files)
    return len(files)


def _dumps_under(folder: Path) -> list[Evidence]:
    found = find_evidence(folder).evidence if os.path.isdir(folder) else []  # noqa: PTH112
    return [evidence for evidence in found if evidence.kind == "printf"]


def _configured_folder() -> list[Path]:
    """The `dump_path` of the `acl.json` in the working directory, if there is one."""
    with contextlib.suppress(InputError, LookupError, TypeError):
        return [Path(read_json(Path("acl.json"), "acl.json")["dump"]["dump_path"])]
    return []
