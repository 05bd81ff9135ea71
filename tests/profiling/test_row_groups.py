"""The NumPy grouping against pandas'."""

import numpy as np
import pandas as pd
import pytest

from ascend_assets.profiling.row_groups import Groups, find_rows


@pytest.mark.parametrize("count", [0, 1, 60])
def test_groups_agree_with_pandas(count):
    chance = np.random.default_rng(count)
    rows = pd.DataFrame(
        {
            "rank": chance.integers(-1, 4, count),
            "name": pd.array(chance.choice(["b", "a", None], count), dtype="str"),
            "time": chance.choice([np.nan, np.nan, -1, 2.5, 7], count),
        }
    )
    groups, expected = (
        Groups(rows["rank"], rows["name"]),
        rows.groupby(["rank", "name"], dropna=False),
    )
    time, times = rows["time"], expected["time"]

    np.testing.assert_equal(groups.number, expected.ngroup().to_numpy())
    np.testing.assert_equal(groups.sum(time), times.sum(min_count=1).to_numpy())
    np.testing.assert_allclose(groups.mean(time), times.mean())
    np.testing.assert_equal(groups.max(time), times.max().to_numpy())
    np.testing.assert_equal(time.to_numpy()[groups.argmin(time)], times.min().to_numpy())
    np.testing.assert_equal(groups.nunique(time), times.nunique(dropna=False).to_numpy())


def test_a_row_is_found_by_all_its_keys():
    among = np.array([0, 0, 1, 0]), np.array([5, 6, 5, 6])
    wanted = np.array([1, 1, 0]), np.array([5, 6, 6])

    assert find_rows(wanted, among).tolist() == [2, -1, 1]
