"""`ascend-assets accept`."""

from typing import Annotated

import typer

from ascend_assets.cli.flags import Home, Lang
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    name: Annotated[
        str,
        typer.Argument(metavar="JOB_OR_RUN", help="A run's key, or a job to mean its latest run."),
    ],
    undo: Annotated[
        bool, typer.Option("--undo", help="Stop using that run as an accepted baseline.")
    ] = False,
    home: Home = None,
    lang: Lang = "en",
) -> None:
    """Make a run the new baseline of its job, after an intended change.

    Use it when the job is meant to be slower, or to have fewer ranks. The run's alerts are closed,
    and later runs are compared with it.

    \b
    Example:
      ascend-assets accept llm-pretrain
    """
    from ascend_assets.history.alerts.alert_text import alert_text
    from ascend_assets.history.edits import accept_run

    run, before, after = accept_run(name, home, undo=undo)
    still_open = {mark for alert in after.alerts for mark in alert.event_ids}
    was_open = (alert for alert in before.alerts if alert.is_open and alert.event_ids)
    ended = [alert for alert in was_open if alert.event_ids.isdisjoint(still_open)]
    key = "undone" if undo else "done" if ended else "nothing_open"
    print(escape_controls(text(f"history.accept.{key}", lang, run=run)))
    for alert in ended:
        print(escape_controls(f"  {alert_text(alert, lang).with_cause(lang)}"))
