"""Options that several commands take, declared once so that they are spelled alike."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ascend_assets.cli.console import LANG_VARIABLE
from ascend_assets.core.errors import UsageError
from ascend_assets.core.resources import Language

_LONGEST_RANGE = 1_000_000


def option(metavar: str, help: str) -> Any:
    """An option that takes a value. It is named after its parameter."""
    return typer.Option(metavar=metavar, help=help)


def port_option(help: str) -> Any:
    return typer.Option(min=0, max=65535, metavar="N", help=help)


Lang = Annotated[
    Language,
    typer.Option("--lang", envvar=LANG_VARIABLE, help="Language of messages and pages."),
]
Home = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        help="Folder of settings and results. Default: $ASCEND_ASSETS_HOME or your data folder.",
    ),
]
OutputPath = Annotated[
    Path | None,
    option("DIR", "Where to write. Default: output/ inside a folder, or beside a file."),
]
HomeLang = Annotated[
    Language | None, typer.Option("--lang", help="Language of messages. Default: the home's.")
]
Host = Annotated[str, option("ADDRESS", "The address to listen on. There is no login.")]
SourcePath = Annotated[Path | None, option("DIR", "The kernel's source code, to quote its lines.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")
]
Format = Annotated[
    Literal["text", "json", "markdown"],
    typer.Option("--format", help="What to print: text, json or markdown. The files are the same."),
]
FailAbove = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="PERCENT",
        help="Exit with 3 if the step grew by more, or if the runs cannot be compared.",
    ),
]
Gates = Annotated[
    list[str] | None,
    typer.Option(
        "--gate",
        metavar="NAME=PERCENT",
        help="The same for a part of the step (compute), a phase (backward), an operator type "
        "(MatMul), or new_ai_cpu. Can be repeated.",
    ),
]
Steps = Annotated[str | None, option("LIST", "Only these steps, such as 3,5-7.")]
Ranks = Annotated[str | None, option("LIST", "Only these ranks, such as 0-7.")]
IncludeKernels = Annotated[str | None, option("REGEX", "Only kernels whose name matches.")]
ExcludeKernels = Annotated[str | None, option("REGEX", "Leave out kernels whose name matches.")]
StepMarker = Annotated[
    str | None, option("REGEX", "Start a step at each kernel whose name or type matches.")
]


def listed_numbers(listed: str | None, flag: str) -> list[int]:
    numbers: list[int] = []
    for part in [] if listed is None else listed.split(","):
        found = re.fullmatch(r"\s*(\d{1,15})(?:\s*-\s*(\d{1,15}))?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _LONGEST_RANGE:
            raise UsageError("analyze.bad_list", flag=flag, value=listed or "")
        numbers += span
    return numbers


def row_filter(
    steps: str | None,
    ranks: str | None,
    include_kernels: str | None,
    exclude_kernels: str | None,
    step_marker: str | None,
) -> dict[str, Any]:
    """The five filter flags as arguments of the Python interface."""
    return {
        "steps": listed_numbers(steps, "--steps"),
        "ranks": listed_numbers(ranks, "--ranks"),
        "include_kernels": include_kernels,
        "exclude_kernels": exclude_kernels,
        "step_marker": step_marker,
    }


def gate_limits(fail_above: float | None, gates: list[str] | None) -> dict[str, float]:
    """`--fail-above` is the gate `step`. Of two limits for one name, the lower one holds."""
    if fail_above is not None and not math.isfinite(fail_above):
        raise UsageError("diff.bad_percent", value=str(fail_above))
    limits = {} if fail_above is None else {"step": fail_above}
    for gate in gates or ():
        found = re.fullmatch(r"\s*(\S.*?)\s*=\s*(\d{1,15}(?:\.\d*)?|\.\d+)\s*%?\s*", gate)
        if not found:
            raise UsageError("gate.malformed", value=gate)
        limits[found[1]] = min(float(found[2]), limits.get(found[1], math.inf))
    return limits
