"""History and diff follow idle causes, peak memory and links."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ascend_assets import diff
from ascend_assets.core.options import Options
from ascend_assets.history.alerts.alert_text import alert_text
from ascend_assets.history.alerts.muting import add_mute
from ascend_assets.history.edits import accept_baseline
from ascend_assets.history.refresh import refresh_history
from ascend_assets.history.resources.diff import resource_changes
from ascend_assets.history.resources.regressions import resource_regression_table
from ascend_assets.profiling.resource_metrics.tables import RESOURCE_METRICS, UNITS
from ascend_assets.report.page_paths import job_file
from ascend_assets.synthetic.run import RunSpec, write_run
from ascend_assets.synthetic.spec import HostTrace, Memory, SlowLink
from benchmarks.history_simulation import FIRST_NIGHT, draw, labelled, tables_of
from tests.history.simulated import after, stored

pytestmark = pytest.mark.usefixtures("few_diffs")

GIB = 2**30
LOADER, PEAK = ("idle_cause", "data_loader"), ("peak_memory", "allocated")
RATE, COMPARED = ("bandwidth", "RDMA hcom_allReduce_"), ("links_compared", "all")
PLACE = "<b>next @ train.py(88)"


def figure_rows(job, figures):
    """`figures` has each night's value, by metric and name. NaN was not recorded."""
    rows = [
        {"job": job.job, "run": job.run(night), "metric": metric, "name": name, "series": name}
        | {"unit": UNITS[metric], "value": value, "share": 0.5}
        | ({"rank": 3, "place": PLACE} if metric == "idle_cause" else {})
        for (metric, name), values in figures.items()
        for night, value in enumerate(values)
        if not np.isnan(value)
    ]
    return labelled(RESOURCE_METRICS, pd.DataFrame(rows))


def with_figures(job, figures):
    return tables_of([job]) | {"resource_metrics": figure_rows(job, figures)}


def morning(night):
    return FIRST_NIGHT + pd.Timedelta(days=night, hours=8)


def history_of(folder, job, figures):
    return refresh_history(
        stored(folder, with_figures(job, figures)), now=morning(len(job.idle) - 1)
    )


def test_a_slower_data_loader_is_named_in_the_alert_of_the_step(tmp_path):
    job = draw("job", 8, 1)
    job.idle[6:] += 40_000
    history = history_of(tmp_path, job, {LOADER: [500] * 6 + [40_500] * 2})

    (alert,) = history.alerts
    details = " ".join(alert_text(alert, "en").details)
    assert alert.kind == "regression"
    assert "The data loader takes 40.0 ms more per step since 2025-01-07" in details
    assert PLACE in details
    page = (tmp_path / "store/results" / job_file("job")).read_text()
    assert "Idle: Data loader" in page
    assert PLACE not in page


@pytest.mark.parametrize(
    ("figure", "usual", "worse", "kind", "words"),
    [
        (LOADER, 0, 3000, "host_regression", "the data loader takes 3.00 ms more per step"),
        (PEAK, 40 * GIB, 44 * GIB, "memory_regression", "memory is 4.00 GiB higher"),
        (RATE, 20, 15, "link_regression", "5.00 GB/s lower"),
    ],
)
def test_a_figure_that_changes_alone_has_its_own_alert(tmp_path, figure, usual, worse, kind, words):
    history = history_of(tmp_path, draw("job", 7, 1), {figure: [usual] * 5 + [worse] * 2})

    verdicts = history["resource_regressions"]
    assert verdicts["status"].tolist() == ["baseline"] * 5 + ["suspect", "confirmed"]
    assert verdicts["baseline"].iloc[-1] == pytest.approx(usual)
    (alert,) = history.alerts
    assert (alert.kind, words in alert_text(alert, "en").headline) == (kind, True)
    assert "2025-01-06" in alert_text(alert, "zh").headline
    assert f'data-event="{kind}"' in history.fleet_page.read_text()


def test_it_is_sent_once_when_confirmed_and_once_when_it_ends(tmp_path, webhook):
    job, sent = draw("job", 10, 1), []
    # The night without memory records does not show that the peak is back.
    tables = with_figures(job, {PEAK: np.array([40] * 5 + [50] * 3 + [np.nan, 40]) * GIB})
    for nights in (range(6), [6], [7, 8], [9]):
        after(tmp_path, tables, map(job.run, nights), now=morning(nights[-1]))
        sent.append([body["status"] for body in webhook.bodies()])

    assert sent == [[], ["firing"], ["firing"], ["firing", "resolved"]]


def test_it_can_be_muted_and_accepted(tmp_path):
    home = stored(tmp_path, with_figures(draw("job", 7, 1), {PEAK: [GIB] * 5 + [2 * GIB] * 2}))

    assert add_mute(home, "job", "a larger batch", alert="memory_regression")[1] == 1
    accept_baseline("job", tmp_path)
    assert "memory_regression" not in {alert.kind for alert in refresh_history(home).alerts}


def test_links_that_are_slow_on_several_nights_are_one_alert_until_a_run_checks_them(tmp_path):
    job, nan = draw("job", 6, 1), np.nan
    card = {("slow_link", f"HCCS 1-{peer}"): [nan, 900, 900, 900, nan, nan] for peer in (2, 3)}
    once = {("slow_link", "HCCS 4-5"): [nan, nan, nan, 900]}
    tables = with_figures(job, card | once | {COMPARED: [56, 56, 56, 56, nan, 56]})

    history = refresh_history(stored(tmp_path, tables, map(job.run, range(5))), now=morning(4))
    (alert,) = history.alerts
    assert alert_text(alert, "en").headline == "2 links were slow on 3 nights or more"
    assert alert.is_open
    assert alert.npu_hours == pytest.approx(900 / job.steps[3] * 8 * 24)
    assert "HCCS 1-3" in (tmp_path / "store/results" / job_file("job")).read_text()

    history = refresh_history(stored(tmp_path, tables, [job.run(5)]), now=morning(5))
    assert history["repeat_slow_links"]["ongoing"].tolist() == [False, False]
    assert not any(alert.is_open for alert in history.alerts)


def test_noise_and_a_change_of_profiler_settings_confirm_nothing():
    job, random = draw("job", 200, 1), np.random.default_rng(0)
    causes = {
        ("idle_cause", n): 1000 * random.lognormal(0, 0.3, 200) for n in ("op", "gc", "python")
    }
    others = {PEAK: GIB * random.normal(40, 0.4, 200), RATE: random.normal(20, 0.8, 200)}
    metrics = figure_rows(job, causes | others)
    with_stacks = (metrics["name"] == "python") & (metrics["run"] >= job.run(100))
    metrics.loc[with_stacks, "value"] *= 10
    metrics.loc[with_stacks, "series"] = "python stacks"
    runs = tables_of([job])["overview"].assign(
        setup=0, sound=True, accepted=False, awaits_ranks_until=None
    )

    statuses = resource_regression_table(runs, metrics, lambda _: Options())["status"]
    assert (statuses == "ok").sum() > 900
    assert "confirmed" not in set(statuses)


def test_a_diff_names_the_planted_loader_memory_and_link(tmp_path):
    usual = RunSpec(ranks=4, layers=1, link_matrix=True, memory=Memory(), host_trace=HostTrace())
    planted = replace(
        usual,
        memory=Memory(resident_bytes=24 * GIB),
        host_trace=HostTrace(data_loader_us=40_000, ranks=(2,)),
        slow_links=(SlowLink(2, 1, 3),),
    )
    result = diff(
        *(write_run(tmp_path / n, s).folder for n, s in {"a": usual, "b": planted}.items())
    )
    page = result.write(tmp_path / "out").read_text()

    rows = pd.read_csv(tmp_path / "out/diff_resources.csv").query("notable").set_index("name")
    assert set(rows.index) == {"data_loader", "allocated", "reserved", "HCCS 1-3"}
    assert rows.at["allocated", "delta"] == 4 * GIB
    assert rows.at["data_loader", "rank"] == 2
    idle_us = result.comparison.new.resources.set_index("name").at["data_loader", "value"]
    assert idle_us == pytest.approx(40_000, rel=0.05)
    for shown in (page, result.to_text()):
        assert "Idle: Data loader" in shown
        assert "HCCS 1-3" in shown


def test_a_diff_takes_nothing_that_was_not_recorded_for_zero():
    job = draw("job", 1, 1)
    base = figure_rows(job, {LOADER: [10], RATE: [20]})
    new = figure_rows(job, {LOADER: [9000], PEAK: [GIB], ("slow_link", "HCCS 1-3"): [900]})
    new.loc[0, "series"] = "data_loader stacks"

    changes = resource_changes(base, new, 100_000)
    assert (len(changes), changes["delta"].count(), changes["notable"].sum()) == (4, 0, 0)
