"""A capture that has a schedule, and yet no step ids."""

import pandas as pd
import pytest

from ascend_assets.synthetic.run import RunSpec, write_run
from tests.profiling.findings.captures import analysed


def health_of(path):
    return analysed(path)["health"].set_index("check")


@pytest.mark.parametrize(("recorded", "flagged"), [(4, False), (3, True)])
def test_steps_are_counted_against_the_schedule_without_their_ids(tmp_path, recorded, flagged):
    write_run(tmp_path, RunSpec(ranks=1, steps=4, layers=1))
    table = next(tmp_path.rglob("kernel_details.csv"))
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    kept = rows[rows["Step Id"].isin(rows["Step Id"].unique()[:recorded])]
    kept.drop(columns="Step Id").to_csv(table, index=False)
    for name in ("op_statistic.csv", "step_trace_time.csv"):
        table.with_name(name).unlink()
    health = health_of(tmp_path)

    assert ("missing_steps" in health.index) == flagged
    assert "record CPU activity too" in health.at["no_step_ids", "message"]


def test_a_capture_without_a_schedule_is_told_to_use_one(tmp_path):
    write_run(tmp_path, RunSpec(ranks=1, layout="msprof"))
    health = health_of(tmp_path)

    assert "profile with a schedule" in health.at["no_step_ids", "message"]
    assert "missing_steps" not in health.index


def test_eight_kernels_are_not_ten_steps(corpus):
    health = health_of(corpus / "cases/schedule-without-step-ids")

    assert health.at["missing_steps", "severity"] == "warning"
    assert "10 active steps" in health.at["missing_steps", "message"]
    assert "record CPU activity too" in health.at["no_step_ids", "message"]
