"""`ascend-assets compare`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ascend_assets.cli.console import decode_argument
from ascend_assets.cli.flags import (
    ExcludeKernels,
    FailAbove,
    Format,
    Gates,
    Home,
    IncludeKernels,
    Lang,
    Ranks,
    StepMarker,
    Steps,
    gate_limits,
    row_filter,
)
from ascend_assets.cli.results import exit_if_tripped, print_problems, print_result


def command(
    variants: Annotated[
        list[str],
        typer.Argument(help="Two or more variants, each as RUN, NAME=RUN or NAME=RUN,RUN."),
    ],
    output_path: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write compare.csv and compare.html.")
    ] = Path("output"),
    fail_above: FailAbove = None,
    gates: Gates = None,
    form: Format = "text",
    steps: Steps = None,
    ranks: Ranks = None,
    include_kernels: IncludeKernels = None,
    exclude_kernels: ExcludeKernels = None,
    step_marker: StepMarker = None,
    home: Home = None,
    lang: Lang = "en",
) -> None:
    """Set the variants of an experiment side by side, against the first.

    A RUN is a path, a folder that analyze wrote, or a stored run's key. Several runs of one
    variant are repeats, and their differences give its noise. A folder can hold the repeats.

    \b
    Example:
      ascend-assets compare base=./run1,./run2 fused=./run3,./run4 ./bf16
    """
    limits = gate_limits(fail_above, gates)
    chosen = row_filter(steps, ranks, include_kernels, exclude_kernels, step_marker)

    from ascend_assets.history.diff.experiment import compare, variants_in

    named = variants_in([*map(_with_decoded_name, variants)])
    result = compare(named, gates=limits, home=home, lang=lang, **chosen)
    print_problems("warning", result.warnings, lang)
    print_result("compare", result, result.write(output_path), form, lang)
    exit_if_tripped(result.gates, lang)


def _with_decoded_name(variant: str) -> str:
    """In `NAME=RUN`, only the name is text. A path must keep its bytes."""
    name, equals, runs = variant.partition("=")
    return f"{decode_argument(name)}={runs}" if equals and not os.path.lexists(variant) else variant
