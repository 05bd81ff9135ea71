"""`ascend-assets backfill`."""

import time
from collections import Counter
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascend_assets.cli.console import FAILED, clock, progress, warn
from ascend_assets.cli.flags import DryRun, option
from ascend_assets.cli.flags import Home as HomeFlag
from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.messages import Message
from ascend_assets.core.resources import text, thresholds
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.service.ingest.backlog import Backlog, Selection
    from ascend_assets.service.ingest.tasks import Task
    from ascend_assets.store.home import Home


def command(
    roots: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[ROOT]...", help="Folders or s3:// URLs. Default: all watched roots."
        ),
    ] = None,
    home: HomeFlag = None,
    job: Annotated[
        list[str] | None, option("PATTERN", "Only jobs that match, such as 'llm-*'. Repeatable.")
    ] = None,
    run: Annotated[
        list[str] | None, option("KEY", "Only the run with this key. Repeatable.")
    ] = None,
    since: Annotated[
        str | None, option("DATE", "Only runs collected on this day or later, as 2026-03-01.")
    ] = None,
    until: Annotated[
        str | None, option("DATE", "Only runs collected on this day or earlier.")
    ] = None,
    first: Annotated[
        str | None,
        option("PATTERN", "Analyse the jobs that match first, and refresh the history after them."),
    ] = None,
    dry_run: DryRun = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also analyse runs that are up to date or pruned.")
    ] = False,
    no_watch: Annotated[
        bool, typer.Option("--no-watch", help="Analyse ROOT once, and do not watch it afterwards.")
    ] = False,
) -> None:
    """Analyse every run that is new, failed or outdated, and then refresh the history.

    It needs no daemon. Its runs appear in the Dagster UI of `up`, or in your own deployment if
    $DAGSTER_HOME is set. Dates are in the home's time zone. If a run fails or is unusable, the
    others are still analysed, and the exit status is 1.

    \b
    Example:
      ascend-assets backfill /data/profiles --home ./home
      ascend-assets backfill /archive --no-watch --job 'llm-*' --since 2026-03-01 --dry-run
    """
    from ascend_assets.history.alerts.targets import check_targets
    from ascend_assets.service.ingest.backlog import Selection
    from ascend_assets.store.home import open_home, trial_home

    selection = Selection(job or (), run or (), _day("--since", since), _day("--until", until))
    if (selection.since or date.min) > (selection.until or date.max):
        raise UsageError("backfill.dates_swapped", since=str(since), until=str(until))
    if dry_run:
        with trial_home(home) as trial:
            check_targets(trial.settings)
            backlog = _find(trial, roots or [], selection, watch=False)
            _preview(backlog, force, newly_watched=[] if no_watch else _new_roots(trial, backlog))
        return
    opened = open_home(home)
    check_targets(opened.settings)
    _backfill(opened, roots or [], selection, first, force=force, watch=not no_watch)


def _day(flag: str, written: str | None) -> date | None:
    try:
        return None if written is None else date.fromisoformat(written)
    except ValueError:
        raise UsageError("backfill.bad_date", flag=flag, value=str(written)) from None


def _find(home: "Home", roots: list[Path], selection: "Selection", *, watch: bool) -> "Backlog":
    from ascend_assets.service.ingest.backlog import find_backlog

    lang = home.settings.lang
    with progress(text("backfill.searching", lang), lang) as on_progress:
        return find_backlog(home, roots, on_progress, selection=selection, watch=watch)


def _backfill(
    home: "Home",
    roots: list[Path],
    selection: "Selection",
    first: str | None,
    *,
    force: bool,
    watch: bool,
) -> None:
    from ascend_assets.history.alerts import monitoring
    from ascend_assets.report.page_paths import FLEET_FILE
    from ascend_assets.service.ingest import backlog as backlogs
    from ascend_assets.service.ingest.backfill_outcome import outcome_of
    from ascend_assets.service.ingest.tasks import HISTORY_JOB, KERNEL_JOB, Task, run_task
    from ascend_assets.store.job_settings import job_matches

    lang, started = home.settings.lang, time.monotonic()
    if backlogs.is_backfilling(home):
        warn(text("backfill.queued", lang))
    work, refusal = [], None
    with backlogs.backfill_lock(home), monitoring.reporting_failure(home, "backfill"):
        try:
            backlog = _find(home, roots, selection, watch=watch)
            work = backlog.work(force=force)
        except (InputError, UsageError) as error:
            # Tonight's folder may be missing because its job stopped. Still refresh the history.
            refusal = error
        backlogs.claim(home, (each.key for each in work))
        backlogs.request_reread(home, work if force else ())
        tasks = [*map(run_task, work)]
        patterns = [first] if first else []
        urgent = [task for task in tasks if job_matches(task.profiled_job, patterns)]
        # Kernel evidence first, so that the runs' reports link to it from the start.
        urgent.sort(key=lambda task: task.job != KERNEL_JOB)
        later = [task for task in tasks if not job_matches(task.profiled_job, patterns)]
        failed = _analyse(home, urgent) if urgent else {}
        failed.pop(Task(HISTORY_JOB), None)  # It is tried again below.
        failed |= _analyse(home, later)
    if refusal:
        raise refusal
    unsent = monitoring.report(home, "backfill", failed.get(Task(HISTORY_JOB)))
    outcome = outcome_of(backlog, tasks, list(failed), forced=force)
    for note in (*outcome.notes, *(problem.render(lang) for problem in unsent)):
        warn(note)
    if left := backlog.left_out(home):
        warn(text("backfill.left_out", lang, count=left))
    print(text("backfill.summary", lang, **outcome.counts, time=clock(time.monotonic() - started)))
    if outcome.has_results and (page := home.store.results / FLEET_FILE).exists():
        print(escape_controls(text("backfill.results", lang, path=page)))
    if not outcome.complete:
        raise typer.Exit(FAILED)


def _analyse(home: "Home", tasks: list["Task"]) -> dict["Task", Message]:
    """Run the tasks, and bring links and history up to date. Returns what failed, and why."""
    from ascend_assets.cli.run_tasks import run_tasks
    from ascend_assets.history.refresh_due import is_due
    from ascend_assets.service.ingest.tasks import HISTORY_JOB, Task, link_tasks
    from ascend_assets.store.partition_status import partition_statuses

    def refresh_history() -> dict[Task, Message]:
        oldest = thresholds("history")["refresh"]["oldest_seconds"]
        return run_tasks(home, [Task(HISTORY_JOB)] if is_due(home, oldest_seconds=oldest) else [])

    failed = run_tasks(home, tasks)
    # History comes before the links: people wait for it, and it tells the reports of slow runs.
    failed |= refresh_history()
    if links := link_tasks(home.store, partition_statuses(home)):
        failed |= run_tasks(home, links)
        failed |= refresh_history()
    return failed


def _new_roots(home: "Home", backlog: "Backlog") -> list[Path]:
    watched = {root.path for root in home.roots()}
    return [root.path for root in backlog.roots() if root.path not in watched]


def _preview(backlog: "Backlog", force: bool, newly_watched: list[Path]) -> None:
    from ascend_assets.service.ingest.backfill_outcome import outcome_of
    from ascend_assets.service.ingest.tasks import run_task

    settings = backlog.home.settings
    lang, work = settings.lang, backlog.work(force=force)
    selected = Counter(each.job for each in backlog.statuses())
    lines = []
    for job, total in sorted(selected.items()):
        runs = [each for each in reversed(work) if each.job == job]
        lines.append(text("backfill.preview.job", lang, job=job, count=len(runs), total=total))
        for each in runs:
            collected = datetime.fromtimestamp(each.started).astimezone(settings.zone)
            state = text(f"status.state.{each.state}", lang)
            lines.append(f"  {each.key}  {collected:%Y-%m-%d %H:%M %z}  {state}")
    lines += [text("backfill.preview.root", lang, path=path) for path in newly_watched]
    lines.append(text("backfill.preview.summary", lang, count=len(work)))
    for note in outcome_of(backlog, [*map(run_task, work)], [], forced=force).notes:
        warn(note)
    for line in lines:
        print(escape_controls(line).replace("\n", r"\n"))
