"""Which notifications are sent, and when, against a webhook on loopback."""

import json
import logging
import shutil

import numpy as np
import pandas as pd
import pytest

from ascend_assets.core.resources import messages
from ascend_assets.core.safe_names import short_hash
from ascend_assets.history.edits import accept_baseline
from ascend_assets.history.refresh_due import is_due
from ascend_assets.store.home import open_home
from benchmarks.history_simulation import FIRST_NIGHT, draw, tables_of
from tests.history.receivers import TOKEN
from tests.history.simulated import after, damage, make_unusable, set_overview, straggle

pytestmark = pytest.mark.usefixtures("few_diffs")

REGRESSION = "Regression in job"
URLS = "ASCEND_ASSETS_NOTIFY__URLS"


@pytest.fixture
def job():
    job = draw("job", 9, 1)
    job.shapes[5:, 0] *= 1.3
    return job


def morning(night, hours=8):
    return FIRST_NIGHT + pd.Timedelta(days=night, hours=hours)


def test_nothing_is_sent_or_kept_until_it_is_configured(tmp_path, job):
    assert after(tmp_path, tables_of([job])) == []
    assert not (tmp_path / "store/notifications.json").exists()


def test_a_healthy_job_sends_nothing(tmp_path, webhook):
    assert after(tmp_path, tables_of([draw("job", 12, 1)]), now=morning(11)) == []
    assert webhook.received == []


def test_a_regression_is_told_once_when_it_is_confirmed(tmp_path, job, webhook):
    tables, sent = tables_of([job]), []
    for nights in (range(6), [6], [7, 8]):
        after(tmp_path, tables, map(job.run, nights))
        sent.append(len(webhook.received))
    assert sent == [0, 1, 1]


def test_a_rewording_repeats_no_notification(tmp_path, job, webhook, monkeypatch):
    tables = tables_of([job])
    after(tmp_path, tables, map(job.run, range(7)))
    for key, wordings in list(messages().items()):
        monkeypatch.setitem(messages(), key, {**wordings, "en": f"Now: {wordings['en']}"})
    after(tmp_path, tables, map(job.run, [7, 8]))
    assert len(webhook.received) == 1
    assert "Now: " in (tmp_path / "store/notifications.json").read_text()


def test_an_alert_gives_the_step_the_widest_cause_the_cost_and_a_link(tmp_path, webhook):
    job = draw("job", 7, 1, noise=0, waiting_noise=0)
    job.shapes[:, 0] = 30_000, 6_000, 4_000
    job.shapes[:, 1:] *= 40_000 / job.shapes[0, 1:].sum()
    job.shapes[5:, 0] *= 1.3
    after(tmp_path, tables_of([job]))
    (body,) = webhook.bodies()
    assert body["message"].splitlines()[:6] == [
        "job: Step time +12.0% (100 ms → 112 ms) since 2025-01-06",
        "Main cause: Op0 went from 40.0 ms to 52.0 ms per step.",
        "These times compare the run of 2025-01-07 with the job's baseline.",
        "No recorded version or setting changed on 2025-01-06.",
        "The slowdown has lasted 2 runs.",
        f"Cost: {12 / 112 * 8 * 24:.1f} NPU hours a day (the added time is {12 / 112:.2%} "
        "of the slower step, × 8 NPUs × 24 hours).",
    ]
    expected = {"title": REGRESSION, "type": "failure", "severity": "error", "event": "regression"}
    expected |= {"job": "job", "run": job.run(6), "url": "http://127.0.0.1:3001/jobs/job.html"}
    assert {name: body[name] for name in expected} == expected
    assert body["url"] in body["message"]


def test_a_fix_is_told_and_so_is_a_relapse(tmp_path, webhook):
    job = draw("job", 10, 1)
    job.shapes[[5, 6, 8, 9], 0] *= 1.3
    for nights in (range(7), [7], [8, 9]):
        after(tmp_path, tables_of([job]), map(job.run, nights))
    accept_baseline("job", tmp_path)
    after(tmp_path, tables_of([job]), [])
    assert webhook.events() == ["regression", "resolved regression"] * 2
    _, fixed, _, accepted = webhook.bodies()
    assert (fixed["title"], fixed["type"]) == (f"Resolved: {REGRESSION}", "success")
    assert fixed["message"].startswith("Back to normal on 2025-01-08")
    assert accepted["message"].startswith("Accepted as the baseline")


def test_a_second_regression_beside_an_open_one_is_told(tmp_path, webhook):
    job = draw("job", 10, 1)
    job.shapes[5:, 0] *= 1.3
    job.shapes[8:, 1] *= 1.3
    for nights in (range(8), [8, 9]):
        after(tmp_path, tables_of([job]), map(job.run, nights))
    assert webhook.events() == ["regression"] * 2
    assert "Main cause: Op1" in webhook.bodies()[1]["message"]


def test_a_regression_that_becomes_much_worse_is_told_again_once(tmp_path, webhook):
    job, sent = draw("job", 13, 1), []
    job.shapes[5:] *= 1.12
    job.shapes[8:] *= 2
    for nights in (range(8), [8], [9], [10], [11, 12]):
        after(tmp_path, tables_of([job]), map(job.run, nights))
        sent.append(len(webhook.received))
    assert sent == [1, 1, 2, 2, 2]


def test_after_an_outage_a_fix_does_not_arrive_after_the_relapse(tmp_path, webhook):
    job = draw("job", 10, 1)
    job.shapes[[5, 6, 8, 9], 0] *= 1.3
    for nights, is_down in ((range(7), False), ([7], True), ([8, 9], True), ([], False)):
        webhook.refusing = {TOKEN} if is_down else set()
        after(tmp_path, tables_of([job]), map(job.run, nights))
    assert webhook.events() == ["regression", "resolved regression", "regression"]


def test_a_damaged_stored_run_does_not_resolve_its_regression(tmp_path, job, webhook):
    after(tmp_path, tables_of([job]), map(job.run, range(7)))
    (open_home(tmp_path).store.run_folder(job.run(6)) / "run_metrics.parquet").unlink()
    for runs in ([], [job.run(6)]):
        after(tmp_path, tables_of([job]), runs)
    assert webhook.events() == ["regression", "failed_run", "resolved failed_run"]


def test_lost_ranks_are_told_even_if_each_refresh_finds_them_awaited(tmp_path, webhook):
    job = draw("job", 4, 1)
    tables = tables_of([job])
    set_overview(tables, job, [2], ranks=4, ranks_read=4)
    for night in range(4):
        set_overview(tables, job, [night], started_at=morning(3 * night, 0))
    for nights in ([0, 1, 2], [3]):
        after(tmp_path, tables, map(job.run, nights), now=morning(3 * nights[-1]))
    assert webhook.events() == ["lost_ranks"]


def test_a_drift_is_one_message(tmp_path, webhook):
    job = draw("job", 64, 1)
    job.shapes *= (1.003 ** np.arange(64))[:, None, None]
    for first in range(0, 64, 8):
        after(tmp_path, tables_of([job]), map(job.run, range(first, first + 8)))
    assert webhook.events() == ["regression"]
    assert "gradually since 2025-01-0" in webhook.bodies()[0]["message"]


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
    assert webhook.titles() == ["Slow card: node-1, device 5", "Unusable run of job"]


def test_a_capture_that_is_broken_every_night_is_one_message(tmp_path, webhook):
    job = draw("job", 6, 1)
    tables = tables_of([job])
    damage(tables, job, (1, 2, 3))
    make_unusable(tables, job, [4])
    for nights in ([0, 1], [2], [3], [4, 5]):
        after(tmp_path, tables, map(job.run, nights), now=morning(nights[-1]))
    # Night 4 is told although night 5 is sound: nobody has heard of it yet.
    assert webhook.events() == ["lost_rows", "unusable_run"]


@pytest.mark.parametrize("gap_days", [1, 7])
def test_a_job_that_falls_silent_is_told_once_and_so_is_its_return(tmp_path, webhook, gap_days):
    job, other = draw("job", 4, 1), draw("other", 40, 2)
    tables = tables_of([job, other])
    for night in range(4):
        set_overview(tables, job, [night], started_at=morning(night * gap_days, 0))
    set_overview(tables, job, [3], started_at=morning(39, 0))
    after(tmp_path, tables, map(job.run, range(3)), now=morning(2 * gap_days))
    for day in (4 * gap_days, 38):
        after(tmp_path, tables, map(other.run, range(day + 1)), now=morning(day))
        assert webhook.titles() == ["No capture from job"]
    after(tmp_path, tables, [job.run(3), other.run(39)], now=morning(39))
    assert webhook.events() == ["missing_capture", "resolved missing_capture"]


def test_history_becomes_due_when_a_capture_becomes_overdue(tmp_path, monkeypatch):
    after(tmp_path, tables_of([draw("job", 3, 1)]), now=morning(2))
    for hours, due in ((35, False), (37, True)):
        monkeypatch.setattr("time.time", morning(2, hours).timestamp)
        assert is_due(open_home(tmp_path)) == due


def test_late_ranks_are_awaited_and_lost_ones_are_told(tmp_path, webhook):
    job = draw("job", 7, 1)
    job.shapes[5:, 0] *= 1.3
    tables = tables_of([job])
    set_overview(tables, job, [6], ranks=1, ranks_read=1)
    after(tmp_path, tables, now=morning(6))
    assert webhook.received == []

    after(tmp_path, tables, [], now=morning(6, hours=8.6))
    assert webhook.events() == ["regression", "lost_ranks"]
    regression, lost = (body["message"] for body in webhook.bodies())
    assert "checked with 1 of its usual 8 ranks" in regression
    assert "read from 1 of the usual 8 ranks" in lost and "ascend-assets accept job" in lost


def test_a_job_that_can_no_longer_be_checked_is_told(tmp_path, webhook):
    moved, untimed = draw("moved", 8, 1), draw("untimed", 8, 2)
    moved.shapes[6:] *= 1.5
    tables = tables_of([moved, untimed])
    set_overview(tables, moved, (6, 7), parallelism="tp=2")
    metrics = tables["run_metrics"]
    tables["run_metrics"] = metrics[(metrics["run"] != untimed.run(7)) | metrics["op_type"].notna()]
    after(tmp_path, tables)
    assert webhook.events() == ["no_step_time", "new_baseline"]
    assert "Parallelism dp=8 → tp=2" in webhook.bodies()[1]["message"]
    assert "Step time +" in webhook.bodies()[1]["message"]


def test_a_run_too_broken_to_record_its_time_is_told(tmp_path, webhook):
    job = draw("job", 4, 1)
    tables = tables_of([job])
    make_unusable(tables, job, (1, 3))
    set_overview(tables, job, (1, 3), started_at=pd.NaT)
    after(tmp_path, tables)
    (body,) = webhook.bodies()
    assert job.run(3) in body["message"]


def test_one_host_s_wrong_clock_silences_no_other_job(tmp_path, job, webhook):
    other = draw("other", 1, 2)
    tables = tables_of([job, other])
    set_overview(tables, other, [0], started_at=pd.Timestamp("2099-01-01", tz="UTC"))
    straggle(tables, job, (7, 8))
    after(tmp_path, tables)
    assert webhook.titles() == [REGRESSION, "Slow card: node-1, device 5"]


def test_a_failed_send_is_repeated_for_that_target_alone_however_long_it_takes(
    tmp_path, job, webhook, monkeypatch, caplog, cli
):
    monkeypatch.setenv(URLS, f"{webhook.url()} {webhook.url('good')}")
    caplog.set_level(logging.DEBUG)
    webhook.refusing.add(TOKEN)
    (problem,) = after(tmp_path, tables_of([job]))
    assert "number 1" in problem and webhook.titles("good") == [REGRESSION]
    assert problem in cli("status", "--home", tmp_path).stdout
    home = open_home(tmp_path)
    assert is_due(home) and not is_due(home, retry_seconds=300)

    webhook.refusing.clear()
    monkeypatch.setattr("time.time", (pd.Timestamp.now("UTC") + pd.Timedelta(days=9)).timestamp)
    assert after(tmp_path, tables_of([job]), []) == []
    assert webhook.titles() == webhook.titles("good") == [REGRESSION]
    assert not is_due(home)
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "s3cr3t" not in f"{problem} {caplog.text} {home!r}" and b"s3cr3t" not in files


def test_a_url_that_is_added_gets_the_open_alerts(tmp_path, job, webhook, monkeypatch):
    after(tmp_path, tables_of([job]))
    monkeypatch.setenv(URLS, f"{webhook.url()} {webhook.url('new')}")
    assert is_due(open_home(tmp_path))
    after(tmp_path, tables_of([job]), [])
    assert webhook.titles() == webhook.titles("new") == [REGRESSION]


@pytest.mark.parametrize("target", [TOKEN, "corrected"])
def test_an_alert_that_ends_undelivered_is_still_reported(tmp_path, webhook, monkeypatch, target):
    job = draw("job", 8, 1)
    job.shapes[5:7, 0] *= 1.3
    webhook.refusing.add(TOKEN)
    for nights in (range(7), [7]):
        assert after(tmp_path, tables_of([job]), map(job.run, nights))
    webhook.refusing.clear()
    monkeypatch.setenv(URLS, webhook.url(target))
    for _ in range(2):
        assert after(tmp_path, tables_of([job]), []) == []
    (body,) = webhook.bodies(target)
    assert body["event"] == "missed" and "- job: Step time +" in body["message"]


@pytest.mark.parametrize("is_only_url", [False, True])
def test_removing_a_url_says_what_it_never_got(tmp_path, job, webhook, monkeypatch, is_only_url):
    other = "" if is_only_url else webhook.url()
    monkeypatch.setenv(URLS, f"{other} {webhook.url('down')}")
    webhook.refusing.add("down")
    after(tmp_path, tables_of([job]))
    monkeypatch.setenv(URLS, other)
    assert after(tmp_path, tables_of([job]), [])[0].endswith("dropped with it: 1.")
    assert after(tmp_path, tables_of([job]), []) == []


def test_an_upgrade_repeats_nothing_loses_nothing_and_sends_no_flood(tmp_path, job, webhook):
    unsent, broken = draw("unsent", 9, 2), [draw(f"broken{n}", 9, n) for n in range(4)]
    unsent.shapes[5:, 0] *= 1.3
    tables = tables_of([job, unsent, *broken])
    for each in broken:
        damage(tables, each, [8])
    target = short_hash(repr(webhook.url()))
    letters = [
        {"title": title, "body": "HF_TOKEN hf_s3cr3t", "targets": [target], "written_at": 0}
        for title in ("Regression in unsent", "Regression in mended")
    ]
    told = [f"slowdown {each.run(6)} Op0" for each in (job, unsent)]
    old = open_home(tmp_path).store.path / "outbox.json"
    old.write_text(json.dumps({"told": told, "unsent": letters, "targets": [target]}))
    for _ in range(2):
        assert after(tmp_path, tables) == []

    assert webhook.events() == ["regression", "summary", "resolved missed"]
    regression, summary, missed = webhook.bodies()
    assert regression["job"] == "unsent" and "Regression in mended" in missed["message"]
    assert [line[:9] for line in summary["message"].splitlines()[1:-2]] == [
        f"- broken{n}" for n in range(4)
    ]
    assert not old.exists() and "hf_s3cr3t" not in (old.parent / "notifications.json").read_text()


def test_a_url_that_is_corrected_at_the_upgrade_hears_of_the_open_alerts(tmp_path, job, webhook):
    old = {"told": [f"slowdown {job.run(6)} Op0"], "unsent": [], "targets": ["another"]}
    (open_home(tmp_path).store.path / "outbox.json").write_text(json.dumps(old))
    after(tmp_path, tables_of([job]))
    (body,) = webhook.bodies()
    assert (body["event"], body["severity"]) == ("summary", "error")


def test_a_damaged_outbox_costs_one_summary(tmp_path, job, webhook):
    after(tmp_path, tables_of([job]))
    (tmp_path / "store/notifications.json").write_text('{"deliveries": [{"notif')
    for _ in range(2):
        assert after(tmp_path, tables_of([job]), []) == []
    assert webhook.events() == ["regression", "summary"]


def test_a_regression_whose_runs_are_deleted_is_not_called_fixed(tmp_path, job, webhook):
    after(tmp_path, tables_of([job]))
    for night in range(5, 9):
        shutil.rmtree(open_home(tmp_path).store.run_folder(job.run(night)))
    after(tmp_path, tables_of([job]), [])
    assert webhook.bodies()[1]["message"].startswith("The stored runs no longer show")
