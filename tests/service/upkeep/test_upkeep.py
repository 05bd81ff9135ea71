"""Living with a home for months: previews, forgetting, renaming, pruning, metrics and backups."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
import pandas as pd
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ascend_assets.cli.console import timing
from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Message
from ascend_assets.defs.instance import open_instance
from ascend_assets.defs.names import PARTITION_TAG, Deployment
from ascend_assets.defs.partitions import sync_partitions
from ascend_assets.defs.shared_instance import HOME_TAG
from ascend_assets.history.alerts import monitoring
from ascend_assets.history.diff.diff import diff
from ascend_assets.history.edits import accept_baseline
from ascend_assets.history.finish_refresh import finish_refresh
from ascend_assets.history.query.query import query
from ascend_assets.history.refresh import refresh_history
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.service.ingest.backlog import Selection, find_backlog, request_reread
from ascend_assets.service.materialize.run import RunPartition
from ascend_assets.service.upkeep.forget import forget
from ascend_assets.service.upkeep.prune import prune_run
from ascend_assets.service.upkeep.rename import rename_job
from ascend_assets.store.folders import size_on_disk
from ascend_assets.store.history_files import accepted_runs
from ascend_assets.store.home import open_home
from ascend_assets.store.locks import locked
from ascend_assets.store.manifest import Failure, write_failure
from ascend_assets.store.mutes import Mute, read_mutes, save_mutes
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.synthetic.spec import Slowdown
from tests.defs.test_automation import Automation
from tests.service.homes import (
    SMALL,
    catch_up,
    configured,
    kernel_table,
    make,
    planted_calls,
    register,
    rewrite,
    states,
    stored_calls,
    write_evidence,
    write_night,
)
from tests.service.serving.test_report_server import serving

NIGHTS, FIRST_SLOW = 6, 4
KEYS = [f"llm-2025110{3 + night}-020000" for night in range(NIGHTS)]
FIRST = KEYS[0]
RULES = Path(__file__).parents[3] / "docs/prometheus-rules.yml"


def night(folder, number=0, **changes):
    return write_night(folder, number, ranks=1, **changes)


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    """A home with six nights of one job. The last two are half as slow again."""
    folder = tmp_path_factory.mktemp("month")
    truths = [
        night(folder / "root/llm", n, slowdowns=(Slowdown(1.5),) * (n >= FIRST_SLOW))
        for n in range(NIGHTS)
    ]
    home = configured(folder / "home", "thresholds.history.baseline.least_runs = 3")
    catch_up(home, folder / "root")
    refresh_history(home)
    return home, truths


@pytest.fixture
def month(analysed, tmp_path):
    """A copy of that home. Its root is shared, so no test may change the captures."""
    return open_home(shutil.copytree(analysed[0].path, tmp_path / "month"))


def snapshot(folder):
    return {
        file: (status.st_ctime_ns, file.is_file() and hashlib.sha256(file.read_bytes()).digest())
        for file in (folder, *folder.rglob("*"))
        for status in [file.lstat()]
    }


def dead_links(home):
    return [
        (page.name, url)
        for page in home.store.results.rglob("*.html")
        for url in re.findall(r'href="(?!data:)([^"#]+)', page.read_text())
        if not (page.parent / url).is_file()
    ]


def verdicts(home):
    history = refresh_history(home)
    assert history.problems == ()
    return {name: history[name] for name in ("runs", "regressions", "slowdowns", "jobs")}


def assert_same_verdicts(one, other):
    for name in one:
        pd.testing.assert_frame_equal(one[name], other[name])


def test_dates_are_days_in_the_homes_zone_and_both_ends_count():
    at = (SMALL.started - timedelta(hours=3)).timestamp()  # 23:00 UTC on 2 November.
    third, shanghai = Selection(since=date(2025, 11, 3), until=date(2025, 11, 3)), "Asia/Shanghai"

    assert third.has("llm", FIRST, at, ZoneInfo(shanghai))
    assert not third.has("llm", FIRST, at, ZoneInfo("UTC"))
    assert not third.has("llm", FIRST, at + 24 * 3600, ZoneInfo(shanghai))
    assert [Selection(["l*", "a[1]"]).has_job(job) for job in ("llm", "a[1]", "vit")] == [1, 1, 0]


def test_the_estimate_assumes_the_pace_so_far():
    assert timing(1500, 0.25, "en") == "(25:00 elapsed, about 1:15:00 left)"
    assert timing(7, 1, "en") == "(0:07 elapsed)"


def test_a_dry_run_lists_the_selected_runs_and_changes_nothing(month, root, tmp_path, cli):
    night(root / "vit", 10), night(root / "vit", 11), night(root / "asr", 12)
    before = snapshot(tmp_path)

    selected = ("--job", "v*", "--since", "2025-11-14", "--dry-run")
    for home in (month.path, tmp_path / "no-home"):
        said = cli("backfill", root, "--home", home, *selected).stdout
        assert re.findall(r"^  (\S+)", said, re.MULTILINE) == ["vit-20251114-020000"]
        assert f"{root} would be watched" in said
    forced = cli("backfill", "--home", month.path, "--until", "2025-11-04", "--force", "--dry-run")

    assert re.findall(r"^  (\S+)", forced.stdout, re.MULTILINE) == KEYS[:2]
    assert snapshot(tmp_path) == before


def test_a_dry_run_that_finds_a_move_leaves_the_stored_run_alone(home, root, tmp_path, cli):
    night(root / "llm")
    catch_up(home, root)
    moved = root.rename(tmp_path / "moved")
    (moved / "llm").rename(moved / "renamed")
    before = snapshot(tmp_path)

    assert "Job llm:" in cli("backfill", moved, "--home", home.path, "--dry-run").stdout
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("backfill", "--since", "3/1"), 2, "such as 2026-03-01"),
        (("backfill", "--since", "2026-03-02", "--until", "2026-03-01"), 2, "is later than"),
        (("prune",), 2, "prune_after_days"),
        (("prune", "--older-than", "nan"), 2, "0 or more"),
        (("forget", "lm"), 1, "Did you mean llm?"),
        (("forget", "../.."), 1, "no run or job"),
        (("forget", "llm", "--undo"), 1, "has been forgotten"),
        (("rename", "llm", " "), 2, "cannot be a job's name"),
        (("rename", "llm", "vit", "--merge"), 1, "no job called vit"),
    ],
)
def test_a_mistake_is_explained(analysed, cli, arguments, status, said):
    result = cli(*arguments, "--home", analysed[0].path)
    assert (result.returncode, said in result.stderr) == (status, True), result.stderr


def test_an_archive_is_analysed_once_and_its_unselected_runs_are_left_alone(home, root):
    night(root / "llm"), night(root / "llm", 1)
    backlog = find_backlog(home, [root], selection=Selection(runs=[FIRST]), watch=False)
    assert [each.key for each in backlog.work()] == [FIRST]
    make(home, FIRST)
    shutil.rmtree(root)

    assert home.roots() == []
    assert states(home) == {FIRST: "done", KEYS[1]: "skipped"}
    assert find_backlog(home, []).work() == []
    assert {alert.kind for alert in refresh_history(home).alerts}.isdisjoint(
        ("missing_root", "in_progress")
    )


def test_a_prune_frees_disk_and_changes_no_verdict_diff_query_or_link(month, analysed, cli):
    sql = 'SELECT run, sum("Count") FROM operators GROUP BY run ORDER BY run'
    before, calls = verdicts(month), query(sql, month.path)
    change = diff(FIRST, KEYS[-1], home=month.path).table
    assert "confirmed" in set(before["slowdowns"]["outcome"])
    age = (time.time() - SMALL.started.timestamp()) / 86400 - (NIGHTS - 1.5)
    captures, files = snapshot(analysed[0].roots()[0].path), snapshot(month.store.results)
    size = size_on_disk(*month.store.result_folders(FIRST))

    preview = cli("prune", "--older-than", age, "--dry-run", "--home", month.path).stdout
    assert snapshot(month.store.results) == files
    done = cli("prune", "--older-than", age, "--home", month.path).stdout

    assert preview.splitlines()[:-1] == done.splitlines()[:-1]
    assert states(month) == dict.fromkeys(KEYS[:-1], "pruned") | {KEYS[-1]: "done"}
    assert size_on_disk(*month.store.result_folders(FIRST)) < size / 2
    assert not list(month.store.digest_folder(FIRST).glob("*.parquet"))
    assert snapshot(analysed[0].roots()[0].path) == captures
    shutil.rmtree(month.store.results / "diffs")  # They can be made from what is left.
    assert_same_verdicts(verdicts(month), before)
    pd.testing.assert_frame_equal(query(sql, month.path), calls)
    pd.testing.assert_frame_equal(diff(FIRST, KEYS[-1], home=month.path).table, change)
    assert dead_links(month) == []
    assert ": 0 pruned" in cli("prune", "--older-than", age, "--home", month.path).stdout


def test_a_pruned_run_is_analysed_again_only_by_force(home, root):
    truth = night(root / "llm")
    catch_up(home, root)
    files = {file.name for file in home.store.run_folder(FIRST).iterdir()}
    with locked(home.store.run_lock_file(FIRST)):
        assert not prune_run(home, FIRST)
    assert prune_run(home, FIRST)

    # New settings, a touched capture, a lost registry and a new Dagster instance.
    home = configured(home.path, "top_n = 3\nlang = 'zh'\nsettle_seconds = 0")
    rewrite(table := kernel_table(truth.captures[0]), table.read_bytes())
    home.store.registry_file.unlink()
    with open_instance(home) as instance:
        automation = Automation(home, instance)
        assert (automation.tick(), automation.night()) == ([], [])
    assert states(home) == {FIRST: "pruned"}
    with pytest.raises(InputError, match="--force"):
        make(home, FIRST)

    away = (root / "llm").rename(root.parent / "away")
    assert find_backlog(home, []).work(force=True) == []
    away.rename(root / "llm")
    request_reread(home, find_backlog(home, []).work(force=True))
    assert catch_up(home) == {FIRST: "done"}
    assert stored_calls(home, FIRST) == planted_calls(truth)
    assert {file.name for file in home.store.run_folder(FIRST).iterdir()} == files


def test_force_parses_the_captures_again_and_needs_none(home, root):
    truth = night(root / "llm")
    catch_up(home, root)
    for captures_read in (1, 0):
        request_reread(home, partition_statuses(home))
        assert states(home) == {FIRST: "outdated"}
        assert make(home, FIRST).captures_read == captures_read
        assert (states(home), stored_calls(home, FIRST)) == ({FIRST: "done"}, planted_calls(truth))
        shutil.rmtree(root / "llm", ignore_errors=True)


def test_a_forgotten_run_leaves_history_and_an_undo_makes_it_new(month, cli):
    accept_baseline(KEYS[-1], month.path)
    files = snapshot(month.store.results)
    assert cli("forget", "llm", "--dry-run", "--home", month.path).stdout.split()[:NIGHTS] == KEYS
    assert snapshot(month.store.results) == files

    assert cli("forget", KEYS[-1], "--home", month.path).returncode == 0

    assert list(query("SELECT run FROM runs", month.path)["run"]) == KEYS[:-1]
    assert not any(folder.exists() for folder in month.store.result_folders(KEYS[-1]))
    assert (accepted_runs(month.store), dead_links(month)) == (set(), [])
    assert KEYS[-1] not in cli("status", "--home", month.path, "--format", "json").stdout
    assert "already forgotten" in cli("forget", KEYS[-1], "--home", month.path).stdout
    with pytest.raises(InputError, match="forgotten"):
        make(month, KEYS[-1])
    assert cli("forget", KEYS[-1], "--undo", "--home", month.path).returncode == 0
    assert states(month)[KEYS[-1]] == "new"

    assert cli("forget", "llm", "--home", month.path).returncode == 0
    assert [page.name for page in month.store.results.rglob("*.html")] == ["index.html"]
    assert "llm" not in (month.store.results / "index.html").read_text()


def test_forgetting_a_job_does_not_announce_that_its_problems_are_fixed(month, webhook):
    home = open_home(month.path)
    finish_refresh(home, refresh_history(home))
    sent = len(webhook.bodies())
    forget(home, KEYS)
    finish_refresh(home, refresh_history(home))

    closing = webhook.bodies()[sent:]
    assert {body["event"] for body in closing} == {"regression"}
    assert all("was forgotten" in body["message"] for body in closing)


def test_a_forgotten_job_stays_forgotten_but_its_next_night_is_new(home, root, tmp_path, cli):
    night(root / "llm")
    write_evidence(root / "llm/kernel")
    assert len(register(home, root)) > 1
    assert cli("forget", "llm", "--home", home.path).returncode == 0

    assert register(home) == []
    home.store.registry_file.unlink()
    assert register(home) == []
    moved = root.rename(tmp_path / "moved")
    assert register(home, moved) == []
    night(moved / "llm", 1)
    assert [each.key for each in register(home)] == [KEYS[1]]


@pytest.mark.parametrize("close", [lambda home, key: forget(home, [key]), prune_run])
def test_new_kernels_in_the_place_of_an_undated_closed_run_are_analysed(home, root, close):
    def write_table(duration):
        rows = f"Name,Type,Duration(us)\nadd,Add,{duration}\n"
        rewrite(root / "loose/kernel_details.csv", rows.encode())

    (root / "loose").mkdir()
    write_table(5)
    (key,) = catch_up(home, root)
    close(home, key)
    write_table(7)

    assert [each.state for each in register(home) if each.key != key] == ["new"]


def test_an_unusable_run_fails_the_gates_until_it_is_deleted_or_forgotten(
    home, root, cli, monkeypatch
):
    monkeypatch.setattr("ascend_assets.history.refresh_due.is_due", lambda *_, **__: False)

    def gates():
        commands = ("backfill",), ("status", "--check")
        return [cli(*command, "--home", home.path).returncode for command in commands]

    night(root / "raw", raw_ranks=(0,))
    (key,) = catch_up(home, root)
    assert gates() == [1, 3]
    shutil.rmtree(root / "raw")
    assert gates() == [0, 3]  # The root is empty now, as an unmounted disk would be.
    assert cli("forget", key, "--home", home.path).returncode == 0
    assert gates() == [0, 0]
    root.rmdir()
    assert f"{root}: unreachable" in cli("status", "--check", "--home", home.path).stderr


def test_status_shows_the_disk_in_use(month, cli):
    disk = json.loads(cli("status", "--home", month.path, "--format", "json").stdout)["disk"]
    files = [file for file in month.store.digests.rglob("*") if file.is_file()]

    assert disk["rows"] == sum(file.stat().st_size for file in files)
    assert re.search(r"Disk: [\d.]+ MiB in use", cli("status", "--home", month.path).stdout)


def test_ignoring_a_job_does_not_announce_that_its_problems_are_fixed(month, webhook):
    home = open_home(month.path)
    finish_refresh(home, refresh_history(home))
    sent = len(webhook.bodies())
    with (home.path / "config.toml").open("a") as file:
        file.write("\n[[jobs]]\nmatch = 'llm'\nignore = true\n")
    home = open_home(month.path)
    finish_refresh(home, refresh_history(home))

    closing = webhook.bodies()[sent:]
    assert {body["event"] for body in closing} == {"regression"}
    assert all("now ignore the job llm" in body["message"] for body in closing)


def test_forgetting_a_failed_run_does_not_announce_that_it_no_longer_fails(month, webhook):
    home = open_home(month.path)
    (home.store.run_folder(FIRST) / "overview.parquet").unlink()
    request_reread(home, [failed := partition_statuses(home)[-1]])
    write_failure(home.store.run_folder(FIRST), Failure(failed.fingerprint, Message("prune.off")))
    finish_refresh(home, refresh_history(home))
    forget(home, [FIRST])
    finish_refresh(home, refresh_history(home))

    firing, closing = (body for body in webhook.bodies() if body["event"] == "failed_run")
    assert (firing["status"], closing["status"]) == ("firing", "resolved")
    assert f"{FIRST} was forgotten" in closing["message"]


def test_a_rename_warns_of_other_alert_targets(month, cli):
    configured(month.path, "jobs = [{ match = 'llm*', notify_urls = [] }]")
    for name, warns in (("llm-2", False), ("chat", True)):
        result = cli("rename", "llm", name, "--dry-run", "--home", month.path)
        assert (result.returncode, "other settings" in result.stderr) == (0, warns)


def test_a_rename_leaves_the_mute_of_a_root_with_the_jobs_name(home):
    kinds = ("missing_root", "regression")
    save_mutes(home.store, [Mute(1, "llm", "alert", k, None, "known", 0, None) for k in kinds])
    rename_job(home, "llm", "chat")
    assert [mute.subject for mute in read_mutes(home.store)] == ["llm", "chat"]


def test_the_metrics_and_the_watchdog_follow_changed_settings(month, monkeypatch):
    changed = configured(month.path, "jobs = [{ match = 'llm', ignore = true }]")
    finish_refresh(changed, refresh_history(changed))
    assert scrape(month)[0]["runs", "ignored"] == NIGHTS

    causes, later = [], time.time() + 2 * 3600
    monkeypatch.setattr(monitoring, "report", lambda _, __, cause: causes.append(cause))
    monkeypatch.setattr(monitoring, "last_scan_time", lambda _: later)
    monitoring.Watchdog(month, time.time()).check(later)
    assert causes == [None]


def test_forcing_a_pruned_run_whose_kernel_table_is_cut_keeps_its_tables(home, root):
    truth = night(root / "llm")
    catch_up(home, root)
    prune_run(home, FIRST)
    lines = (table := kernel_table(truth.captures[0])).read_bytes().splitlines(keepends=True)
    rewrite(table, b"".join(lines[: len(lines) // 2]))
    request_reread(home, work := find_backlog(home, []).work(force=True))
    assert [each.key for each in work] == [FIRST]
    make(home, FIRST)
    assert stored_calls(home, FIRST) == planted_calls(truth)


def test_a_renamed_job_keeps_its_history_at_once_and_after_a_lost_registry(month):
    prune_run(month, FIRST)
    before = verdicts(month)

    rename_job(month, "llm", "预训练")

    renamed = {
        name: table.assign(job="预训练").astype(table.dtypes) for name, table in before.items()
    }
    assert_same_verdicts(verdicts(month), renamed)
    month.store.registry_file.unlink()
    expected = dict.fromkeys(KEYS, "outdated") | {FIRST: "pruned"}
    assert {(r.job, r.key, r.state) for r in register(month)} == {
        ("预训练", *pair) for pair in expected.items()
    }


def test_a_pruned_run_follows_a_new_layout(home, root):
    night(root / "team/llm")
    (key,) = catch_up(home, root)
    prune_run(home, key)
    home = configured(home.path, f'roots = [{{path = "{root}", layout = "*/{{job}}"}}]')

    assert [(each.job, each.state) for each in register(home)] == [("llm", "pruned")]
    assert list(refresh_history(home)["jobs"]["job"]) == ["llm"]


def test_the_commands_through_dagster(tmp_path, root, cli):
    """Backfill, merge, prune by the nightly job, force and forget."""
    home = configured(tmp_path / "home", "prune_after_days = 1")
    other = "old-20251104-020000"
    night(root / "llm"), night(root / "old", 1)

    def run(*arguments):
        result = cli(*arguments, "--home", home.path)
        assert result.returncode == 0, result.stderr
        return result

    def in_dagster():
        with open_instance(home) as instance:
            runs = instance.get_runs()
            files = {file.stem for file in (home.path / "dagster/history/runs").glob("*.db")}
            assert files - {"index", ".db"} == {each.run_id for each in runs}
            keys = [each.tags[PARTITION_TAG] for each in runs if PARTITION_TAG in each.tags]
            return sorted(keys), sorted(instance.get_dynamic_partitions("ascend_runs"))

    said = run("backfill", root).stderr
    assert re.search(r"\[1/2\] \S+: analysed \(\d+:\d\d elapsed, about \d+:\d\d left\)", said)
    assert cli("rename", "old", "llm", "--home", home.path).returncode == 2
    run("rename", "old", "llm", "--merge")
    assert query("SELECT job, runs FROM jobs", home.path).values.tolist() == [["llm", 2]]
    assert (set(states(home).values()), dead_links(home)) == ({"done"}, [])
    assert in_dagster() == ([FIRST, other, other], [FIRST, other])

    with open_instance(home) as instance:
        automation = Automation(home, instance)
        schedule = automation.definitions.resolve_schedule_def("nightly_prune")
        with dg.build_schedule_context(**automation.keywords) as context:
            assert schedule.evaluate_tick(context).run_requests
            configured(home.path)
            assert not schedule.evaluate_tick(context).run_requests
        configured(home.path, "prune_after_days = 1")
        automation.definitions.resolve_job_def("prune").execute_in_process(instance=instance)
    assert (set(states(home).values()), in_dagster()) == ({"pruned"}, ([], []))

    assert run("backfill", "--force", "--run", FIRST).stdout.startswith("1 analysed")
    assert (states(home), in_dagster()) == ({FIRST: "done", other: "pruned"}, ([FIRST], [FIRST]))
    run("forget", FIRST)
    assert in_dagster() == ([], [])
    night(root / "old", 2)
    assert {each.job for each in register(home)} == {"llm"}


def test_only_this_homes_own_runs_leave_a_teams_instance(home, root, tmp_path, cli, monkeypatch):
    night(root / "llm"), night(root / "llm", 1)
    register(home, root)
    (tmp_path / "team").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "team"))
    with dg.DagsterInstance.get() as instance:

        def add(job, key, owner, status=dg.DagsterRunStatus.SUCCESS):
            tags = {PARTITION_TAG: key} | ({HOME_TAG: owner} if owner else {})
            return instance.add_run(dg.DagsterRun(job, status=status, tags=tags)).run_id

        ours = home.store.identity
        sync_partitions(Deployment(home), instance)
        instance.add_dynamic_partitions("ascend_runs", ["theirs"])
        add("profiling_run", FIRST, ours), add("profiling_run", KEYS[1], ours)
        kept = {
            add("team_dashboard", FIRST, None),
            add("our_assets_and_theirs", FIRST, ours),
            add("profiling_run", KEYS[1], "another home"),
        }

        assert cli("forget", "llm", "--home", home.path).returncode == 0

        assert {run.run_id for run in instance.get_runs()} == kept
        assert set(instance.get_dynamic_partitions("ascend_runs")) == {"theirs", KEYS[1]}


def scrape(home):
    with serving(home) as get:
        status, content = get("/metrics")
    assert status == 200, content
    samples = (s for family in text_string_to_metric_families(content) for s in family.samples)
    found = {(s.name.removeprefix("ascend_assets_"), *s.labels.values()): s.value for s in samples}
    return found, content


def test_the_metrics_tell_of_each_job_and_of_the_service(month, analysed):
    job = 'a "job"\\ 训练'
    rename_job(month, "llm", job)
    refresh_history(month)
    last_night = SMALL.started + timedelta(days=NIGHTS - 1)

    found, _ = scrape(month)

    step_us = query(f"SELECT avg(step_us) FROM steps WHERE run = '{KEYS[-1]}'", month.path)
    assert found["job_step_seconds", job] == pytest.approx(step_us.iat[0, 0] / 1e6, rel=0.01)
    assert found["job_open_regressions", job, "confirmed"] == 1
    assert found["job_open_regressions", job, "suspect"] == 0
    health = [key[1] for key, value in found.items() if key[0] == "job_health" and value]
    assert health == ["healthy"]
    age = time.time() - last_night.timestamp()
    assert found["job_last_capture_age_seconds", job] == pytest.approx(age, abs=60)
    assert found["job_capture_overdue", job] == found["root_reachable", "root"] == 1
    assert found["backlog_runs",] == found["runs", "outdated"] == NIGHTS
    assert found["last_sensor_tick_timestamp_seconds",] == 0


def test_a_new_home_has_service_metrics_and_a_damaged_one_fails_the_scrape(home, month):
    assert scrape(home)[0]["backlog_runs",] == 0
    (month.store.results / "history/jobs.parquet").write_bytes(b"cut")
    with serving(month) as get:
        assert get("/metrics")[0] == 503


def test_the_example_rules_use_real_metrics_and_fire_in_prometheus(analysed, tmp_path):
    content = scrape(analysed[0])[1]
    names = set(re.findall(r"^ascend_assets_\w+", content, re.MULTILINE))
    assert set(re.findall(r"ascend_assets_\w+", RULES.read_text())) <= names
    folders = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if not (promtool := shutil.which("promtool", path=folders)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not installed")

    lines = [line.rpartition(" ") for line in content.splitlines() if line[0] != "#"]
    series = [{"series": name, "values": f"{float(value):f}+0x120"} for name, _, value in lines]
    firing = [
        {"labels": f'{{alertname="{name}"}}', "value": 1}
        for name in ("AscendJobRegressed", "AscendJobSilent", "AscendSensorStalled")
    ]
    alerts = 'count by (alertname) (ALERTS{alertstate="firing", alertname!="AscendDiskLow"})'
    check = {"expr": alerts, "eval_time": "2h", "exp_samples": firing}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]})
    )
    for command in (["check", "metrics"], ["test", "rules", tmp_path / "test.yml"]):
        done = subprocess.run([promtool, *command], input=content, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("backwards", [False, True])
def test_a_backup_taken_while_the_home_is_written_restores(month, root, tmp_path, backwards):
    """The copy takes a few files after each write, so it mixes many moments, as tar's would."""
    truth = night(root / "llm", NIGHTS, slowdowns=(Slowdown(1.5),))
    newest, backup = f"vit-2025110{3 + NIGHTS}-020000", tmp_path / "backup"
    (root / "llm").rename(root / "vit")
    register(month, root)

    def writes():
        with RunPartition.writing(month, newest) as partition:
            for asset in RUN_CATALOG.assets.values():
                inputs = {name: partition.load(name) for name in RUN_CATALOG.parents(asset)}
                yield partition.save(asset, partition.compute(asset, inputs))
                if asset.name == "steps":
                    yield prune_run(month, KEYS[1])
                if asset.name == "shapes":
                    yield refresh_history(month)
        yield refresh_history(month)

    def files(folder):
        for path in sorted(folder.iterdir(), reverse=backwards):
            yield from files(path) if path.is_dir() else [path]

    writer = writes()
    per_write = len([*files(month.path)]) // len(RUN_CATALOG.assets)
    for count, file in enumerate(files(month.path)):
        if count % per_write == 0:
            next(writer, None)
        if file.exists():
            (copy := backup / file.relative_to(month.path)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy2(file, copy)
    list(writer)

    restored = open_home(backup)
    assert set(states(restored).values()) - {"done", "pruned"}, "the backup should be torn"
    assert set(catch_up(restored).values()) <= {"done", "pruned"}
    assert stored_calls(restored, newest) == planted_calls(truth)
    one, other = verdicts(restored), verdicts(month)
    for tables in (one, other):
        tables["runs"] = tables["runs"].drop(columns="first_seen_at")
    assert_same_verdicts(one, other)
    assert dead_links(restored) == []
