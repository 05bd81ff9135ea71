"""`ascend-assets demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ascend_assets.cli.flags import Lang
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier demo.")
    ],
    lang: Lang = "en",
) -> None:
    """Write a synthetic cluster archive to try the other commands on.

    It has nightly captures up to last night. They show a regression after a CANN upgrade, a slow
    card, unbalanced pipeline stages, a broken capture and a job that stopped sending captures.
    Nothing in it was measured on an NPU.

    \b
    Example:
      ascend-assets demo demo
      ascend-assets analyze demo/synthetic-llm-finetune
    """
    from ascend_assets.synthetic.demo import JOBS, REGRESSED_JOB, write_demo

    runs = write_demo(folder)
    count = sum(map(len, runs.values()))
    width = max(map(len, runs))
    newest = runs[REGRESSED_JOB][-1].folder
    lines = [
        text("demo.written", lang, runs=count, jobs=len(runs), path=folder),
        *(f"  {job.name:{width}}  {job.describe(lang)}" for job in JOBS),
        text("demo.next", lang),
        f"  ascend-assets analyze {shlex.quote(str(newest))}",
        f"  ascend-assets up {shlex.quote(str(folder))}",
    ]
    print(escape_controls("\n".join(lines)))
