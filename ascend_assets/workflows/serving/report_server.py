"""A web server for the store's pages and their tables, and for nothing else."""

import contextlib
import os
import shutil
import socket
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from ascend_assets.report.history.links import FLEET_FILE
from ascend_assets.report.run.files import SUMMARY_FILE
from ascend_assets.report.stored_index import stored_index_html
from ascend_assets.workflows.home import Home

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    SUMMARY_FILE: "application/json",
}
_HEADERS = {
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    # The pages are self-contained, so they need no right to load or send anything.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
    ),
}
_INDEX_REFRESH_SECONDS = 5


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, home: Home, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.home = listener, home


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    server_version, sys_version = "ascend-assets", ""
    timeout = 60

    def do_GET(self) -> None:
        home = self.server.home
        name = unquote(self.path.partition("?")[0]).removeprefix("/") or FLEET_FILE
        if file := _open_result(home.store.results, name):
            self._send(file, {"Content-Type": _content_type(name)})
        elif name == FLEET_FILE:
            runs = [(r.key, r.marker.job, r.marker.error) for r in home.store.complete_runs()]
            page = BytesIO(stored_index_html(runs, home.settings.lang).encode())
            headers = {"Content-Type": _content_type(name), "Refresh": str(_INDEX_REFRESH_SECONDS)}
            self._send(page, headers)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def _send(self, content: BinaryIO, headers: dict[str, str]) -> None:
        with content, contextlib.suppress(ConnectionError):
            self.send_response(HTTPStatus.OK)
            size = {"Content-Length": str(content.seek(0, os.SEEK_END))}
            for header in (_HEADERS | headers | size).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                content.seek(0)
                shutil.copyfileobj(content, self.wfile)

    def log_message(self, format: str, *args: Any) -> None:
        """A request is no news on the terminal of `up`."""


@contextlib.contextmanager
def serving_reports(home: Home, listener: socket.socket) -> Iterator[None]:
    with _Server(home, listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _content_type(name: str) -> str:
    path = Path(name)
    return _TYPES.get(path.suffix) or _TYPES.get(path.name, "")


def _open_result(results: Path, name: str) -> BinaryIO | None:
    """Only a file of a known type in `results`, reached by no link and no hidden name."""
    parts = name.split("/")
    if not _content_type(name) or any(not part or part.startswith(".") for part in parts):
        return None
    try:
        path = results.resolve().joinpath(*parts)
        return path.open("rb") if path.is_file() and path.resolve() == path else None
    except (OSError, ValueError):
        return None
