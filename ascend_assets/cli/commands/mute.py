"""`ascend-assets mute`."""

from typing import Annotated

import typer

from ascend_assets.cli.flags import Home, HomeLang, option
from ascend_assets.core.errors import UsageError
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[SUBJECT]", help="A job, a root, or a card as HOST:DEVICE."),
    ] = None,
    alert: Annotated[str | None, option("EVENT", "The alert to mute, such as regression.")] = None,
    finding: Annotated[
        str | None, option("KIND", "The finding to mute. The job's page gives its kind.")
    ] = None,
    operator: Annotated[str | None, option("TYPE", "Mute it for this operator type only.")] = None,
    reason: Annotated[str | None, option("TEXT", "Why it is muted. The pages show this.")] = None,
    until: Annotated[
        str | None, option("DATE", "The mute's last day, such as 2027-01-31. Default: no end.")
    ] = None,
    list_mutes: Annotated[bool, typer.Option("--list", help="List all mutes.")] = False,
    undo: Annotated[int | None, option("NUMBER", "Remove the mute with this number.")] = None,
    home: Home = None,
    lang: HomeLang = None,
) -> None:
    """Mute an alert or a finding that you already know about.

    A muted alert sends no notification. Muted alerts and findings stay on the pages, folded, with
    your reason. If the problem is still open when the mute ends, its alert is sent.

    \b
    Example:
      ascend-assets mute llm --alert regression --reason "fix in review" --until 2027-01-31
      ascend-assets mute node-2:5 --alert slow_card --reason "replacement ordered"
      ascend-assets mute --list
      ascend-assets mute --undo 1
    """
    if [subject is not None, list_mutes, undo is not None].count(True) != 1:
        raise UsageError("mute.usage")

    from ascend_assets.history.alerts import muting
    from ascend_assets.render.terminal import aligned
    from ascend_assets.store.home import open_home
    from ascend_assets.store.mutes import read_mutes

    opened = open_home(home, create=False)
    lang, zone = lang or opened.settings.lang, opened.settings.options.time_zone
    if subject is not None:
        end = muting.mute_end(until, zone) if until is not None else None
        mute, covered = muting.add_mute(
            opened, subject, reason or "", alert=alert, finding=finding, op_type=operator, until=end
        )
        mutes, outcome = [mute], "added" if covered else "added_ahead"
    elif undo is not None:
        mutes, outcome = [muting.undo_mute(opened, undo)], "undone"
    else:
        mutes = read_mutes(opened.store)
        outcome = "listed" if mutes else "none"
    print(text(f"mute.{outcome}", lang))
    for line in aligned([muting.mute_columns(each, zone, lang) for each in mutes]):
        print(escape_controls(f"  {line}"))
