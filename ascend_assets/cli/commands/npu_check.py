"""`ascend-assets npu-check`."""

from pathlib import Path
from typing import Annotated

import typer

from ascend_assets.cli.console import GATE_TRIPPED, warn
from ascend_assets.cli.flags import Lang, SourcePath, option
from ascend_assets.cli.results import print_problems
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    application: Annotated[
        list[str], typer.Argument(metavar="-- APP...", help="The application and its arguments.")
    ],
    tool: Annotated[
        list[str] | None, option("T", "memcheck (the default) or synccheck. Repeat it for both.")
    ] = None,
    operator: Annotated[
        str | None, option("NAME", "The operator's name, to show in the report.")
    ] = None,
    shape: Annotated[str | None, option("S", "The input shape, to show in the report.")] = None,
    timeout: Annotated[
        float | None, option("SECONDS", "Stop the application after this time. Default: 600.")
    ] = None,
    output_path: Annotated[
        Path, option("DIR", "Where to keep the log, its record and the report.")
    ] = Path("output"),
    source: SourcePath = None,
    lang: Lang = "en",
) -> None:
    """Run the vendor's npu-check on an application, then grade its report.

    Exits with 3 unless the application succeeds and a reliable report finds no issue.

    \b
    Example:
      ascend-assets npu-check --tool memcheck --tool synccheck --operator Add -- ./add_demo 4096
    """
    from ascend_assets.core.outputs import error_messages
    from ascend_assets.kernel_tools.analyze import analyze_kernel, source_folder
    from ascend_assets.kernel_tools.checker.run_npu_check import run_npu_check
    from ascend_assets.kernel_tools.report.summary import check_summaries

    source_folder(source)  # Refuse a wrong folder before the run starts.
    log = run_npu_check(
        application, output_path, tools=tool or (), operator=operator, shape=shape, timeout=timeout
    )
    result = analyze_kernel(log, source=source, lang=lang)
    print_problems("error", error_messages(result["kernel_health"]), lang)
    page = result.write(output_path)
    print(check_summaries(result.tables, lang, folder=output_path), end="\n\n")
    print(escape_controls(text("analyze.written", lang, page=page)))
    verdicts = result["check_verdicts"]
    if verdicts["conclusion"].tolist() != ["no_issue_found"]:
        raise typer.Exit(GATE_TRIPPED)
    if verdicts["application"].tolist() != ["succeeded"]:
        warn(text("kernel.command.application_failed", lang))
        raise typer.Exit(GATE_TRIPPED)
