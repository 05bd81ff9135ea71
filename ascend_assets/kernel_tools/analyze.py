"""One-off analysis of the kernel evidence under a path, with no Dagster and no home."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ascend_assets.core.arguments import PathName, check_path
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_results
from ascend_assets.core.messages import Message, Problem
from ascend_assets.core.named_tables import NamedTables
from ascend_assets.core.options import OnProgress, Options
from ascend_assets.core.outputs import LazyTables
from ascend_assets.core.resources import Language, text
from ascend_assets.core.table import records
from ascend_assets.formats.placeholders import listed_once, update_placeholders
from ascend_assets.kernel_tools.catalog import KERNEL_DOCUMENTS, KERNEL_OUTPUTS
from ascend_assets.kernel_tools.checker.backtrace import with_source_lines
from ascend_assets.kernel_tools.evidence.discovery import (
    SearchedFiles,
    find_evidence,
    needed_in_bucket,
)
from ascend_assets.kernel_tools.evidence.read import read_all
from ascend_assets.kernel_tools.evidence.source_code import SourceFolder, SourceText, no_source_text
from ascend_assets.kernel_tools.report.for_programs import kernel_dict, kernel_markdown
from ascend_assets.kernel_tools.report.summary import kernel_summary
from ascend_assets.render.csv_file import csv_bytes
from ascend_assets.render.json_text import json_value
from ascend_assets.render.notebook import preformatted


@dataclass(frozen=True, eq=False, repr=False)
class KernelResult(NamedTables):
    """The validated tables, as a mapping from their names: `result["sim_stalls"]`."""

    title: str
    options: Options
    tables: dict[str, pd.DataFrame]
    notes: tuple[Problem, ...] = ()
    """What discovery could not read, and a source folder in which no file fits."""

    def __repr__(self) -> str:
        counts = (f"{name}={len(self[f'kernel_{name}'])}" for name in ("evidence", "findings"))
        return f"<KernelResult {self.title}: {', '.join(counts)}, {len(self)} tables>"

    def _repr_html_(self) -> str:
        return preformatted(self.to_text())

    def to_text(self) -> str:
        return kernel_summary(self.tables, self.options.lang)

    def to_markdown(self) -> str:
        return kernel_markdown(self.title, self.tables, self.options.lang)

    def to_dict(self) -> dict[str, Any]:
        """What `kernel --format json` prints."""
        return dict(json_value(kernel_dict(self.title, self.tables, self.options.lang)))

    @property
    def usable(self) -> bool:
        """Whether any piece of evidence could be read."""
        return bool((self["kernel_evidence"]["state"] != "unreadable").any())

    @property
    def failures(self) -> list[str]:
        """Why `--strict` trips: a check that did not pass, a failed assert, or lost evidence."""
        return list(self._failures(self.options.lang))

    def _failures(self, lang: Language) -> Iterator[str]:
        for verdict in records(self["check_verdicts"]):
            if verdict["conclusion"] != "no_issue_found":
                conclusion = text(f"kernel.label.conclusion.{verdict['conclusion']}", lang)
                yield text("kernel.strict.check", lang, log=verdict["log"], conclusion=conclusion)
            elif verdict["application"] not in (None, "succeeded"):
                yield text("kernel.strict.application", lang, log=verdict["log"])
        if asserts := int((self["printf_records"]["kind"] == "assert").sum()):
            yield text("kernel.page.assert_count", lang, count=asserts)
        severities = [*self["kernel_health"]["severity"], *(note.severity for note in self.notes)]
        if errors := severities.count("error"):
            yield text("kernel.strict.lost", lang, count=errors)

    def files(self) -> dict[str, bytes]:
        """Every file by its name: the CSVs and the report."""
        known = {"title": self.title, "urls": {}, "options": self.options, **self.tables}
        _, documents = KERNEL_DOCUMENTS.compute(known)
        return {f"{name}.csv": csv_bytes(table) for name, table in self.tables.items()} | documents

    def write(self, folder: PathName) -> Path:
        """Write all of `files()` into `folder`, or nothing. Return the page to open."""
        write_results(Path(folder), self.files())
        return Path(folder, KERNEL_DOCUMENTS.page)


def analyze_kernel(
    path: PathName,
    *,
    source: PathName | None = None,
    binary: PathName | None = None,
    lang: Language = "en",
    on_progress: OnProgress | None = None,
) -> KernelResult:
    """Analyse all kernel evidence under `path`, quoting lines from the folder `source`.

    `binary` is the program that wrote a CPU-debug log. It turns backtraces into source lines.

    Nothing is written. Raises `InputError` if `path` holds no evidence. A file that cannot be
    read is not an exception: see `KernelResult.usable` and the `kernel_health` table.
    """
    check_path("path", path)
    if binary is not None and not Path(binary).is_file():
        raise InputError("kernel.error.not_a_file", path=str(binary))
    options, source_text = Options(lang=lang), source_folder(source)
    list_bucket = partial(update_placeholders, needed=needed_in_bucket)
    with listed_once(path, list_bucket) as (path, unlisted):
        if not path.exists():
            raise InputError("error.no_such_path", path=str(path))
        found = find_evidence(path, whole_logs=True, searched=SearchedFiles())
        found.notes += unlisted
        if found.notes and not found.evidence:
            raise InputError(found.notes[0].message)
        if not found.evidence:
            raise InputError("kernel.error.no_evidence", path=str(path))
        readings = []
        for reading in read_all(found.evidence):
            readings.append(reading)
            if on_progress:
                on_progress(len(readings) / len(found.evidence))
    if binary is not None:
        readings = with_source_lines(readings, Path(binary))
    known = LazyTables(KERNEL_OUTPUTS, readings=readings, options=options, source_text=source_text)
    tables = known.tables()
    if isinstance(source_text, SourceFolder):
        faults = {"not_found": source_text.missing_files(), "no_map": source_text.unusable_maps}
        for key, files in faults.items():
            for file in files[:1]:
                message = Message(f"kernel.source.{key}", {"folder": str(source), "file": file})
                found.notes.add_message(message, "warning")
    return KernelResult(path.resolve().name, options, tables, tuple(found.notes))


def source_folder(source: PathName | None) -> SourceText:
    if source is None:
        return no_source_text
    if not Path(source).is_dir():
        raise InputError("kernel.error.not_a_folder", path=str(source))
    return SourceFolder(Path(source))
