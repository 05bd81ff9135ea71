"""A real Dask cluster and a real PostgreSQL, on loopback."""

import contextlib
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ascend_assets.data import thresholds
from tests.operation.homes import assert_tables_equal_analyze, configured, wait_for, write_night
from tests.operation.product import free_port, run, started, up

KEY = "llm-20251103-020000"
PASSWORD = "correct-horse"

# Loaded by the worker that is to die: kill -9 in the middle of its first capture.
DOOM = """
import os, signal
from ascend_assets.workflows import digesting
digesting.digest_capture = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def dask_cluster(tmp_path):
    """The scheduler's address, and the doomed one of its two workers."""
    from distributed import Client

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", port, *loopback]
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, *loopback]
    worker += ["--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
    (tmp_path / "doom.py").write_text(DOOM)
    with (
        started(scheduler, tmp_path / "scheduler.log"),
        started(worker, tmp_path / "worker.log"),
        started([*worker, "--preload", tmp_path / "doom.py"], tmp_path / "doomed.log") as doomed,
    ):
        with Client(address, timeout=300, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield address, doomed


@pytest.mark.service
def test_dask_gives_the_local_tables_although_a_worker_is_killed(dask_cluster, tmp_path, root):
    address, doomed = dask_cluster
    home = configured(tmp_path / "home", f'dask_scheduler = "{address}"')
    write_night(root / "llm", ranks=8)
    result = run("backfill", root, "--home", home.path)
    assert result.returncode == 0, result.stderr
    assert doomed.poll() == -9
    assert_tables_equal_analyze(home, KEY, root)


@pytest.fixture
def postgres():
    """The URL of a new server."""
    installed = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    initdb = next(filter(None, installed), None)
    if initdb is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    programs, port = Path(initdb).parent, free_port()
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
    user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.chown(folder, user or -1, -1)
        (folder / "password").write_text(PASSWORD)
        create = [initdb, "-D", "data", "-U", "tester", "-A", "scram-sha-256", "-E", "UTF8", "-N"]
        create += ["--pwfile", "password"]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with started(serve, folder / "log", cwd=folder, user=user) as server:
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(60)


@pytest.mark.service
def test_postgres_holds_the_records_of_backfill_and_up(postgres, tmp_path, root, monkeypatch):
    home = configured(tmp_path / "home", "settle_seconds = 0\nsensor_interval_seconds = 2")
    monkeypatch.setenv("ASCEND_ASSETS_POSTGRES_URL", postgres.replace(PASSWORD, "wrong-horse"))
    write_night(root / "llm")
    refused = run("backfill", root, "--home", home.path)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "PostgreSQL" in refused.stderr and "horse" not in refused.stderr

    monkeypatch.setenv("ASCEND_ASSETS_POSTGRES_URL", postgres)
    assert run("backfill", "--home", home.path).returncode == 0
    assert_tables_equal_analyze(home, KEY, root)
    write_night(root / "vit")
    with up(home) as server:
        wait_for(lambda: server.statuses() == ["SUCCESS"] * 2, pause=2)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in file.read_bytes() for file in files)
    assert not list((home.path / "dagster").rglob("*.db"))


def test_an_unreachable_scheduler_is_one_sentence(tmp_path, root, cli, monkeypatch):
    monkeypatch.setitem(thresholds("operation"), "dask_patience_seconds", 1)
    home = configured(tmp_path / "home", f'dask_scheduler = "tcp://127.0.0.1:{free_port()}"')
    write_night(root / "llm")
    result = cli("backfill", root, "--home", home.path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "did not answer" in result.stderr


@pytest.mark.parametrize(
    ("setting", "module", "extra"),
    [
        ('dask_scheduler = "tcp://127.0.0.1:1"', "distributed", "dask"),
        ('postgres_url = "postgresql://127.0.0.1:1/x"', "dagster_postgres", "postgres"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, root, cli, monkeypatch, setting, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    write_night(root / "llm")
    result = cli("backfill", root, "--home", configured(tmp_path / "home", setting).path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"pip install 'ascend-assets[{extra}]'" in result.stderr
