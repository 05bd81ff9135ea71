"""`ascend-assets kernel`."""

from pathlib import Path
from typing import Annotated

import typer

from ascend_assets.cli.console import FAILED, GATE_TRIPPED, progress, warn
from ascend_assets.cli.flags import Format, Lang, OutputPath, SourcePath, option
from ascend_assets.cli.results import print_problems, print_result
from ascend_assets.core.files import default_output
from ascend_assets.core.resources import text


def command(
    path: Annotated[
        Path,
        typer.Argument(
            help="A folder, archive or s3:// URL with kernel evidence, or one file of it."
        ),
    ],
    output_path: OutputPath = None,
    source: SourcePath = None,
    binary: Annotated[
        Path | None,
        option("FILE", "The program that wrote a CPU-debug log, to turn backtraces into lines."),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict",
            help="Exit with 3 if a checker's log does not pass, an assert failed, "
            "or evidence could not be read.",
        ),
    ] = False,
    lang: Lang = "en",
    form: Format = "text",
) -> None:
    """Explain one kernel from its simulation, on-board tables, checker logs and printf dumps.

    Writes the tables and kernel_report.html, and prints the findings.

    \b
    Example:
      ascend-assets kernel ./OPPROF_20260101120000_ABCDEFGHIJKLMNOP --source ./op_kernel
      ascend-assets kernel ./check.log --strict
    """
    from ascend_assets.kernel_tools.analyze import analyze_kernel
    from ascend_assets.render.terminal import problem_lines

    with progress(text("kernel.command.reading", lang), lang) as on_progress:
        result = analyze_kernel(
            path, source=source, binary=binary, lang=lang, on_progress=on_progress
        )
    print_problems("warning", (each.message.render(lang) for each in result.notes), lang)
    health = result["kernel_health"]
    shown = health[health["severity"] != "info"].sort_values("severity", kind="stable")
    for line in problem_lines(shown, "kernel.command.more_problems"):
        warn(line.render(lang))
    if not result.usable:
        raise typer.Exit(FAILED)
    page = result.write(output_path or default_output(path))
    print_result("kernel", result, page, form, lang)
    if strict and result["check_verdicts"].empty:
        print_problems("warning", [text("kernel.strict.no_check", lang)], lang)
    if strict and result.failures:
        print_problems("error", result.failures, lang)
        raise typer.Exit(GATE_TRIPPED)
