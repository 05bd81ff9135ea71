"""Print a result in the chosen format, and its warnings and tripped gates."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import typer

from ascend_assets.cli.console import GATE_TRIPPED, warn
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.history.diff.gates import Gate


class Result(Protocol):
    def to_text(self) -> str: ...
    def to_markdown(self) -> str: ...
    def to_dict(self) -> dict[str, Any]: ...


def print_json(command: str, page: Path, document: Mapping[str, Any]) -> None:
    """Only ASCII is printed, so that the result is valid JSON in every locale."""
    from ascend_assets.render.json_text import json_text

    print(json_text({"command": command, "report": str(page), **document}, ascii_only=True), end="")


def print_problems(severity: str, messages: Iterable[str], lang: Language) -> None:
    """A line each on stderr, which begins with the word for `error` or `warning`."""
    for message in messages:
        warn(text(f"analyze.{severity}", lang, message=message))


def print_result(command: str, result: Result, page: Path, form: str, lang: Language) -> None:
    if form == "json":
        print_json(command, page, result.to_dict())
    elif form == "markdown":
        print(result.to_markdown())
    else:
        print(result.to_text(), end="\n\n")
        print(escape_controls(text("analyze.written", lang, page=page)))


def exit_if_tripped(gates: Sequence["Gate"], lang: Language) -> None:
    tripped = [gate for gate in gates if not gate.passed]
    for gate in tripped:
        message = f"{gate.variant}: {gate.message}" if gate.variant else gate.message
        warn(text("gate.tripped", lang, message=message))
    if tripped:
        raise typer.Exit(GATE_TRIPPED)
