"""`ascend-assets forget`."""

from typing import Annotated

import typer

from ascend_assets.cli.flags import DryRun, Home
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    name: Annotated[
        str, typer.Argument(metavar="RUN_OR_JOB", help="A run's key, or a job for all of its runs.")
    ],
    dry_run: DryRun = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Let it be analysed again, if its captures are there.")
    ] = False,
    home: Home = None,
) -> None:
    """Remove a run or a job from the store, from history and from Dagster.

    Its captures are not touched, and no later scan brings it back. Captures that a forgotten job
    writes later start a new history. To stop that, give the job `ignore = true` in the settings.

    \b
    Example:
      ascend-assets forget llm-20260301-020000 --dry-run
    """
    from ascend_assets.history.refresh import refresh_history
    from ascend_assets.render.formats import size
    from ascend_assets.service.upkeep import forget
    from ascend_assets.store.folders import size_on_disk
    from ascend_assets.store.home import open_home

    opened = open_home(home, create=False)
    lang, store = opened.settings.lang, opened.store
    keys = (forget.keys_to_restore if undo else forget.keys_to_forget)(opened, name)
    stored = size(size_on_disk(*(each for key in keys for each in store.result_folders(key))))
    if undo and not dry_run:
        forget.restore(opened, keys)
    elif not dry_run:
        from ascend_assets.defs.retention import clean_instances

        forget.forget(opened, keys)
        if store.results.is_dir():
            refresh_history(opened)
        clean_instances(opened)
    kind = "restored" if undo else "removed" if keys else "already"
    key = f"forget.{kind}.preview" if dry_run and keys else f"forget.{kind}.done"
    print(
        *keys, escape_controls(text(key, lang, name=name, count=len(keys), size=stored)), sep="\n"
    )
