"""What is seen across nights and jobs: slow cards, new operators, missing captures, the order."""

import pandas as pd
import pytest

from ascend_assets.history.alerts.find import find_alerts
from ascend_assets.profiling.findings.tables import FINDINGS
from benchmarks.history_rule import judged
from benchmarks.history_simulation import FIRST_NIGHT, draw, tables_of
from tests.history.simulated import set_overview, statuses, straggle
from tests.profiling.report.tables import finding


def test_a_card_is_followed_across_jobs_and_ranks():
    first, second = draw("a", 4, 1), draw("b", 4, 2)
    tables = tables_of([first, second])
    straggle(tables, first, [1], rank=5)
    straggle(tables, second, [1, 3], rank=13)
    straggle(tables, first, [3], host="node-2")
    for job in (first, second):
        straggle(tables, job, [2], host="one-night-only")
        straggle(tables, job, [0, 1], host="repaired")
        straggle(tables, job, range(4), host=None)
    cards = judged(tables)["repeat_stragglers"]
    assert cards[["host", "device", "nights", "jobs", "ongoing"]].to_numpy().tolist() == [
        ["node-1", 5, 2, "a, b", True],
        ["repaired", 5, 2, "a, b", False],
    ]


def cards_and_alerts(tables):
    history = judged(tables)
    alerts = find_alerts(tables | history, [], FIRST_NIGHT + pd.Timedelta(days=3), [])
    cards = history["repeat_stragglers"][["host", "nights"]].to_numpy().tolist()
    return cards, [alert.kind for alert in alerts]


@pytest.mark.parametrize(
    ("hosts", "ids", "cards", "alerts"),
    [
        ("abc", "xxx", [["c", 3]], ["slow_card"]),
        ("aaa", [None, "x", None], [["a", 3]], ["slow_card"]),
        ("aaa", "xyz", [], []),
        ("abc", [None] * 3, [], ["unidentified_card"]),
        ([None] * 3, [None] * 3, [], ["unidentified_card"]),
    ],
)
def test_a_card_is_known_by_its_host_id_or_said_to_be_unknown(hosts, ids, cards, alerts):
    job = draw("job", 3, 1)
    tables = tables_of([job])
    for night, (host, host_id) in enumerate(zip(hosts, ids, strict=True)):
        straggle(tables, job, [night], host=host, host_id=host_id)
    assert cards_and_alerts(tables) == (cards, alerts)


def test_an_operator_is_new_once_and_a_large_one_is_flagged():
    job = draw("job", 8, 1)
    tables = tables_of([job])
    metrics = tables["run_metrics"]
    earlier = metrics["run"] < job.run(6)
    tables["run_metrics"] = metrics[~(earlier & metrics["op_type"].isin(["Op3", "Op19"]))]
    history = judged(tables)
    new = history["new_operators"]
    assert new[["op_type", "run"]].to_numpy().tolist() == [
        ["Op3", job.run(6)],
        ["Op19", job.run(6)],
    ]
    assert new.at[0, "share"] == pytest.approx(job.shapes[6, 3].sum() / job.shapes[6].sum(), 1e-4)
    assert statuses(history, "Op3") == "______SC"


@pytest.mark.parametrize(
    ("days", "hours_later", "overdue"),
    [
        ([0, 1, 2], 30, False),
        ([0, 1, 2], 40, True),
        ([0, 1], 400, False),
        ([0, 7, 14], 100, False),
        ([0, 0.01, 0.02, 0.03], 400, False),
        ([day for day in range(19) if day % 7 < 5], 75, False),
        ([day for day in range(19) if day % 7 < 5], 90, True),
    ],
)
def test_a_capture_is_overdue_by_its_job_s_own_rhythm(days, hours_later, overdue):
    job = draw("job", len(days), 1)
    tables = tables_of([job])
    tables["overview"]["started_at"] = FIRST_NIGHT + pd.to_timedelta(days, "D").round("s")
    now = tables["overview"]["started_at"].max() + pd.Timedelta(hours=hours_later)
    assert judged(tables, now=now)["jobs"].at[0, "overdue"] == overdue


def test_jobs_are_sorted_by_the_npu_time_that_they_lose():
    steady, small, large = (draw(name, 7, 1) for name in ("a-steady", "b-small", "c-large"))
    small.shapes[5:] *= 1.5
    large.shapes[5:] *= 1.1
    tables = tables_of([steady, small, large])
    set_overview(tables, large, range(7), world_size=256)
    jobs = judged(tables)["jobs"]
    assert jobs["job"].tolist() == ["c-large", "b-small", "a-steady"]
    assert jobs["status"].tolist() == ["confirmed", "confirmed", "ok"]


def test_recoverable_hours_come_from_the_largest_saving_and_not_the_largest_cost():
    job = draw("a", 2, 1)
    tables = tables_of([job])
    set_overview(tables, job, range(2), world_size=8)
    rows = [finding("Costly", 30_000, saving_us=1000, saving_share=0.01), finding("Worth it", 5000)]
    tables["findings"] = FINDINGS.frame(rows).assign(job="a", run=job.run(1))
    top = judged(tables)["jobs"].iloc[0]
    assert top["top_finding"] == "Worth it"
    assert top["recoverable_npu_hours"] == pytest.approx(0.05 * 8 * 24)
