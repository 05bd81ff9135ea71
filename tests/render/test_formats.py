import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_assets.core.safe_names import escape_controls
from ascend_assets.profiling.report.headline import rank_list
from ascend_assets.render import formats
from ascend_assets.render.charts import Plot, linear_axis, log_axis, round_ticks


@pytest.mark.parametrize(
    ("show", "value", "shown"),
    [
        (formats.duration, 0, "0 µs"),
        (formats.duration, 1.234, "1.23 µs"),
        (formats.duration, 999.7, "1.00 ms"),
        (formats.duration, 99_557, "99.6 ms"),
        (formats.duration, -1_500_000, "-1.50 s"),
        (formats.figure, 12_345.6, "12,346"),
        (formats.figure, 0.01234, "0.0123"),
        (formats.percent, 0, "0.0%"),
        (formats.percent, 0.00001, "<0.1%"),
        (formats.percent, 0.2567, "25.7%"),
        (formats.size, 512, "512 B"),
        (formats.size, 3 * 2**19, "1.50 MiB"),
        (formats.signed, "0.0%", "0.0%"),
        (formats.signed, "0.4%", "+0.4%"),
        (escape_controls, "a\x07\u202e\udcff算", r"a\x07\u202e\udcff算"),
    ],
)
def test_formats(show, value, shown):
    assert show(value) == shown


@pytest.mark.parametrize("unknown", [None, float("nan"), pd.NA, pd.NaT])
def test_unknown_is_a_dash(unknown):
    names = ("plain", "number", "figure", "duration", "percent", "size", "moment")
    assert {getattr(formats, name)(unknown) for name in names} == {"–"}


def test_scattered_ranks_are_counted_instead_of_listed():
    listed = rank_list(range(0, 200, 2), "en")
    assert listed == "ranks 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22… (100 in all)"


@given(st.integers(-(10**9), 10**9), st.integers(0, 10**9))
def test_a_few_ticks_enclose_any_range(low, span):
    ticks = round_ticks(low, low + span)
    assert ticks[0] <= low <= low + span <= ticks[-1]
    assert 2 <= len(ticks) <= 8


def test_a_plot_maps_its_axes_onto_its_frame():
    plot = Plot(linear_axis(0, 9), log_axis(1.5, 70), 120, 120, left=20, right=0, top=0, bottom=20)
    assert plot.points([(0, 1), (5, 10), (10, 100)]) == "20.0,100.0 70.0,50.0 120.0,0.0"
