"""`ascend-assets accept`."""

from typing import Annotated

import typer

from ascend_assets.cli.console import printable
from ascend_assets.cli.flags import Home, Lang
from ascend_assets.data import text


def command(
    name: Annotated[
        str, typer.Argument(metavar="JOB_OR_RUN", help="A run's key, or a job for its last run.")
    ],
    undo: Annotated[bool, typer.Option("--undo", help="Take an acceptance back.")] = False,
    home: Home = None,
    lang: Lang = "en",
) -> None:
    """Accept a slower level as a job's new baseline.

    What is flagged in that run stops being flagged, and later runs are compared with its level.

    \b
    Example:
      ascend-assets accept llm-pretrain
    """
    from ascend_assets.report.data_table import records
    from ascend_assets.report.history.words import one_line, slowdown_event
    from ascend_assets.workflows.history.refresh import accept_baseline

    run, ended = accept_baseline(name, home, undo=undo)
    key = "undone" if undo else "done" if len(ended) else "nothing_open"
    print(printable(text(f"history.accept.{key}", lang, run=run)))
    for row in records(ended):
        print(f"  {one_line(slowdown_event(row, lang), lang)}")
