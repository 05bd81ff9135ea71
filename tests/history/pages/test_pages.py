"""Refreshing the store's history: its tables, its pages, and accepted baselines."""

import html
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ascend_assets.core.resources import thresholds
from ascend_assets.history.refresh import refresh_history
from ascend_assets.store.home import open_home
from benchmarks import history as benchmark
from benchmarks.history_simulation import FIRST_NIGHT, draw, tables_of
from tests.history.simulated import damage, make_unusable, set_overview, stored, straggle

NOW = FIRST_NIGHT + pd.Timedelta(days=7, hours=8)
HOSTILE = "<img src=x onerror=alert(1)>/../训练"


@pytest.fixture
def fleet():
    slow, broken, silent = draw("slow", 8, 1), draw("broken", 8, 2), draw("silent", 3, 3)
    slow.shapes[6:, 0] *= 1.3
    tables = tables_of([slow, broken, silent])
    set_overview(tables, slow, (6, 7), cann_version="8.3.RC1")
    straggle(tables, slow, (6, 7))
    damage(tables, broken, [3])
    make_unusable(tables, broken, [7])
    return tables


@pytest.fixture
def small():
    job = draw("slow", 7, 1)
    job.shapes[5:, 0] *= 1.3
    return tables_of([job, draw("other", 2, 2)])


def files_of(home):
    files = (path for path in home.store.results.rglob("*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


def test_an_empty_store_has_a_page_and_typed_empty_tables(tmp_path):
    history = refresh_history(open_home(tmp_path))
    assert "No run has been analysed" in history.fleet_page.read_text()
    assert history["regressions"].empty and "status" in history["regressions"]
    assert refresh_history(tmp_path)["runs"].equals(history["runs"])


def test_a_store_of_one_unusable_run_has_pages(tmp_path):
    job = draw("job", 1, 1)
    tables = tables_of([job])
    make_unusable(tables, job, [0])
    set_overview(tables, job, [0], started_at=pd.NaT)
    history = refresh_history(stored(tmp_path, tables))
    assert history.written == ("diffs/job-0000.html", "jobs/job.html", "index.html")
    assert "no kernel could be read from the run of job-0000" in history.fleet_page.read_text()
    assert [alert.kind for alert in refresh_history(tmp_path).alerts] == ["unusable_run"]
    shutil.rmtree(tmp_path / "store/results/runs/job-0000")
    assert refresh_history(tmp_path).alerts == []


def test_a_rank_that_only_history_misses_is_named_and_shows_no_gain(tmp_path):
    job = draw("job", 7, 1)
    job.shapes[6] *= 0.5
    tables = tables_of([job])
    set_overview(tables, job, range(7), world_size=None)
    set_overview(tables, job, [6], ranks=7, ranks_read=7)
    (tmp_path / "config.toml").write_text("late_ranks_seconds = 0")
    history = refresh_history(stored(tmp_path, tables))
    assert history["jobs"].loc[0, ["trust", "npus"]].tolist() == ["unhealthy", 8]
    step = history["regressions"].query("metric == 'step'").iloc[-1]
    gain = f"{1 - step['value_us'] / step['baseline_us']:.1%}"
    fleet = history.fleet_page.read_text()
    assert "read from 7 of the usual 8 ranks" in fleet and gain not in fleet
    assert f"{gain} against" not in (history.fleet_page.parent / "jobs/job.html").read_text()


def test_only_what_changed_is_written(tmp_path, small):
    *earlier, last = small["overview"]["run"]
    home = stored(tmp_path, small, earlier)
    refresh_history(home, now=NOW)
    before = files_of(home)
    assert refresh_history(home, now=NOW + pd.Timedelta(minutes=5)).written == ()
    assert files_of(home) == before

    stored(tmp_path, small, [last])
    written = refresh_history(home, now=NOW).written
    assert written == (f"diffs/{last}.html", "jobs/other.html", "index.html")

    (home.store.results / "jobs/slow.html").unlink()
    assert refresh_history(home, now=NOW).written == ("jobs/slow.html",)

    for run in ("other-0000", last):
        shutil.rmtree(home.store.run_folder(run))
    refresh_history(home, now=NOW)
    assert not list(home.store.results.rglob("other*"))


def test_a_backfill_newest_first_ends_as_one_oldest_first(tmp_path, small):
    runs, ends = list(small["overview"]["run"]), []
    for name, order in (("oldest", runs), ("newest", runs[::-1])):
        for batch in (order[:6], order[6:]):
            history = refresh_history(stored(tmp_path / name, small, batch), now=NOW)
        ends.append(history)
    assert "confirmed" in set(ends[0]["regressions"]["status"])
    pd.testing.assert_frame_equal(*(history["regressions"] for history in ends))
    assert ends[0]["fleet_report"]["sha256"].tolist() == ends[1]["fleet_report"]["sha256"].tolist()


def test_old_backfilled_runs_get_the_command_for_their_diff(tmp_path, small, monkeypatch):
    for limit in ("all_diffs_up_to", "newest_diffs"):
        monkeypatch.setitem(thresholds("history")["pages"], limit, 1)
    home = stored(tmp_path, small)
    refresh_history(home)
    pages = {path.stem: path.read_text() for path in home.store.results.glob("diffs/*")}
    assert "ascend-assets diff slow-0001 slow-0002" in pages["slow-0002"]
    assert "nothing to compare" in pages["slow-0000"] and len(pages) == 9
    diffs = sorted(run for run, page in pages.items() if 'id="rows"' in page)
    assert diffs == ["other-0001", "slow-0005", "slow-0006"]
    assert "diff slow-0001 slow-0002" in (home.store.results / "jobs/slow.html").read_text()
    assert "runs/slow-0004/" in (home.store.results / "diffs/slow-0006.html").read_text()


def cut(file):
    file.write_bytes(b"PAR1 cut")


# Only a diff page reads `step_costs`.
@pytest.mark.parametrize(
    ("damage", "table"), [(Path.unlink, "run_metrics"), (cut, "run_metrics"), (cut, "step_costs")]
)
def test_a_damaged_run_is_named_and_spares_the_others(tmp_path, small, damage, table, few_diffs):
    home = stored(tmp_path, small)
    damage(home.store.run_folder("other-0001") / f"{table}.parquet")
    history = refresh_history(home)
    assert len(history["runs"]) == 8
    assert f"other-0001/{table}.parquet" in history.fleet_page.read_text()


def test_an_accepted_baseline_lasts_until_it_is_taken_back(cli, tmp_path, small):
    home = stored(tmp_path, small)
    done = cli("accept", "slow", "--home", tmp_path)
    assert "slow-0006 is the new baseline" in done.stdout and "Op0" in done.stdout
    assert refresh_history(home).open_slowdowns.empty
    assert cli("accept", "slow-0006", "--undo", "--home", tmp_path).returncode == 0
    assert refresh_history(home).open_slowdowns["outcome"].tolist() == ["confirmed"]
    cli("accept", "slow", "--home", tmp_path)
    (tmp_path / "store/accepted.json").write_text('["slow-0')
    assert refresh_history(home).open_slowdowns.empty
    assert "No job or run is called slwo" in cli("accept", "slwo", "--home", tmp_path).stderr


def test_the_page_s_accept_command_works_for_a_job_that_starts_with_a_dash(cli, tmp_path, small):
    for rows in small.values():
        rows.replace({"slow": "-slow job"}, inplace=True)
    refresh_history(stored(tmp_path, small))
    (page,) = tmp_path.glob("store/results/jobs/slow*.html")
    command = html.unescape(
        re.search(r"<code>ascend-assets accept (.*?)</code>", page.read_text())[1]
    )
    done = cli("accept", "--home", tmp_path, *shlex.split(command))
    assert "slow-0006 is the new baseline" in done.stdout


def test_stored_runs_are_diffed_by_their_keys(cli, tmp_path, small):
    stored(tmp_path, small)
    done = cli(
        "diff", "slow-0004", "slow-0006", "--home", tmp_path, "--output-path", tmp_path / "d"
    )
    assert done.returncode == 0
    assert pd.read_csv(tmp_path / "d/diff.csv").at[0, "op_type"] == "Op0"


def test_names_from_captures_stay_text_and_every_link_leads_somewhere(tmp_path, small):
    for rows in small.values():
        rows.replace({"slow": HOSTILE, "Op0": HOSTILE, "8.2.RC1": HOSTILE}, inplace=True)
    home = stored(tmp_path, small)
    for file in refresh_history(home).written:
        page = home.store.results / file
        assert "<img" not in page.read_text()
        for url in re.findall(r'<a[^>]* href="([^"#]+)', page.read_text()):
            target = (page.parent / url).resolve()
            assert target.is_file() or target.parent.parent == home.store.runs, url


@pytest.mark.browser
@pytest.mark.parametrize(
    ("lang", "labels"),
    [
        ("en", ["Regression", "Slow card", "Unusable run", "Missing capture"]),
        ("zh", ["性能劣化", "慢卡", "运行不可用", "采集未到"]),
    ],
)
def test_the_first_screen_tells_the_story(tmp_path, fleet, page, monkeypatch, lang, labels):
    monkeypatch.setenv("ASCEND_ASSETS_LANG", lang)
    page.clock.set_fixed_time(NOW)
    page.goto(refresh_history(stored(tmp_path, fleet), now=NOW).fleet_page.as_uri())
    assert page.locator(".alert > strong").all_inner_texts() == labels
    assert page.locator(".alert").last.bounding_box()["y"] < page.viewport_size["height"]
    assert "CANN 8.2.RC1 → 8.3.RC1" in page.locator(".alert").first.inner_text()
    page.locator(".jobs tbody a").first.click()
    assert page.locator("h1").inner_text() == "slow"
    assert page.locator(".mark-label").first.text_content() == "CANN 8.2.RC1 → 8.3.RC1"
    assert page.locator(".trend .band").first.is_visible()
    page.locator(".alert .links a").first.click()
    assert page.locator("#rows tbody a").first.inner_text() == "Op0"


@pytest.mark.browser
def test_a_page_that_nothing_has_refreshed_gives_no_all_clear(tmp_path, page):
    home = stored(tmp_path, tables_of([draw("job", 8, 1)]))
    url = refresh_history(home, now=NOW).fleet_page.as_uri()
    for hours, is_current in ((25, True), (31, False)):
        page.clock.set_fixed_time(NOW + pd.Timedelta(hours=hours))
        page.goto(url)
        shown = page.locator("main").inner_text()
        assert ("Nothing needs attention" in shown) == is_current
        assert ("last refreshed around" in shown) != is_current


def test_the_benchmark_runs(tmp_path):
    *_, unchanged, one_more = benchmark.measure(tmp_path, runs=6, job_count=2)
    assert (unchanged[-1], one_more[-1]) == ("0", "4")


@pytest.mark.parametrize(("nights", "all_clear"), [((3,), False), ((7,), True), ((7, 2), False)])
def test_the_fleet_page_gives_no_all_clear_before_it_can_judge(tmp_path, nights, all_clear):
    tables = tables_of([draw(f"job{count}", count, 1) for count in nights])
    now = tables["overview"]["started_at"].max()
    page = refresh_history(stored(tmp_path, tables), now=now).fleet_page.read_text()

    assert ("Nothing needs attention" in page) == all_clear
    assert ("would go unnoticed" in page) != all_clear
