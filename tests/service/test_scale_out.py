"""A real Dask cluster and a real PostgreSQL, on loopback."""

import contextlib
import os
import stat
import sys
from functools import partial

import loky
import pytest

from ascend_assets.captures.discovery.find_runs import find_runs
from ascend_assets.core.errors import InputError
from ascend_assets.core.options import Filter
from ascend_assets.core.resources import thresholds
from ascend_assets.defs.instance import open_instance
from ascend_assets.profiling.digest import parallel
from ascend_assets.profiling.digest.parallel import read_captures
from ascend_assets.service.materialize.dask_cluster import dask_executor
from tests.service.homes import (
    QUICK_DAEMON,
    assert_tables_equal_analyze,
    configured,
    wait_for,
    write_night,
)
from tests.service.postgres import PASSWORD
from tests.service.product import free_port, have_ended, kill_all, run, started, up

KEY = "llm-20251103-020000"

# What a worker or a reader process loads first: kill -9 when it comes to a capture of these ranks.
DOOM = """
import os, signal
from ascend_assets.captures.rows.parse_capture import parse_capture as read
from ascend_assets.profiling.digest import parallel
def doomed(capture, *rest):
    if capture.info.rank in {ranks}:
        os.kill(os.getpid(), signal.SIGKILL)
    return read(capture, *rest)
parallel.parse_capture = doomed
"""
WITHOUT_OUR_PACKAGE = "import sys; sys.modules['ascend_assets'] = None"
OLDER_VERSION = "from ascend_assets.profiling.digest import digest; digest.DIGEST_VERSION -= 1"


@contextlib.contextmanager
def dask_cluster(folder, *preloads, allowed_failures=3):
    """The scheduler's address, and a worker for each of `preloads`, which is code that it runs."""
    from distributed import Client

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", port, *loopback]
    worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, *loopback]
    worker += ["--no-nanny", "--nthreads", 1, "--local-directory", folder]
    commands = [(scheduler, WITHOUT_OUR_PACKAGE), *((worker, code) for code in preloads)]
    variables = os.environ | {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": str(allowed_failures)
    }
    with contextlib.ExitStack() as stack:
        processes = []
        for number, (command, code) in enumerate(commands):
            (preload := folder / f"preload{number}.py").write_text(code)
            process = started(
                [*command, "--preload", preload], folder / f"{number}.log", env=variables
            )
            processes.append(stack.enter_context(process))
        with Client(address, timeout=300, set_as_default=False) as client:
            client.wait_for_workers(len(preloads), timeout=300)
        yield address, processes[1:]


def captures_of(root, ranks):
    write_night(root / "llm", ranks=ranks)
    return find_runs(root).runs[0].captures


def lost_ranks(captures, **engine):
    """Those whose reader was killed. Every other capture must have been read, and once."""
    readings = sorted(read_captures(captures, Filter(), **engine), key=lambda pair: pair[0])
    digests = [(position, reading.digest) for position, reading in readings]
    assert [position for position, _ in digests] == list(range(len(captures)))
    lost = [(captures[position], digest) for position, digest in digests if not digest.parts]
    for capture, digest in lost:
        (found,) = digest.problems
        assert found.severity == "error"
        assert f"read {capture.name} was killed" in found.message.render()
    return [capture.info.rank for capture, _ in lost]


@pytest.mark.service
def test_dask_gives_the_local_tables_although_a_worker_is_killed(tmp_path, root):
    with dask_cluster(tmp_path, "", DOOM.format(ranks=range(8))) as (address, (_, doomed)):
        home = configured(tmp_path / "home", f'dask_scheduler = "{address}"')
        write_night(root / "llm", ranks=8)
        result = run("backfill", root, "--home", home.path)
        assert result.returncode == 0, result.stderr
        assert doomed.poll() == -9
    assert_tables_equal_analyze(home, KEY, root)


@pytest.mark.service
def test_a_capture_that_kills_workers_is_named_and_the_last_death_ends_the_wait(
    tmp_path, root, monkeypatch
):
    captures = captures_of(root, 3)
    workers = [DOOM.format(ranks=[1])] * 2
    with dask_cluster(tmp_path, *workers, allowed_failures=0) as (address, processes):
        monkeypatch.setitem(thresholds("operation"), "dask_patience_seconds", 3)
        with dask_executor(address) as executor:
            assert lost_ranks(captures[1:2], executor=executor) == [1]
            assert lost_ranks(captures[::2], executor=executor) == []
            kill_all(processes)
            wait_for(lambda: have_ended(processes))
            with pytest.raises(InputError, match="had no worker for 3 s"):
                lost_ranks(captures, executor=executor)


@pytest.mark.service
def test_a_worker_with_another_version_is_refused(tmp_path, root):
    captures = captures_of(root, 1)
    with (
        dask_cluster(tmp_path, OLDER_VERSION) as (address, _),
        dask_executor(address) as executor,
        pytest.raises(InputError, match=r"worker tcp://127\.0\.0\.1:\d+ does not have"),
    ):
        lost_ranks(captures, executor=executor)


def test_a_capture_that_kills_a_local_reader_is_named_and_the_rest_are_read(root, monkeypatch):
    captures = captures_of(root, 8)
    monkeypatch.setattr(parallel, "_BYTES_PER_PROCESS", 1)
    for name in ("ProcessPoolExecutor", "get_reusable_executor"):
        doom = {"initializer": exec, "initargs": (DOOM.format(ranks=[1]), {})}
        monkeypatch.setattr(loky, name, partial(getattr(loky, name), **doom))
    assert lost_ranks(captures, workers=2) == [1]


@pytest.mark.service
def test_postgres_holds_the_records_of_backfill_and_up(postgres, tmp_path, root, monkeypatch):
    home = configured(tmp_path / "home", QUICK_DAEMON + "settle_seconds = 0")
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
        wait_for(lambda: server.statuses() == ["SUCCESS"] * 2, pause=1)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in file.read_bytes() for file in files)
    assert not list((home.path / "dagster").rglob("*.db"))


@pytest.mark.service
def test_a_password_in_the_dagster_setting_reaches_no_other_file_and_no_page(
    postgres, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    url = postgres.replace("postgresql:", "postgresql+psycopg2:")
    home = configured(tmp_path, f'dagster.storage.postgres.postgres_url = "{url}"')
    copy = tmp_path / "dagster" / "dagster.yaml"
    copy.parent.mkdir()
    copy.write_text(url)
    copy.chmod(0o644)
    with open_instance(home) as instance:
        assert instance.get_runs_count() == 0
        shown_in_the_ui = instance.info_str()
    assert "Postgres" in shown_in_the_ui
    assert PASSWORD not in shown_in_the_ui + copy.read_text()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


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
