"""A web server for the store's pages, their tables and the metrics, and for nothing else."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import uvicorn
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from ascend_assets.core.errors import AscendAssetsError
from ascend_assets.core.safe_names import storable_text
from ascend_assets.profiling.report.documents import SUMMARY_FILE
from ascend_assets.render.data_table import Cell, Field, Row, data_table
from ascend_assets.render.page import render
from ascend_assets.report.page_paths import FLEET_FILE, report_file
from ascend_assets.service.serving.access import Access, guarded
from ascend_assets.service.serving.metrics import HomeCollector
from ascend_assets.store.home import Home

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
_STOP_SECONDS = 5
_CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def serving_reports(home: Home, listener: socket.socket, access: Access) -> Iterator[None]:
    metrics = Route("/metrics", partial(_metrics, home, HomeCollector(home)))
    app = Starlette(routes=[metrics, Route("/{name:path}", partial(_respond, home))])
    # A request is no news on the terminal of `up`, so only errors are logged.
    config = uvicorn.Config(
        guarded(app, access), log_config=None, log_level="error", lifespan="off", ws="none"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        thread.join(_STOP_SECONDS)


def _metrics(home: Home, collector: HomeCollector, _: Request) -> Response:
    """If the store cannot be read, the scrape fails. Missing samples would silence the alerts."""
    try:
        content = generate_latest(collector)
    except AscendAssetsError as error:
        cause = storable_text(error.message.render(home.settings.lang))
        return PlainTextResponse(cause, HTTPStatus.SERVICE_UNAVAILABLE, _HEADERS)
    return Response(content, headers=_HEADERS | {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _respond(home: Home, request: Request) -> Response:
    name = request.path_params["name"] or FLEET_FILE
    headers = _HEADERS | {"Content-Type": _content_type(name)}
    if file := _open_result(home.store.results, name):
        # From the open file, as a refresh may replace the one of that name at any moment.
        headers["Content-Length"] = str(os.fstat(file.fileno()).st_size)
        return StreamingResponse(_chunks(file), headers=headers)
    if name != FLEET_FILE:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    headers["Refresh"] = str(_INDEX_REFRESH_SECONDS)
    return Response(_index_page(home), headers=headers)


def _index_page(home: Home) -> str:
    """The first page of a home that has no fleet page yet: its finished runs."""

    def link(row: Row) -> Cell:
        return Cell(row["run"], href=report_file(row["run"]), detail=row["job"])

    lang, runs = home.settings.lang, home.store.complete_runs()
    rows = [(run.key, run.manifest.job, run.manifest.error) for run in runs]
    frame = pd.DataFrame(rows, columns=["run", "job", "error"], dtype=object)
    fields = [
        Field.worded("report.field.run", lang, link),
        Field.worded("up.index.error", lang, lambda row: Cell(row["error"] or "")),
    ]
    return render("service/serving/stored_index.html", lang, runs=data_table(frame, fields))


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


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
