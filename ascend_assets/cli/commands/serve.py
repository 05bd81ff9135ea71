"""`ascend-assets serve`."""

import contextlib
import threading
from typing import Annotated

from ascend_assets.cli.console import stopping_on_signals, warn
from ascend_assets.cli.flags import Home, Host, port_option
from ascend_assets.core.errors import WriteError
from ascend_assets.core.resources import text
from ascend_assets.core.safe_names import escape_controls


def command(
    home: Home = None,
    port: Annotated[int, port_option("The port to listen on. 0 picks a free one.")] = 3001,
    host: Host = "127.0.0.1",
) -> None:
    """Serve the reports and the Prometheus metrics, without Dagster.

    Use it beside your own Dagster deployment, or a backfill from cron. Stop it with Ctrl-C.

    \b
    Example:
      ascend-assets serve --home ./home --port 3001
    """
    from ascend_assets.service.serving.access import access_for
    from ascend_assets.service.serving.listening import is_loopback, listen, url_of
    from ascend_assets.service.serving.report_server import serving_reports
    from ascend_assets.store.home import open_home
    from ascend_assets.store.server_state import running_server_state, save_report_url

    opened = open_home(home, create=False)
    settings = opened.settings
    with (
        contextlib.suppress(KeyboardInterrupt),
        stopping_on_signals(),
        listen(host, port, "--port") as listener,
    ):
        address, port = listener.getsockname()[:2]
        if not is_loopback(address):
            warn(text("up.exposed", settings.lang, address=address))
        if not running_server_state(opened):
            # Someone who may only read the home can serve it too.
            with contextlib.suppress(WriteError):
                save_report_url(opened, url_of(address, port))
        with serving_reports(opened, listener, access_for(settings, host, address)):
            url = settings.report_url or url_of(address, port)
            print(escape_controls(text("up.reports", settings.lang, url=url)), flush=True)
            threading.Event().wait()
