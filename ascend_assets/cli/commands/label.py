"""`ascend-assets label`."""

from typing import Annotated

import typer

from ascend_assets.cli.flags import Home, HomeLang
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    name: Annotated[
        str, typer.Argument(metavar="JOB_OR_RUN", help="A run's key, or a job for its last run.")
    ],
    labels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="An empty value removes the label."),
    ] = None,
    home: Home = None,
    lang: HomeLang = None,
) -> None:
    """Set or show the labels of a run, such as its commit, experiment or ticket.

    With `commit` labels, a regression names the last good commit and the first bad one. A job can
    also label its own runs, by writing NAME=VALUE lines to ascend-labels.txt beside its captures.

    \b
    Example:
      ascend-assets label llm-pretrain commit=4f2a9c1 ticket=PERF-212
    """
    from ascend_assets.history.edits import label_run
    from ascend_assets.store.home import open_home

    opened = open_home(home, create=False)
    run, found = label_run(opened, name, labels or [])
    key = "label.listed" if found else "label.none"
    print(escape_controls(text(key, lang or opened.settings.lang, run=run)))
    for label, value in found.items():
        print(escape_controls(f"  {label}={value}"))
