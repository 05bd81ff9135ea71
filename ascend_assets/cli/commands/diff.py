"""`ascend-assets diff`."""

from pathlib import Path
from typing import Annotated

import typer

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
from ascend_assets.core.errors import InputError, UsageError


def command(
    base: Annotated[
        str,
        typer.Argument(
            help="The earlier run: a path, a folder that analyze wrote, or a stored run's key."
        ),
    ],
    new: Annotated[str, typer.Argument(help="The later run, in any of those forms.")],
    output_path: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write diff.csv and diff.html.")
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
    """Say why a step got slower or faster between two runs.

    Splits the change into compute, exposed communication and idle time, and compute into
    operators and shapes, and shows which versions and settings changed.

    BASE and NEW can also be two simulator or on-board profiles of one kernel. The diff then shows
    its time, pipes, stalls and transfers, and which findings went or came.

    \b
    Example:
      ascend-assets diff ./before ./after --fail-above 5 --gate MatMul=10
      ascend-assets diff ./OPPROF_before ./OPPROF_after
    """
    limits = gate_limits(fail_above, gates)
    chosen = row_filter(steps, ranks, include_kernels, exclude_kernels, step_marker)

    from ascend_assets.history.diff.diff import DiffResult, diff
    from ascend_assets.history.kernel_diff.diff import (
        KernelDiffResult,
        diff_kernels,
        kernel_profiles_at,
    )

    result: DiffResult | KernelDiffResult
    try:
        result = diff(base, new, gates=limits, home=home, lang=lang, **chosen)
    except InputError:
        # Only now, so that a diff of runs pays nothing for the search.
        if (kernels := kernel_profiles_at(base, home, lang)) is None:
            raise
        if any(chosen.values()):
            raise UsageError("kernel_diff.error.filter") from None
        result = diff_kernels(kernels, new, gates=limits, home=home, lang=lang)
    print_problems("warning", result.warnings, lang)
    print_result("diff", result, result.write(output_path), form, lang)
    exit_if_tripped(result.gates, lang)
