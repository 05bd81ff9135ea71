"""Readers and writers of one store at the same time."""

import errno

import pytest

from ascend_assets import InputError, query
from ascend_assets.history import job_tables, refresh
from ascend_assets.history.query import query as queries
from ascend_assets.service.ingest.moves import remove_run
from ascend_assets.service.ingest.status import run_status
from ascend_assets.service.materialize.run import RunPartition
from ascend_assets.store import locks
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.store.registry import open_registry
from tests.service.homes import catch_up, configured, make, register, write_night

FIRST, SECOND = "llm-20251103-020000", "llm-20251104-020000"


def test_someone_who_may_only_read_sees_a_running_run_as_running(home, root, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EACCES, "Permission denied")

    write_night(root / "llm", ranks=1)
    register(home, root)
    with RunPartition.writing(home, FIRST):
        monkeypatch.setattr(locks.FileLock, "acquire", refuse)  # Permissions do not hold for root.
        monkeypatch.setattr(locks.os, "access", lambda _, mode: mode != locks.os.W_OK)
        assert run_status(home, partition_statuses(home)[0], "en").state == "running"


def test_a_run_that_was_just_removed_is_not_made_again(home, root):
    write_night(root / "llm", ranks=1)
    catch_up(home, root)
    with open_registry(home.store) as registry:
        remove_run(home.store, registry, FIRST)
        with pytest.raises(InputError, match="no run called"):
            make(home, FIRST)
    assert not home.store.run_folder(FIRST).exists()


def refreshing_halfway(home, monkeypatch, module, reader):
    """Just before `reader` is first called, a refresh replaces some of the second run's tables."""
    original = getattr(module, reader)

    def interrupted(*args):
        monkeypatch.setattr(module, reader, original)
        filtered = configured(home.path, 'include_kernels = "MatMul"')
        make(filtered, SECOND, ["kernel_rows", "capture_digest", "captures"])
        return original(*args)

    monkeypatch.setattr(module, reader, interrupted)


@pytest.fixture
def two_runs(home, root):
    for night in range(2):
        write_night(root / "llm", night, ranks=1)
    catch_up(home, root)


def test_a_query_never_mixes_a_runs_old_tables_with_its_new_ones(home, two_runs, monkeypatch):
    refreshing_halfway(home, monkeypatch, queries, "_execute")
    sql = "SELECT run, c.kernels = o.kernels AS same FROM captures c JOIN overview o USING (run)"
    assert query(sql, home.path).to_numpy().tolist() == [[FIRST, True]]


def test_history_leaves_out_a_run_that_changes_while_it_is_read(home, two_runs, monkeypatch):
    refreshing_halfway(home, monkeypatch, job_tables, "read_across")
    assert list(refresh.refresh_history(home)["runs"]["run"]) == [FIRST]
