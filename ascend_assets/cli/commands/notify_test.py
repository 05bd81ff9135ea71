"""`ascend-assets notify-test`."""

from typing import Annotated

import typer

from ascend_assets.cli.console import FAILED
from ascend_assets.cli.flags import Home, HomeLang, option
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    job: Annotated[
        str | None, option("NAME", "Send only to the targets that get this job's alerts.")
    ] = None,
    home: Home = None,
    lang: HomeLang = None,
) -> None:
    """Send a test message to every notification target.

    Prints whether each target accepted it, and exits with 1 if one did not.

    \b
    Example:
      ascend-assets notify-test --job llm-pretrain
    """
    from ascend_assets.history.alerts.notify import send_test
    from ascend_assets.store.home import open_home

    opened = open_home(home, create=False)
    lang, results = lang or opened.settings.lang, send_test(opened, job)
    for place, cause in results:
        key = "notify.test.refused" if cause else "notify.test.accepted"
        print(escape_controls(text(key, lang, place=place, cause=cause)))
    if any(cause for _, cause in results):
        raise typer.Exit(FAILED)
