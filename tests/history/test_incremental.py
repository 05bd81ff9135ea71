"""A refresh reads only the jobs that have changed, and gives what a first refresh would."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from ascend_assets.core.resources import thresholds
from ascend_assets.history import job_tables, refresh_due
from ascend_assets.history.labels import set_labels
from ascend_assets.history.refresh import refresh_history
from ascend_assets.store.history_files import save_accepted_runs
from ascend_assets.store.manifest import read_manifest, write_manifest
from ascend_assets.store.mutes import Mute, save_mutes
from benchmarks.history_simulation import FIRST_NIGHT, draw, tables_of
from tests.history.simulated import damage, set_overview, stored, straggle

NOW = FIRST_NIGHT + pd.Timedelta(days=7, hours=8)
CACHE = "history-cache.zip"

pytestmark = pytest.mark.usefixtures("few_diffs")


@pytest.fixture
def tables():
    """One card straggles in two jobs, and each of those gets a new operator."""
    jobs = slow, broken, _ = draw("slow", 8, 1), draw("broken", 8, 2), draw("short", 1, 3)
    slow.shapes[6:, 0] *= 1.3
    tables = tables_of(jobs)
    straggle(tables, slow, [7])
    straggle(tables, broken, [6])
    damage(tables, broken, [7])
    set_overview(tables, slow, (6, 7), cann_version="8.3.RC1")
    early = [*map(slow.run, range(4)), *map(broken.run, range(2))]
    for name in ("run_metrics", "step_costs"):
        rows = tables[name]
        tables[name] = rows[~(rows["run"].isin(early) & (rows["op_type"] == "Op19"))]
    return tables


@pytest.fixture
def jobs_read(monkeypatch):
    read, read_across = set(), job_tables.read_across

    def recording(table, sources):
        read.update(source.labels["job"] for source in sources)
        return read_across(table, sources)

    monkeypatch.setattr(job_tables, "read_across", recording)
    return read


def test_after_each_change_the_result_is_that_of_a_first_refresh(tmp_path, tables, jobs_read):
    config = tmp_path / "config.toml"
    config.write_text("late_ranks_seconds = 0\n")
    store = stored(tmp_path, tables, set(tables["overview"]["run"]) - {"slow-0007"}).store
    refresh_history(tmp_path, now=NOW)

    def check(*changed_jobs, now=NOW):
        jobs_read.clear()
        history = refresh_history(tmp_path, now=now)
        assert jobs_read == set(changed_jobs)
        (store.path / CACHE).unlink()
        fresh = refresh_history(tmp_path, now=now)
        assert fresh.written == ()
        for name, rows in history.tables.items():
            pd.testing.assert_frame_equal(rows, fresh[name])
        return history

    stored(tmp_path, tables, ["slow-0007"])
    history = check("slow")
    assert history["repeat_stragglers"]["jobs"].tolist() == ["broken, slow"]
    assert history["new_operators"]["job"].tolist() == ["slow", "broken"]

    save_mutes(store, [Mute(1, "slow", "alert", "regression", None, "known", 0, None)])
    history = check(now=NOW + pd.Timedelta(days=3))
    assert history["jobs"]["overdue"].sum() == 2
    assert {(a.job, a.kind) for a in history.alerts if a.mute} == {("slow", "regression")}

    save_accepted_runs(store, {"slow-0007"})
    set_labels(store, "short-0000", ["commit=abc"])
    history = check("slow", "short")
    assert "slow" not in set(history.open_slowdowns["job"])
    assert history["runs"]["commit"].dropna().tolist() == ["abc"]

    config.write_text(config.read_text() + '[[jobs]]\nmatch = "broken"\nexpected_ranks = 9')
    renamed = store.run_folder("short-0000")
    write_manifest(renamed, replace(read_manifest(renamed), job="a"))
    shutil.rmtree(store.run_folder("slow-0000"))
    runs = check("broken", "a", "slow")["runs"]
    assert runs.groupby("job")["sound"].sum().to_dict() == {"a": 1, "broken": 0, "slow": 7}


def test_the_language_thresholds_and_decoders_concern_every_job(tmp_path, jobs_read, monkeypatch):
    stored(tmp_path, tables_of([draw("job", 1, 1)]))

    def is_read():
        jobs_read.clear()
        refresh_history(tmp_path, now=NOW)
        return jobs_read == {"job"}

    assert is_read() and not is_read()
    (tmp_path / "config.toml").write_text('lang = "zh"')
    assert is_read()
    monkeypatch.setitem(thresholds("history")["flag"], "share", 0.5)
    assert is_read()
    monkeypatch.setattr(refresh_due, "group_version", lambda group: [group])
    assert is_read()


def test_damage_after_a_refresh_is_noticed(tmp_path):
    store = stored(tmp_path, tables_of([draw("job", 2, 1)])).store
    regressions = refresh_history(tmp_path, now=NOW)["regressions"]
    table = store.results / "history/regressions.csv"
    whole, cached = table.read_bytes(), bytearray((store.path / CACHE).read_bytes())
    table.unlink()
    cached[len(cached) // 2] ^= 1
    (store.path / CACHE).write_bytes(cached)
    assert refresh_history(tmp_path, now=NOW)["regressions"].equals(regressions)
    assert table.read_bytes() == whole

    (store.run_folder("job-0001") / "overview.parquet").write_bytes(b"PAR1 cut")
    history = refresh_history(tmp_path, now=NOW)
    assert history["runs"]["run"].tolist() == ["job-0000"] and len(history.problems) == 1
