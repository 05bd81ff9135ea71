"""`ascend-assets printf`."""

import re
import sys
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascend_assets.cli.console import FAILED, warn
from ascend_assets.cli.flags import Lang, option
from ascend_assets.core.errors import UsageError
from ascend_assets.core.messages import Problem
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.kernel_tools.printf.record_types import Record


class Kind(StrEnum):
    PRINTF = "printf"
    ASSERT = "assert"
    TENSOR = "tensor"
    TIMESTAMP = "timestamp"


def command(
    path: Annotated[
        Path | None,
        typer.Argument(help="A dump, or a folder of them. Default: where the runtime writes."),
    ] = None,
    core: Annotated[list[str] | None, option("N", "Only this core, such as 24 or aiv24.")] = None,
    block: Annotated[list[str] | None, option("N|X,Y,Z", "Only this block.")] = None,
    thread: Annotated[list[str] | None, option("X,Y,Z", "Only this SIMT thread.")] = None,
    kind: Annotated[
        list[Kind] | None, option("K", "Only printf, assert, tensor or timestamp.")
    ] = None,
    label: Annotated[
        bool, typer.Option("--label", help="Start each line with its core, block and thread.")
    ] = False,
    export: Annotated[Path | None, option("DIR", "Also write each tensor there, as .npy.")] = None,
    lang: Lang = "en",
) -> None:
    """Print a kernel's printf dumps: messages verbatim, asserts, tensors and timestamps.

    Each filter can be repeated.

    \b
    Example:
      ascend-assets printf ./printf --core aiv24 --block 0 --export ./tensors
    """
    from ascend_assets.kernel_tools.evidence.parsed import contents
    from ascend_assets.kernel_tools.printf import find_and_export
    from ascend_assets.kernel_tools.printf.record_types import Dump, RecordFilter

    wanted = RecordFilter(
        cores=tuple(map(_core, core or ())),
        blocks=tuple(_index(value, "--block") for value in block or ()),
        threads=tuple(_index(value, "--thread") for value in thread or ()),
        kinds=tuple(kind or Kind),
    )
    if path is None:
        path, *others = find_and_export.runtime_dump_folders()
        for other in others:
            warn(text("kernel.command.other_place", lang, path=other))
    printer, dumps, total, kept = _Printer(label), 0, 0, []
    for reading in find_and_export.read_printf(path):
        for _, dump in contents([reading], Dump):
            records = list(filter(wanted.keeps, dump.records))
            printer.print(dump.file, records)
            dumps, total = dumps + 1, total + len(dump.records)
            kept += [(dump.file, record) for record in records]
        printer.warn(reading.notes, lang)
    if not dumps:
        raise typer.Exit(FAILED)
    if total and not kept:
        warn(text("kernel.command.no_match", lang, count=total))
    if export:
        count = find_and_export.export_tensors(kept, export)
        warn(text("kernel.command.exported", lang, count=count, path=export))


def _core(value: str) -> tuple[str | None, int]:
    found = re.fullmatch(r"(aic|aiv|simt|mix)?_?(\d{1,9})", value.strip().lower())
    if not found:
        raise UsageError("kernel.error.bad_core", value=value)
    return found[1], int(found[2])


def _index(value: str, flag: str) -> tuple[int, ...]:
    numbers = value.replace(" ", "").strip("()")
    if not re.fullmatch(r"\d{1,9}(,\d{1,9}){0,2}", numbers):
        raise UsageError("kernel.error.bad_index", flag=flag, value=value)
    return tuple(map(int, numbers.split(",")))


@dataclass
class _Printer:
    """Prints records to stdout and problems to stderr. On a terminal it escapes controls."""

    label: bool
    _on_terminal: bool = field(default_factory=lambda: sys.stdout.isatty())
    _open_line: object = None
    """The source of the last text, if that text did not end with a line feed."""

    def print(self, file: str, records: "list[Record]") -> None:
        from ascend_assets.kernel_tools.printf.record_text import record_origin, record_text

        if records and self._on_terminal:
            self._end_line()
            warn(f"==> {file} <==")
        for record in records:
            origin = record_origin(record) if self.label else record.core
            source = (file, origin, record.kind in ("printf", "assert"))
            if self._open_line != source:
                self._end_line()
            shown = record_text(record)
            if self.label and shown:
                start = f"[{origin}] "
                shown = start * (not self._open_line) + start.join(re.findall(r".*\n|.+", shown))
            if shown:
                sys.stdout.write(escape_controls(shown) if self._on_terminal else shown)
                self._open_line = None if shown.endswith("\n") else source

    def warn(self, notes: tuple[Problem, ...], lang: Language) -> None:
        if self._on_terminal:
            self._end_line()
        sys.stdout.flush()
        for note in notes:
            key = "kernel.command.note" if note.severity == "info" else f"analyze.{note.severity}"
            warn(text(key, lang, message=note.message.render(lang)))

    def _end_line(self) -> None:
        if self._open_line:
            sys.stdout.write("\n")
            self._open_line = None
