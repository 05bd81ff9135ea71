"""`ascend-assets backfill`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascend_assets.cli.console import FAILED, printable, progress, warn
from ascend_assets.cli.flags import Home as HomeFlag
from ascend_assets.data import text

if TYPE_CHECKING:
    from ascend_assets.workflows.home import Home
    from ascend_assets.workflows.watching.backlog import Backlog
    from ascend_assets.workflows.watching.tasks import Task

_WAITING_SHOWN = 10


def command(
    roots: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[ROOT]...", help="Folders of captures. Default: all of the home's."
        ),
    ] = None,
    home: HomeFlag = None,
) -> None:
    """Make every run that is missing, failed or outdated, and then the history.

    It goes through Dagster with no daemon, so its runs appear in the UI. The roots are watched
    from then on. Exits with 1 if a run failed or is unusable, after doing the others.

    \b
    Example:
      ascend-assets backfill /data/profiles --home ./home
    """
    from ascend_assets.workflows.home import open_home
    from ascend_assets.workflows.watching import backlog as backlogs
    from ascend_assets.workflows.watching.tasks import closing_tasks, run_task

    opened = open_home(home)
    lang = opened.settings.lang
    if backlogs.is_backfilling(opened):
        warn(text("backfill.queued", lang))
    with backlogs.turn_to_backfill(opened):
        with progress(text("backfill.searching", lang)) as on_progress:
            backlog = backlogs.find_backlog(opened, roots or [], on_progress)
        tasks = [run_task(standing) for standing in backlog.standings() if standing.due]
        backlogs.claim(opened, (str(task.key) for task in tasks))
        failed = _execute(opened, tasks)
        failed += _execute(opened, closing_tasks(opened), in_order=True)
    if not _report(backlog, tasks, failed) or failed:
        raise typer.Exit(FAILED)


def _execute(home: "Home", tasks: Sequence["Task"], in_order: bool = False) -> list["Task"]:
    """Print a line as each task ends, and give those that failed."""
    if not tasks:
        return []
    from ascend_assets.defs.backfill import execute

    lang, failed = home.settings.lang, []
    for done, (task, error) in enumerate(execute(home, tasks, in_order=in_order), start=1):
        outcome = text("backfill.made", lang)
        if error:
            failed.append(task)
            outcome = text("backfill.failed", lang, cause=error.render(lang))
        warn(f"[{done}/{len(tasks)}] {task.key or task.job}: {outcome}")
    return failed


def _report(backlog: "Backlog", tasks: Sequence["Task"], failed: Sequence["Task"]) -> bool:
    """Explain all that is not in order, and tell whether everything could be used."""
    from ascend_assets.store.history import read_last_round
    from ascend_assets.workflows.watching.enrolling import UNREADABLE
    from ascend_assets.workflows.watching.status import capture_statuses, root_status, run_status

    home, lang = backlog.home, backlog.home.settings.lang
    roots, runs = backlog.roots(), backlog.standings()
    for note in (note for root in roots for note in root_status(root, True, lang).notes):
        warn(note)
    unusable = [(r.key, run_status(home, r, lang).note) for r in runs if r.state == "unusable"]
    waiting = [(run.key, run_status(home, run, lang).note) for run in runs if run.waits]
    for root in roots:
        for capture in capture_statuses(home, root, lang):
            if not capture.run and capture.note and backlog.covers(root, capture.capture):
                kind = unusable if capture.state == UNREADABLE else waiting
                kind.append((capture.capture, capture.note))
    for name, why in unusable:
        warn(text("backfill.unusable", lang, run=name, cause=why))
    for name, why in waiting[:_WAITING_SHOWN]:
        warn(text("backfill.waiting", lang, name=name, why=why))

    for problem in read_last_round(home.store).problems:
        warn(problem)

    attempted, lost = {task.key for task in tasks}, {task.key for task in failed if task.key}
    done = {run.key for run in runs if run.state == "done"} - lost
    counts = {
        "made": len(done & attempted),
        "current": len(done - attempted),
        "unusable": len(unusable),
        "failed": len(lost),
        "waiting": len(waiting),
    }
    print(text("backfill.summary", lang, **counts))
    if runs:
        print(printable(text("backfill.results", lang, path=home.store.results)))
    elif not (waiting or unusable):
        warn(text("backfill.nothing", lang, paths=", ".join(str(root.path) for root in roots)))
    return bool(runs or waiting) and not unusable and not backlog.is_cut_off(runs)
