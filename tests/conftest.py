import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ascend_assets.cli.main import build_app
from ascend_assets.core.process_setup import tune_gc

tune_gc()
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files with slow tests go first and short files last, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("service")}
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path not in slow, -sizes[item.path], item.path))


@pytest.fixture(scope="session")
def corpus():
    """Real captures, read in place: `captures/` and `kernel/`. Never write below it."""
    path = os.environ.get("ASCEND_ASSETS_CORPUS")
    if not path:
        pytest.skip("set ASCEND_ASSETS_CORPUS to test on real captures")
    assert (Path(path) / "captures").is_dir(), f"{path} has no captures folder"
    return Path(path).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep tests away from the user's own home, and telemetry off."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASCEND_ASSETS_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
        patch.delenv("DAGSTER_HOME", raising=False)
        patch.setenv("TZ", "UTC")  # Pages show this machine's time unless a test sets a zone.
        time.tzset()
        yield


@pytest.fixture
def cli(capsys):
    """Run `ascend-assets` in this process, which spares the imports. A traceback fails the test."""

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            build_app()([str(arg) for arg in args], prog_name="ascend-assets")
        captured = capsys.readouterr()
        return subprocess.CompletedProcess(args, stopped.value.code or 0, *captured)

    return run


@pytest.fixture(scope="module")
def chromium():
    # Not for the whole session: Playwright's event loop would get in the way of Dagster and Dask.
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("ASCEND_ASSETS_CHROMIUM"), "chromium", "chromium-browser", "chrome")
    program = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A laptop-sized tab with the network off. Anything on its console fails the test."""
    context = chromium.new_context(offline=True, viewport={"width": 1366, "height": 860})
    tab = context.new_page()
    complaints = []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", lambda error: complaints.append(str(error)))
    tab.on("requestfailed", lambda request: complaints.append(request.url))
    yield tab
    context.close()
    assert complaints == []


@pytest.fixture(scope="session")
def programs():
    """The folder with the installed `ascend-assets` and the four scripts."""
    return Path(sys.executable).parent
