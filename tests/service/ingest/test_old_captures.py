"""Between full scans, the sensor does not enter captures that have long stayed as they are."""

import shutil

import pytest

from ascend_assets.core.resources import thresholds
from ascend_assets.service.ingest.scan_roots import scan_roots
from ascend_assets.service.ingest.settle_policy import SettlePolicy
from ascend_assets.store.registry import open_registry
from tests.service.homes import configured, rewrite, write_night


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setitem(thresholds("operation"), "old_capture_seconds", 0)
    paths = write_night(tmp_path / "root/job").paths
    home = configured(tmp_path / "home", f'roots = ["{tmp_path / "root"}"]')

    def scanned(**how):
        scan_roots(home, SettlePolicy(0), **how)
        with open_registry(home.store) as registry:
            (root,) = registry.roots()
            assert root.reachable
            return {each.name: each.fingerprint for each in registry.scan_records(root.name)}

    return paths, scanned, scanned()


def test_a_table_that_changes_in_place_waits_for_the_full_scan(watched):
    paths, scanned, before = watched
    table = next(paths[0].rglob("kernel_details.csv"))
    rewrite(table, table.read_bytes()[:-500])

    assert scanned(skip_old=True) == before
    assert len(scanned().items() - before.items()) == 1


def test_a_recent_capture_is_always_entered(watched, monkeypatch):
    paths, scanned, before = watched
    monkeypatch.setitem(thresholds("operation"), "old_capture_seconds", 3600)
    table = next(paths[0].rglob("kernel_details.csv"))
    rewrite(table, table.read_bytes()[:-500])

    assert scanned(skip_old=True) != before


def test_a_new_a_deleted_and_a_newly_exported_capture_are_noticed_at_once(watched):
    paths, scanned, before = watched
    write_night(paths[0].parent, night=1)
    shutil.rmtree(paths[0])
    shutil.rmtree(paths[1] / "ASCEND_PROFILER_OUTPUT")

    found = scanned(skip_old=True)

    assert len(found) == 3 and not found.items() & before.items()
    assert scanned() == found


def test_a_capture_inside_another_is_kept(watched):
    paths, scanned, _ = watched
    write_night(paths[0] / "earlier/nights", night=1)
    before = scanned()

    assert len(before) == 4 and scanned(skip_old=True) == before
