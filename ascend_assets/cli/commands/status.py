"""`ascend-assets status`."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ascend_assets.cli.console import GATE_TRIPPED, warn
from ascend_assets.cli.flags import Home, HomeLang
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.service.ingest.status import CaptureStatus, RunStatus, Status

_MOST_READY_LISTED = 64
_NORMAL_CAPTURE_STATES = ("ready", "gone", "overwritten", "copy")
_NORMAL_KERNEL_STATES = ("done", "new", "waiting", "running")


def command(
    home: Home = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every capture, also those without a problem.")
    ] = False,
    form: Annotated[
        Literal["text", "json"],
        typer.Option("--format", help="The output format. JSON lists every capture."),
    ] = "text",
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Exit with 3 if a root is unreachable, or a run failed or is unusable."
        ),
    ] = False,
    lang: HomeLang = None,
) -> None:
    """Show the state of every root, run and capture, and the disk in use.

    \b
    Example:
      ascend-assets status --home ./home
      ascend-assets status --check
    """
    from ascend_assets.history.alerts.targets import check_targets
    from ascend_assets.render.formats import size
    from ascend_assets.service.ingest.status import status
    from ascend_assets.store.history_files import read_refresh_state
    from ascend_assets.store.home import open_home
    from ascend_assets.store.server_state import running_server_state, team_daemon_silence

    opened = open_home(home, create=False)
    check_targets(opened.settings)
    lang = lang or opened.settings.lang
    problems = read_refresh_state(opened.store).problems
    found, server = status(opened, lang), running_server_state(opened)
    if form == "json":
        head = {"home": str(opened.path), "up": server and asdict(server), "problems": problems}
        print(json.dumps(head | asdict(found), indent=2))
    else:
        state = text("status.up", lang, **asdict(server)) if server else text("status.down", lang)
        if not server and (seconds := team_daemon_silence(opened)) is not None:
            state = text("status.team_daemon", lang, seconds=seconds)
        sizes = {part: size(count) for part, count in asdict(found.disk).items()}
        disk = text("status.disk", lang, **sizes)
        heading = [text("status.home", lang, path=opened.path), disk, state, *problems]
        for line in (*heading, *_lines(found, everything, lang)):
            print(escape_controls(line).replace("\n", r"\n"))
    if check and found.faults:
        for fault in found.faults:
            warn(text("status.check_failed", lang, fault=fault))
        raise typer.Exit(GATE_TRIPPED)


def _lines(found: "Status", everything: bool, lang: Language) -> Iterator[str]:
    for root in found.roots:
        state = _state_text(root.state, lang)
        yield text("status.root", lang, name=root.root, path=root.path, state=state)
        yield from (f"  {note}" for note in root.notes)
    members = defaultdict(list)
    for capture in found.captures:
        members[capture.run].append(capture)
    everything = everything or len(found.captures) + len(found.kernels) <= _MOST_READY_LISTED
    job = None
    for run in found.runs:
        if run.job != job:
            job = run.job
            yield from ("", job)
        yield from _run_lines(run, members[run.run], everything, lang)
    if members[None]:
        yield from ("", text("status.no_run_yet", lang))
        yield from _capture_lines(members[None], "  ", lang)
    if found.kernels:
        states = _state_counts(found.kernels, lang)
        yield from ("", text("kernel.command.status", lang, states=states))
    for kernel in found.kernels:
        if everything or kernel.state not in _NORMAL_KERNEL_STATES:
            yield f"  {kernel.run}  {_state_text(kernel.state, lang)}  {kernel.evidence}"
            yield from [f"    {kernel.note}"] if kernel.note else []
    yield ""
    yield text("status.runs", lang, states=_state_counts(found.runs, lang))


def _run_lines(
    run: "RunStatus", captures: Sequence["CaptureStatus"], everything: bool, lang: Language
) -> Iterator[str]:
    counted = text("status.captures", lang, states=_state_counts(captures, lang))
    yield f"  {run.run}  {_state_text(run.state, lang)}  {counted}"
    listed = [each for each in captures if everything or each.state not in _NORMAL_CAPTURE_STATES]
    if run.note and all(run.note != each.note for each in listed):
        yield f"    {run.note}"
    if run.overrides:
        options = ", ".join(f"{name} = {value!r}" for name, value in run.overrides.items())
        yield "    " + text("status.overrides", lang, options=options)
    yield from _capture_lines(listed, "    ", lang)


def _capture_lines(
    captures: Sequence["CaptureStatus"], indent: str, lang: Language
) -> Iterator[str]:
    for capture in captures:
        yield f"{indent}{capture.capture}  {_state_text(capture.state, lang)}"
        if capture.note:
            yield f"{indent}  {capture.note}"


def _state_counts(items: Sequence["RunStatus | CaptureStatus"], lang: Language) -> str:
    counts = Counter(item.state for item in items).most_common()
    return ", ".join(f"{count} {_state_text(state, lang)}" for state, count in counts) or "0"


def _state_text(state: str, lang: Language) -> str:
    return text(f"status.state.{state}", lang)
