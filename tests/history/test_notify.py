"""Notifications, against a webhook on loopback."""

import logging

import pandas as pd
import pytest

from ascend_assets.data import thresholds
from ascend_assets.workflows.history.due import is_due
from ascend_assets.workflows.history.notify import close_round
from ascend_assets.workflows.history.refresh import refresh_history
from ascend_assets.workflows.home import open_home
from benchmarks.history_simulation import draw, tables_of
from tests.history.simulated import make_unusable, set_overview, stored, straggle

REGRESSION = "Regression in job"


@pytest.fixture(autouse=True)
def few_diffs(monkeypatch):
    for limit in ("all_diffs_up_to", "newest_diffs"):
        monkeypatch.setitem(thresholds("history")["pages"], limit, 0)


@pytest.fixture
def job():
    job = draw("job", 9, 1)
    job.shapes[5:, 0] *= 1.3
    return job


def after(folder, tables, runs=None, **how):
    home = stored(folder, tables, runs)
    return close_round(home, refresh_history(home), **how)


def test_nothing_is_sent_or_kept_until_it_is_configured(tmp_path, job):
    assert after(tmp_path, tables_of([job])) == []
    assert not (tmp_path / "store/outbox.json").exists()


def test_a_regression_is_told_once_when_it_is_confirmed(tmp_path, job, webhook):
    tables, sent = tables_of([job]), []
    for nights in (range(6), [6], [7, 8]):
        after(tmp_path, tables, map(job.run, nights))
        sent.append(len(webhook.received))
    assert sent == [0, 1, 1]
    (_, body), *_ = webhook.received
    assert body["title"] == REGRESSION
    assert "Op0" in body["message"] and "since 2025-01-06" in body["message"]


def test_a_regression_that_comes_back_is_told_again(tmp_path, webhook):
    job = draw("job", 10, 1)
    job.shapes[[5, 6, 8, 9], 0] *= 1.3
    for nights in (range(7), range(7, 10)):
        after(tmp_path, tables_of([job]), map(job.run, nights))
    assert webhook.titles() == [REGRESSION] * 2


def test_older_runs_that_move_its_beginning_do_not_repeat_it(tmp_path, job, webhook):
    for nights in ([0, 1, 2, 3, 4, 7, 8], [5, 6]):
        after(tmp_path, tables_of([job]), map(job.run, nights))
    assert webhook.titles() == [REGRESSION]


def test_a_backfill_tells_only_what_holds_now(tmp_path, webhook):
    job, retired = draw("job", 20, 1), draw("retired", 3, 2)
    job.shapes[6:9, 0] *= 1.3
    tables = tables_of([job, retired])
    make_unusable(tables, job, (10, 11, 12, 19))
    make_unusable(tables, retired, [2])
    straggle(tables, job, (1, 2, 3), host="repaired")
    straggle(tables, job, range(13, 19))
    after(tmp_path, tables, map(job.run, range(11)), quietly=True)
    assert is_due(open_home(tmp_path))
    after(tmp_path, tables)
    after(tmp_path, tables, [])
    assert webhook.titles() == ["Unusable run of job", "Repeat straggler: node-1, device 5"]


def test_a_run_too_broken_to_record_its_time_is_told(tmp_path, webhook):
    job = draw("job", 4, 1)
    tables = tables_of([job])
    make_unusable(tables, job, (1, 3))
    set_overview(tables, job, (1, 3), started_at=pd.NaT)
    after(tmp_path, tables)
    ((_, body),) = webhook.received
    assert job.run(3) in body["message"]


def test_one_host_s_wrong_clock_silences_no_other_job(tmp_path, job, webhook):
    other = draw("other", 1, 2)
    tables = tables_of([job, other])
    set_overview(tables, other, [0], started_at=pd.Timestamp("2099-01-01", tz="UTC"))
    straggle(tables, job, (7, 8))
    after(tmp_path, tables)
    assert webhook.titles() == [REGRESSION, "Repeat straggler: node-1, device 5"]


def test_a_failed_send_is_repeated_for_that_target_alone(
    tmp_path, job, webhook, monkeypatch, caplog
):
    monkeypatch.setenv("ASCEND_ASSETS_NOTIFY__URLS", f"{webhook.url()} {webhook.url('good')}")
    caplog.set_level(logging.DEBUG)
    webhook.refusing.add("s3cr3t-token")
    (problem,) = after(tmp_path, tables_of([job]))
    assert "target 1" in problem and webhook.titles("good") == [REGRESSION]
    home = open_home(tmp_path)
    assert is_due(home) and not is_due(home, retry_seconds=300)

    webhook.refusing.clear()
    assert after(tmp_path, tables_of([job]), []) == []
    assert webhook.titles() == webhook.titles("good") == [REGRESSION]
    assert not is_due(home)
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "s3cr3t" not in f"{problem} {caplog.text} {home!r}" and b"s3cr3t" not in files


def test_a_mistyped_url_keeps_its_messages_until_it_is_corrected(
    tmp_path, job, webhook, monkeypatch
):
    monkeypatch.setenv("ASCEND_ASSETS_NOTIFY__URLS", webhook.url().replace("json", "jsno"))
    (problem,) = after(tmp_path, tables_of([job]))
    assert "no URL that Apprise knows" in problem and "s3cr3t" not in problem
    monkeypatch.delenv("ASCEND_ASSETS_NOTIFY__URLS")
    (tmp_path / "config.toml").write_text(f'lang = "zh"\n[notify]\nurls = ["{webhook.url()}"]')
    assert after(tmp_path, tables_of([job]), []) == []
    assert webhook.titles() == [REGRESSION]
