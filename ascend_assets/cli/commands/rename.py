"""`ascend-assets rename`."""

from typing import Annotated

import typer

from ascend_assets.cli.console import FAILED, warn
from ascend_assets.cli.flags import DryRun, Home
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    old: Annotated[str, typer.Argument(metavar="JOB", help="The job's present name.")],
    name: Annotated[str, typer.Argument(metavar="NEW_NAME", help="The name to give it.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="NEW_NAME is an existing job. Join the two histories.")
    ] = False,
    dry_run: DryRun = False,
    home: Home = None,
) -> None:
    """Rename a job, or merge it into another job, with its history.

    Runs keep their keys and accepted baselines. Later captures in the job's folders get the new
    name. The job's reports are then written again from the store, which takes a few seconds each.

    \b
    Example:
      ascend-assets rename exp-17 llm-pretrain
      ascend-assets rename archive/llm llm --merge
    """
    from ascend_assets.cli.run_tasks import run_tasks
    from ascend_assets.history.refresh import refresh_history
    from ascend_assets.service.ingest.backlog import backfill_lock, claim
    from ascend_assets.service.ingest.tasks import run_task
    from ascend_assets.service.upkeep.rename import rename_job, runs_to_rename
    from ascend_assets.store.home import open_home
    from ascend_assets.store.partition_status import partition_statuses

    opened = open_home(home, create=False)
    lang, runs = opened.settings.lang, runs_to_rename(opened, old, name, merge=merge)
    values = {"old": old, "new": name, "count": len(runs)}
    if opened.settings.for_job(old) != opened.settings.for_job(name):
        warn(text("rename.other_settings", lang, **values))
    if dry_run:
        preview = escape_controls(text("rename.preview", lang, **values))
        print(*(run.key for run in reversed(runs)), preview, sep="\n")
        return
    analysed = {run.key for run in runs if run.state != "new"}
    with backfill_lock(opened):
        claim(opened, analysed)
        rename_job(opened, old, name)
        refresh_history(opened)
        print(escape_controls(text("rename.merged" if merge else "rename.done", lang, **values)))
        due = (run for run in partition_statuses(opened) if run.due and run.key in analysed)
        failed = run_tasks(opened, [*map(run_task, due)])
        refresh_history(opened)
    unusable = {run.key for run in runs if run.state == "unusable"}
    if any(task.key not in unusable for task in failed):
        raise typer.Exit(FAILED)
