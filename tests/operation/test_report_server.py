import http.client
import socket
from contextlib import closing

import pytest

from ascend_assets.store.marker import Marker, write_marker
from ascend_assets.workflows.serving.report_server import serving_reports


@pytest.fixture
def get(home):
    folder = home.store.run_folder("night")
    write_marker(folder, Marker("<script>job", "/", "", {}, {}, made_at=0))
    for name in ("report.html", "summary.json", "table.parquet", "other.json", ".hidden.csv"):
        (folder / name).write_text(name)
    (home.path / "secret.html").write_text("secret")
    (folder / "link.html").symlink_to(home.path / "secret.html")
    listener = socket.create_server(("127.0.0.1", 0))

    def request(path):
        with closing(http.client.HTTPConnection(*listener.getsockname())) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    with serving_reports(home, listener):
        yield request


def test_reports_are_served_and_nothing_else_is(get, home):
    assert get("/runs/night/report.html?x=1") == (200, "report.html")
    assert get("/runs/night/summary.json") == (200, "summary.json")
    in_the_run = ("", "table.parquet", "other.json", ".hidden.csv", ".made.json", "link.html")
    for path in (
        *(f"/runs/night/{name}" for name in in_the_run),
        "/../../secret.html",
        "/%2e%2e/%2e%2e/secret.html",
        "/runs/..%2f..%2f..%2fsecret.html",
        f"/{home.path}/secret.html",
        "/../../config.toml",
        "/../registry.sqlite",
        "/a%00.html",
        f"/{'a' * 5000}.html",
    ):
        assert get(path)[0] == 404, path


def test_the_runs_are_listed_until_there_is_a_fleet_page(get, home):
    page = get("/")[1]
    assert 'href="runs/night/op_analysis_combined.html"' in page
    assert "&lt;script&gt;job" in page
    (home.store.results / "index.html").write_text("fleet")
    assert get("/") == (200, "fleet")
