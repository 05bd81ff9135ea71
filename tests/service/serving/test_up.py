"""The real daemon, web server and report server."""

import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from ascend_assets.store.locks import locked
from ascend_assets.synthetic.run import Slowdown
from tests.kernel_tools.helpers import report
from tests.service.homes import (
    QUICK_DAEMON,
    assert_tables_equal_analyze,
    configured,
    planted_calls,
    rows,
    states,
    stored_calls,
    wait_for,
    write_night,
)
from tests.service.product import fetch, free_port, graphql, have_ended, kill_all, started, up

QUICK = QUICK_DAEMON + "settle_seconds = 0"
KEY = "llm-20251103-020000"
FOUR = ("op_total_duration", "op_analysis_details", "shapes", "op_analysis_combined")

ASSET = """query($name: String!, $key: String!) { assetNodeOrError(assetKey: {path: [$name]}) {
  ... on AssetNode {
    assetMaterializations(partitions: [$key]) {
      tags { key value }
      metadataEntries { ... on UrlMetadataEntry { url } } }
    assetChecksOrError { ... on AssetChecks { checks { name partitionStatuses {
      ... on AssetCheckDefaultPartitionStatuses { succeededPartitions failedPartitions } } } } }
} } }"""
NIGHT = """mutation { scheduleDryRun(timestamp: 2000000000, selectorData: {
  repositoryLocationName: "ascend_assets", repositoryName: "__repository__",
  scheduleName: "nightly_profiling_runs"}) {
    ... on DryRunInstigationTick { evaluationResult { runRequests { runKey } } } } }"""
MAIN_GROUP = """{groupName: "profiling_run", repositoryName: "__repository__",
  repositoryLocationName: "ascend_assets"}"""
BACKFILL = """mutation($key: String!) { launchPartitionBackfill(backfillParams: {
  partitionNames: [$key], assetSelection: [{path: ["shapes"]}]}) { __typename } }"""


def copy_a_capture_in(job):
    """A real one if the corpus is at hand."""
    if corpus := os.environ.get("ASCEND_ASSETS_CORPUS"):
        shutil.copytree(Path(corpus, "captures", "ddp-2rank-text-level1"), job)
    else:
        write_night(job, 1)


def asset(server, name, key):
    return graphql(server.ui, ASSET, name=name, key=key)["assetNodeOrError"]


def verdicts(server, name):
    checks = asset(server, name, KEY)["assetChecksOrError"]["checks"]
    return {check["name"]: check["partitionStatuses"] for check in checks}


def executing_process(server):
    status, tags = next(iter(server.runs()), (None, {}))
    if status == "STARTED" and "ascend_assets/process" in tags:
        return psutil.Process(int(tags["ascend_assets/process"].split()[1]))
    return None


@pytest.mark.service
def test_a_capture_that_is_copied_in_becomes_checked_assets_with_no_click(tmp_path, root, cli):
    home = configured(tmp_path / "home", QUICK_DAEMON + "settle_seconds = 1")
    with up(home, root) as server:
        assert "<html" in fetch(server.reports)
        second = cli("up", "--home", home.path, "--port", 0)
        assert (second.returncode, server.ui in second.stderr) == (1, True)

        copy_a_capture_in(root / "good")
        write_night(root / "llm", cut_ranks=(1,))
        wait_for(lambda: list(states(home).values()) == ["done"] * 2, pause=1)
        wait_for(lambda: set(server.statuses()) == {"SUCCESS"}, pause=1)
        (good,) = states(home).keys() - {KEY}
        assert_tables_equal_analyze(home, good, root)
        for name in FOUR:
            assert all(
                good in each["succeededPartitions"] for each in verdicts(server, name).values()
            )
            entries = asset(server, name, good)["assetMaterializations"][0]["metadataEntries"]
            url = next(entry["url"] for entry in entries if entry)
            assert "data-op-type=" in fetch(server.ui + url)
        assert verdicts(server, "health")["no_rows_or_ranks_lost"] == {
            "succeededPartitions": [good],
            "failedPartitions": [KEY],
        }

        for process in (family := server.process.children(recursive=True)):
            listening = [] if have_ended([process]) else process.net_connections("tcp")
            assert all(c.laddr.ip == "127.0.0.1" for c in listening if c.status == "LISTEN")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(120) == 0
        wait_for(lambda: have_ended(family), seconds=60)


@pytest.mark.service
@pytest.mark.browser
def test_the_ui_launches_a_partition_with_its_own_top_n_and_traces_it_to_the_capture(
    tmp_path, root, chromium
):
    home = configured(tmp_path / "home", QUICK)
    (capture,) = write_night(root / "llm", ranks=1).captures
    page = chromium.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(90_000)

    def source_version():
        query = """{ assetNodeOrError(assetKey: {path: ["profiler_captures"]}) {
            ... on AssetNode { dataVersion(partition: "%s") } } }"""
        return graphql(server.ui, query % KEY)["assetNodeOrError"]["dataVersion"]

    def version(name):
        found = asset(server, name, KEY)["assetMaterializations"][0]["tags"]
        return next(tag["value"] for tag in found if tag["key"] == "dagster/data_version")

    with up(home, root) as server:
        wait_for(lambda: server.statuses() == ["SUCCESS"], pause=1)
        # The daemon looks for backfills only every 30 s, so the browser is used meanwhile.
        graphql(server.ui, BACKFILL, key=KEY)
        page.goto(f"{server.ui}/locations/ascend_assets/jobs/profiling_run")
        page.get_by_role("button", name="Materialize all").click(modifiers=["Shift"])
        launchpad = page.get_by_role("dialog").first
        choice = page.get_by_role("menuitem", name=KEY).or_(page.get_by_role("option", name=KEY))

        def is_offered():
            """The list does not open while the partitions are still being loaded."""
            launchpad.get_by_text("Launchpad (configure assets)").click()
            launchpad.get_by_placeholder("Partition").click()
            page.wait_for_timeout(1500)
            return choice.is_visible()

        wait_for(is_offered, seconds=120)
        choice.click()
        page.wait_for_timeout(2000)  # Choosing a partition loads its config into the editor.
        launchpad.locator(".CodeMirror").click()
        page.keyboard.press("Control+A")
        page.keyboard.insert_text("resources: {ascend_options: {config: {top_n: 8}}}")
        page.wait_for_timeout(1000)  # The editor reports a change only after a pause.
        launchpad.get_by_role("button", name="Materialize").click()
        wait_for(lambda: server.statuses() == ["SUCCESS"] * 2, pause=1)
        assert len(rows(home, KEY, "op_total_duration")) == 8
        assert graphql(server.ui, NIGHT)["scheduleDryRun"]["evaluationResult"]["runRequests"] == []

        page.goto(
            f"{server.ui}/assets/op_analysis_combined?view=lineage&lineageScope=upstream&lineageDepth=9"
        )
        page.get_by_text("profiler_captures", exact=True).first.wait_for()
        page.goto(f"{server.ui}/assets/profiler_captures?view=events")
        page.get_by_text(str(capture.path), exact=True).first.wait_for()

        page.goto(f"{server.ui}/assets/op_analysis_combined?view=partitions&partition={KEY}")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="op_analysis_combined.html").first.click()
        opened.value.wait_for_url(f"{server.reports}/runs/{KEY}/op_analysis_combined.html")

        wait_for(lambda: server.statuses("__ASSET_JOB") == ["SUCCESS"], pause=1)
        assert len(asset(server, "shapes", KEY)["assetMaterializations"]) == 3
        assert states(home) == {KEY: "done"}

        before = [source_version(), *map(version, FOUR)]
        other = write_night(tmp_path / "again", ranks=1, slowdowns=(Slowdown(1.5),)).captures[0]
        with locked(home.store.scan_lock_file):  # So that no tick sees half of the copy.
            shutil.rmtree(capture.path)
            shutil.copytree(other.path, capture.path)
        wait_for(lambda: server.statuses() == ["SUCCESS"] * 3, pause=1)
        after = [source_version(), *map(version, FOUR)]
        assert all(old != new for old, new in zip(before, after, strict=True))
        assert len(rows(home, KEY, "op_total_duration")) == 8
        query = '{ assetNodes(group: %s) { staleStatus(partition: "%s") } }'
        nodes = graphql(server.ui, query % (MAIN_GROUP, KEY))["assetNodes"]
        assert [node["staleStatus"] for node in nodes] == ["FRESH"] * 8
    page.close()


@pytest.mark.service
def test_the_work_is_finished_after_kill_9_of_a_run_and_of_everything(tmp_path, root):
    home = configured(tmp_path / "home", QUICK)
    truth = write_night(root / "llm")
    # While we hold the run's lock, a Dagster run for it starts and cannot end.
    with locked(home.store.run_lock_file(KEY)), up(home, root) as server:
        wait_for(lambda: executing_process(server), pause=1).kill()
        wait_for(lambda: server.statuses() == ["STARTED", "FAILURE"], pause=1)
        family = server.process.children(recursive=True)
        kill_all([server.process])
        wait_for(lambda: have_ended(family), seconds=60)

    with up(home) as server:
        wait_for(lambda: server.statuses() == ["SUCCESS", "FAILURE", "FAILURE"], pause=1)
        assert stored_calls(home, KEY) == planted_calls(truth)
        family = server.process.children(recursive=True)
        server.process.terminate()
        assert server.process.wait(120) == 0
        wait_for(lambda: have_ended(family), seconds=60)


@pytest.mark.service
def test_dagster_dev_makes_a_run_and_kernel_evidence_from_the_checkout(tmp_path, root):
    home = configured(tmp_path / "home", QUICK)
    write_night(root / "llm")
    (root / "llm" / "check.log").write_text(report())
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(Path(__file__).parents[3] / name, checkout)
    variables = {"ASCEND_ASSETS_HOME": str(home.path), "ASCEND_ASSETS_ROOTS": str(root)}
    command = [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "-p", free_port()]
    with started(command, tmp_path / "dev.log", cwd=checkout, env=os.environ | variables):
        wait_for(lambda: list(states(home).values()) == ["done"] * 2, pause=1)
    assert states(home)[KEY] == "done"
    assert [piece.manifest.job for piece in home.store.complete_kernels()] == ["llm"]


def test_a_busy_port_is_one_sentence(home, cli):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = cli("up", "--home", home.path, "--port", port)
    assert result.returncode == 1
    assert result.stderr == f"Port {port} of 127.0.0.1 is in use. Choose another with --port.\n"


@pytest.mark.parametrize(("address", "warned"), [("127.0.0.1", 0), ("::1", 0), ("0.0.0.0", 1)])
def test_any_address_but_loopback_is_warned_of(home, capsys, address, warned):
    from ascend_assets.cli.commands.up import _warn_of_setup

    _warn_of_setup(home, address, demo=True)
    assert capsys.readouterr().err.count("there is no login") == warned
