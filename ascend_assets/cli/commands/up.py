"""`ascend-assets up`."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ascend_assets.cli.console import stopping_on_signals, warn
from ascend_assets.cli.flags import Home as HomeFlag
from ascend_assets.cli.flags import Host, port_option
from ascend_assets.core.bucket_paths import is_placeholder
from ascend_assets.core.errors import InputError
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls

if TYPE_CHECKING:
    from ascend_assets.service.serving.processes import ProcessGroup
    from ascend_assets.store.home import Home
    from ascend_assets.store.server_state import ServerState

_POLL_SECONDS = 0.2
# `status` takes the lock briefly to test it, so wait a little.
_LOCK_SECONDS = 2


def command(
    roots: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[ROOT]...", help="Folders or s3:// URLs to watch, from now on."),
    ] = None,
    home: HomeFlag = None,
    port: Annotated[int, port_option("The port of the Dagster UI. 0 picks a free one.")] = 3000,
    report_port: Annotated[
        int | None, port_option("The port of the reports and metrics. Default: --port + 1.")
    ] = None,
    host: Host = "127.0.0.1",
    demo: Annotated[
        bool, typer.Option("--demo", help="Also write a synthetic archive, and analyse it.")
    ] = False,
) -> None:
    """Watch folders, and analyse each new run as it arrives.

    It also serves the Dagster UI, the reports and the Prometheus metrics. Stop it with Ctrl-C
    or SIGTERM.

    \b
    Example:
      ascend-assets up /data/profiles --home ./home
      ascend-assets up --demo
    """
    with contextlib.suppress(KeyboardInterrupt), stopping_on_signals():
        from ascend_assets.history.alerts.targets import check_targets
        from ascend_assets.service.serving.demo_home import demo_home_path
        from ascend_assets.service.serving.listening import listen, listen_beside
        from ascend_assets.store.home import open_home

        opened = open_home(demo_home_path(home) if demo else home)
        check_targets(opened.settings)
        with _exclusive_lock(opened), listen(host, port, "--port") as ui:
            reports = (
                listen_beside(host, ui.getsockname()[1], "--report-port")
                if report_port is None
                else listen(host, report_port, "--report-port")
            )
            with reports:
                _serve(opened, roots or [], host, ui, reports, demo)


def _serve(
    home: "Home",
    roots: list[Path],
    host: str,
    ui: socket.socket,
    reports: socket.socket,
    demo: bool,
) -> None:
    from ascend_assets.defs.services import dagster_processes, start_dagster
    from ascend_assets.history.alerts.monitoring import up_watchdog
    from ascend_assets.service.ingest.buckets import list_new_buckets
    from ascend_assets.service.serving.access import access_for
    from ascend_assets.service.serving.demo_home import demo_root
    from ascend_assets.service.serving.listening import url_of
    from ascend_assets.service.serving.report_server import serving_reports
    from ascend_assets.store.server_state import ServerState, save_server_state
    from ascend_assets.synthetic.demo import REGRESSED_JOB

    address, port = ui.getsockname()[:2]
    report_url = url_of(address, reports.getsockname()[1])
    server = ServerState(os.getpid(), time.time(), url_of(address, port), report_url)
    access = access_for(home.settings, host, address)
    list_new_buckets(home, roots)
    home.remember(roots)
    _warn_of_setup(home, address, demo)
    warn(text("up.starting", home.settings.lang, home=home.path))
    save_server_state(home, server)
    with (
        up_watchdog(home),
        serving_reports(home, reports, access),
        dagster_processes(home) as group,
    ):
        if demo:
            # Backfill in one process. The daemon starts one per run, which is much slower.
            home.remember([root := demo_root(home)])
            group.start("demo", "ascend_assets", "backfill", root, "--first", REGRESSED_JOB)
        ui.close()
        with contextlib.suppress(KeyboardInterrupt):
            start_dagster(group, address, port, access, report_url, partial(_wait_until, group))
            _announce(home, server, demo)
            _wait_until(group, lambda: False)
        warn(text("up.stopping", home.settings.lang))


def _warn_of_setup(home: "Home", address: str, demo: bool) -> None:
    from ascend_assets.service.materialize.dask_cluster import require_dask
    from ascend_assets.service.serving.listening import is_loopback
    from ascend_assets.store.registry import open_registry

    lang = home.settings.lang
    if home.settings.dask_scheduler:
        require_dask()
    if not is_loopback(address):
        warn(text("up.exposed", lang, address=address))
    if not (demo or home.roots()):
        warn(text("operation.no_roots", lang, home=home.path))
    with open_registry(home.store) as registry:
        moved = {root.path for root in registry.roots() if root.has_moved}
    for root in home.roots():
        if not (root.path.exists() or root.path in moved or is_placeholder(root.path)):
            warn(text("operation.root_unreachable", lang, path=root.path))


def _announce(home: "Home", server: "ServerState", demo: bool) -> None:
    lang = home.settings.lang
    lines = [
        text("up.ui", lang, url=server.ui_url),
        text("up.reports", lang, url=home.settings.report_url or server.report_url),
        *(text("up.watching", lang, path=root.path) for root in home.roots()),
        text("up.demo" if demo else "up.settle", lang, seconds=home.settings.settle_seconds),
    ]
    print(escape_controls("\n".join(lines)), flush=True)


def _wait_until(group: "ProcessGroup", condition: Callable[[], bool]) -> None:
    while not condition():
        group.require_alive()
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _exclusive_lock(home: "Home") -> Iterator[None]:
    from ascend_assets.store.locks import locked
    from ascend_assets.store.server_state import last_server_state, up_lock_file

    with locked(up_lock_file(home), _LOCK_SECONDS) as acquired:
        if not acquired:
            other = last_server_state(home)
            pid, url = (other.pid, other.ui_url) if other else ("?", "?")
            raise InputError("up.already", home=str(home.path), pid=pid, url=url)
        yield
