"""`ascend-assets analyze`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ascend_assets.cli.console import FAILED, GATE_TRIPPED, LANG_VARIABLE, progress, warn
from ascend_assets.cli.flags import (
    ExcludeKernels,
    Format,
    IncludeKernels,
    OutputPath,
    Ranks,
    StepMarker,
    Steps,
    listed_numbers,
    option,
    row_filter,
)
from ascend_assets.cli.results import print_json
from ascend_assets.core.files import default_output
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.profiling.analyze import Analysis


def command(
    path: Annotated[
        Path,
        typer.Argument(
            help="A capture, a folder or archive of captures, one table, or an s3:// URL."
        ),
    ],
    output_path: OutputPath = None,
    top_n: Annotated[
        int | None,
        option("N", "Operator types to break down by shape. Default: 5 if compute-bound, else 3."),
    ] = None,
    lang: Annotated[
        Language | None,
        typer.Option(envvar=LANG_VARIABLE, help="Language of messages and pages. Default: en."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 if there is a health error.")
    ] = False,
    form: Format = "text",
    steps: Steps = None,
    ranks: Ranks = None,
    include_kernels: IncludeKernels = None,
    exclude_kernels: ExcludeKernels = None,
    timeline_ranks: Annotated[
        str | None,
        option(
            "LIST", "Read host timelines of these ranks, all or none. Default: the 8 most idle."
        ),
    ] = None,
    step_marker: StepMarker = None,
    chip: Annotated[
        str | None,
        option("MODEL", "The chip, such as 910B3, if the capture does not record its peak FLOPs."),
    ] = None,
    layout: Annotated[
        str | None, option("PATTERN", "How folders map to jobs and runs, such as {job}/{run}.")
    ] = None,
    config: Annotated[
        Path | None, option("FILE", "A config.toml to take options and thresholds from.")
    ] = None,
) -> None:
    """Analyse captures once, and write a report. It needs no set-up.

    Writes the tables, the report and the workbook, and prints the verdict and the top findings.

    \b
    Example:
      ascend-assets analyze ./profiling --output-path ./output --top-n 5
    """
    chosen = row_filter(steps, ranks, include_kernels, exclude_kernels, step_marker)
    chosen_timelines = _timeline_ranks(timeline_ranks)

    from ascend_assets.profiling.analyze import analyze, is_bad_input
    from ascend_assets.store.config import read_config

    settings = read_config(config) if config else None
    lang = lang or (settings.lang if settings else "en")
    with progress(text("analyze.reading", lang), lang) as on_progress:
        analysis = analyze(
            path,
            top_n=top_n,
            lang=lang,
            chip=chip,
            timeline_ranks=chosen_timelines,
            layout=layout,
            config=settings,
            on_progress=on_progress,
            **chosen,
        )
    usable = [result for result in analysis.runs if result.usable]
    _warn_of_problems(analysis, lang)
    if not usable and all(map(is_bad_input, analysis.runs)):
        raise typer.Exit(FAILED)

    page = analysis.write(output_path or default_output(path))
    lost = any(found.severity == "error" for found in analysis.problems)
    healthy = not lost and all(result.healthy for result in analysis.runs)
    if form == "json":
        print_json("analyze", page, {"healthy": healthy, **_as_json(analysis, page, lang)})
    elif form == "markdown":
        print(_as_markdown(analysis, lang))
    else:
        for result in usable:
            print(result.to_text(), end="\n\n")
        outcome = "analyze.written" if usable else "analyze.diagnosed"
        print(escape_controls(text(outcome, lang, page=page)))
    if not usable:
        raise typer.Exit(FAILED)
    if strict and not healthy:
        raise typer.Exit(GATE_TRIPPED)


def _as_json(analysis: "Analysis", page: Path, lang: Language) -> dict[str, object]:
    subfolders = [result.run.name for result in analysis] if len(analysis) > 1 else [""]
    return {
        "runs": [
            result.to_dict() | {"folder": str(page.parent / subfolder)}
            for result, subfolder in zip(analysis, subfolders, strict=True)
        ],
        "problems": [
            {"check": each.check, "severity": each.severity, "message": each.message.render(lang)}
            for each in analysis.problems
        ],
    }


def _as_markdown(analysis: "Analysis", lang: Language) -> str:
    from ascend_assets.render.markdown import bullets, document

    problems = (each.message.render(lang) for each in analysis.problems if each.severity != "info")
    return document([bullets(problems), *(result.to_markdown() for result in analysis)])


def _timeline_ranks(listed: str | None) -> list[int] | Literal["all"] | None:
    if listed is None:
        return None
    if listed == "all":
        return "all"
    return [] if listed == "none" else listed_numbers(listed, "--timeline-ranks")


def _warn_of_problems(analysis: "Analysis", lang: Language) -> None:
    from ascend_assets.render.terminal import problem_lines

    for found in analysis.problems:
        if found.severity != "info":
            warn(found.message.render(lang))
    for result in analysis.runs:
        health = result["health"]
        severities = ["error", "warning"] if result.usable else ["error"]
        shown = health[health["severity"].isin(severities)]
        owners = None
        if len(analysis.runs) > 1 or len(result.run.captures) > 1:
            owners = shown["capture"].fillna(result.run.name if len(analysis.runs) > 1 else "")
        for line in problem_lines(shown, "analyze.more_problems", owners):
            warn(line.render(lang))
