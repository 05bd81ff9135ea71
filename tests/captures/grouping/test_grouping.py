import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_assets.captures.capture import Capture, CaptureFiles, CaptureInfo
from ascend_assets.captures.discovery.find_runs import find_runs
from ascend_assets.captures.grouping.group_runs import group_runs, unique_name
from ascend_assets.captures.grouping.job_layout import Layout, job_folder, job_location_of
from ascend_assets.core.errors import UsageError
from tests.captures.trees import DAY, EPOCH, STATISTIC, checks, details, prof, torch, worded, write


def capture(name, rank=None, start=0, seconds=2, steps=(None, None), **info):
    if start is not None:
        info["started_ns"] = EPOCH * 10**9 + int(start * 10**9)
        info["ended_ns"] = info["started_ns"] + int(seconds * 10**9)
    info = CaptureInfo(rank=rank, first_step=steps[0], last_step=steps[1], **info)
    return Capture(
        name, Path(name), "unknown", "ready", CaptureFiles(), info, "", 0, content_key=name
    )


def members(runs):
    return sorted(sorted(capture.name for capture in run.captures) for run in runs)


def grouped(*captures, layout=None, **options):
    layout = layout and Layout.parse(layout)
    return members(group_runs(captures, root_name="root", layout=layout, **options))


@given(st.data(), st.booleans(), st.booleans())
def test_planted_runs_are_recovered(data, with_steps, per_host):
    """Jobs at the same time, cycles back to back, ranks missing, and clocks that disagree."""
    skew = data.draw(st.floats(-40, 40) if with_steps else st.floats(-0.2, 0.2))
    planted = []
    for job, night, cycle in [(j, n, c) for j in "ab" for n in (0, 1) for c in range(3)]:
        ranks = data.draw(st.sets(st.integers(0, 5), min_size=1))
        planted.append(
            [
                capture(
                    f"{job}/{f'host{rank // 3}/' * per_host}{night}-{cycle}-{rank}",
                    rank,
                    start=night * DAY + cycle * 2 + rank * 0.05 + skew * (rank // 3),
                    steps=(cycle * 2, cycle * 2 + 1) if with_steps else (None, None),
                )
                # Without steps, only a rank that they share can tell two near cycles apart.
                for rank in (ranks if with_steps else ranks | {0, 3})
            ]
        )
    shuffled = data.draw(st.permutations([one for run in planted for one in run]))
    assert grouped(*shuffled) == sorted(sorted(one.name for one in run) for run in planted)


def test_the_schedule_joins_ranks_that_have_different_steps_of_one_cycle():
    schedule = {"wait": 0, "active": 2}
    assert grouped(
        capture("a", 0, steps=(2, 2), schedule=schedule),
        capture("b", 1, steps=(3, 3), schedule=schedule),
        capture("c", 2, steps=(4, 5), schedule=schedule),
    ) == [["a", "b"], ["c"]]


def test_slack_covers_skew_and_no_more():
    pair = capture("a", 0), capture("b", 1, start=50)
    assert grouped(*pair) == [["a", "b"]]
    assert grouped(*pair, clock_slack_seconds=10) == [["a"], ["b"]]
    with pytest.raises(UsageError):
        grouped(*pair, clock_slack_seconds=-1)


def test_a_rank_that_fits_two_runs_joins_neither():
    captures = capture("a", 0), capture("b", 0, start=30), capture("c", 1, start=20)
    runs = group_runs(captures, root_name="root")
    assert members(runs) == [["a"], ["b"], ["c"]]
    assert [checks(run) for run in runs] == [[("ambiguous_run", "error")]] * 3


def test_world_sizes_must_agree():
    assert grouped(capture("a", 0, world_size=2), capture("b", 1, world_size=8)) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("host", "device", "start", "runs"),
    [("x", 1, 1, 1), ("y", 0, 20, 1), ("x", 0, 1, 2), (None, 0, 1, 2), ("x", 1, 20, 2)],
)
def test_host_and_device_stand_for_an_unknown_rank(host, device, start, runs):
    first = capture("a", host="x", devices=(0,))
    assert len(grouped(first, capture("b", start=start, host=host, devices=(device,)))) == runs


def test_ranks_in_containers_may_share_a_host_name_and_device():
    ranks = [capture(f"r{rank}", rank, host="localhost", devices=(0,)) for rank in (0, 1)]
    assert grouped(*ranks) == [["r0", "r1"]]


def test_without_times_the_folder_decides():
    ranks = [
        capture(f"j/{night}/r{r}", r, start=None) for night, r in (("x", 0), ("x", 1), ("y", 2))
    ]
    assert grouped(*ranks) == [["j/x/r0", "j/x/r1"], ["j/y/r2"]]
    assert grouped(capture("a", 0), capture("b", 1, start=None)) == [["a", "b"]]
    assert grouped(capture("a", 0), capture("stray", start=None)) == [["a"], ["stray"]]


def test_a_late_rank_joins_its_run_and_the_name_stays():
    early = [capture("j/h1/r0", 0, start=5), capture("j/h1/next", 0, start=DAY)]
    before = group_runs(early, root_name="root")
    existing = {run.name: [one.name for one in run.captures] for run in before}
    after = group_runs([*early, capture("j/h2/r8", 8)], root_name="root", existing=existing)
    assert [run.name for run in after] == list(existing)
    assert members(after) == [["j/h1/next"], ["j/h1/r0", "j/h2/r8"]]


def test_existing_runs_are_never_merged_or_split():
    captures = [capture("a", 0), capture("b", 1, start=1), capture("c", 2), capture("d", 5, DAY)]
    existing = {"one": ["a", "d"], "two": ["b"], "gone": ["z"]}
    assert grouped(*captures, existing=existing) == [["a", "c", "d"], ["b"]]


@given(st.lists(st.text(min_size=1).filter(lambda name: "/" not in name), unique=True, max_size=6))
def test_names_are_unique_safe_slugs(jobs):
    jobs = {*jobs, "Job", "job", "..", "a...b", "训练", "推理", "x" * 300}
    captures = [capture(f"{job}/{'夜' * 99}/{twin}", 0) for job in jobs for twin in "ab"]
    names = [run.name for run in group_runs(captures, root_name="root")]
    assert len({name.lower() for name in names}) == len(captures)
    for name in names:
        assert re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII) and ".." not in name


def test_a_name_tells_job_folder_and_time_and_avoids_those_taken():
    captures = [capture("llm/night/r0", 0)]
    (run,) = group_runs(captures, root_name="root")
    assert run.name == "llm-night-20260528-202640"
    assert unique_name(run.name, captures, {run.name}).startswith(f"{run.name}-")


@pytest.mark.parametrize(
    ("folder", "kept"),
    [("2026-05-28", ""), ("20260528", ""), ("2026-05-29", "2026-05-29-"), ("2026", "2026-")],
)
def test_a_name_does_not_say_its_date_twice(folder, kept):
    (run,) = group_runs([capture(f"llm/{folder}/r0", 0)], root_name="root")
    assert run.name == f"llm-{kept}20260528-202640"
    (run,) = group_runs([capture(f"{folder}/r0", 0)], root_name="root")
    assert run.name == f"root-{kept}20260528-202640"


@pytest.mark.parametrize(
    ("layout", "name", "job"),
    [
        (None, "a/b/r0", "a"),
        (None, "r0", "root"),
        (None, "2026-05-28/r0", "root"),
        (None, "20260528_2026/node1/r0", "root"),
        (None, "2026/05/28/llm/r0", "llm"),
        (None, "2026年5月28日/llm/r0", "llm"),
        (None, "0528/20-26-40/llm/10.0.0.1/r0", "llm"),
        (None, "nightly-2026-05-28/llm/r0", "llm"),
        (None, "dt=20260528/r0", "root"),
        (None, "llm_2026-05-29T02-00-00/r0", "llm"),
        (None, "20260528-llm-7b/r0", "llm-7b"),
        (None, "qwen-20250428/r0", "qwen-20250428"),
        (None, "4711081/r0", "4711081"),
        (None, "seq2048/r0", "seq2048"),
        (None, "2048/r0", "2048"),
        (None, "1024/r0", "1024"),
        ("{host}/{job}", "h1/a/r0", "a"),
        ("*/exp-{job}/{run}", "2026/exp-a/n1/r0", "a"),
        ("{job}/{job}", "team/a/r0", "team/a"),
        ("{host}", "h1/r0", "root"),
        ("prod/{job}", "test/a/r0", "test"),
    ],
)
def test_the_job_of_a_path(layout, name, job):
    assert job_location_of(capture(name, 0), "root", layout and Layout.parse(layout)).job == job


@pytest.mark.parametrize("layout", ["", "{jobs}", "{job", "{job}//{run}", "**/{job}", "../{job}"])
def test_a_bad_layout_is_wrong_usage(layout):
    with pytest.raises(UsageError, match=r"as in \{job\}/\{run\}"):
        Layout.parse(layout)


def test_a_layouts_run_beats_the_clocks_but_not_the_cycles():
    runs = grouped(
        capture("j/x/h1/a", 0, steps=(1, 1)),
        capture("j/x/h2/b", 1, start=8 * 3600, steps=(1, 1)),
        capture("j/x/h3/c", 2, start=None, steps=(1, 1)),
        capture("j/x/h1/d", 3, start=9, steps=(5, 5)),
        capture("j/y/h1/e", 4, steps=(1, 1)),
        layout="{job}/{run}/{host}",
    )
    assert runs == [["j/x/h1/a", "j/x/h2/b", "j/x/h3/c"], ["j/x/h1/d"], ["j/y/h1/e"]]


def test_a_layouts_host_tells_containers_apart():
    pair = [capture(f"h{n}/j/a", start=n, host="docker", devices=(0,)) for n in (1, 2)]
    assert grouped(*pair, layout="{host}/{job}") == [["h1/j/a", "h2/j/a"]]


def test_host_folders_are_one_run_and_simultaneous_jobs_are_two(tmp_path):
    for job, rank in [(job, rank) for job in ("a", "b") for rank in range(4)]:
        torch(tmp_path / job / f"atlas{rank // 2}" / f"r{rank}", rank, start=rank // 2 * 9, world=4)
    (run,) = find_runs(tmp_path / "a").runs
    assert (run.job, [one.info.rank for one in run.captures]) == ("a", [0, 1, 2, 3])
    runs = find_runs(tmp_path).runs
    assert [(run.job, len(run.captures), run.problems) for run in runs] == [
        ("a", 4, ()),
        ("b", 4, ()),
    ]


@pytest.mark.parametrize(
    ("folders", "runs"), [(("x", "y"), 1), (("node1", "node2"), 1), (("bert", "gpt"), 2)]
)
def test_without_ranks_only_folders_named_for_hosts_are_joined(tmp_path, folders, runs):
    for folder, host in zip(folders, "xy", strict=True):
        prof(tmp_path / folder, host=host)
    assert len(find_runs(tmp_path).runs) == runs


@pytest.mark.parametrize("copy", ["r0 - Copy", "backup/r0"])
def test_a_copy_joins_its_run_and_is_marked(tmp_path, copy):
    shutil.copytree(torch(tmp_path / "r0", 0), tmp_path / copy)
    torch(tmp_path / "r1", 1)
    (run,) = find_runs(tmp_path).runs
    assert [(one.name, one.copy_of) for one in run.captures] == [
        ("r0", None),
        (copy, "r0"),
        ("r1", None),
    ]
    assert checks(run.captures[1]) == [("duplicate_rank", "warning")]
    assert "copy of r0" in worded(run.captures[1])


def test_a_copied_night_is_a_run_of_its_own(tmp_path):
    for night, rank in [("n1", 0), ("n1", 1), ("n2", 0)]:
        torch(tmp_path / "job" / night / f"r{rank}", rank)
    assert members(find_runs(tmp_path).runs) == [["job/n1/r0", "job/n1/r1"], ["job/n2/r0"]]


def test_a_different_capture_of_the_same_rank_starts_another_run(tmp_path):
    torch(tmp_path / "a", 0)
    torch(tmp_path / "b", 0, duration=6)
    torch(tmp_path / "later", 0, start=3)
    first, second, later = find_runs(tmp_path).runs
    assert checks(first) == checks(second) == [("duplicate_rank", "warning")]
    assert "a and b are different" in worded(first)
    assert later.problems == ()


def test_equal_statistics_of_different_ranks_are_not_copies(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"rank{rank}/op_statistic.csv", STATISTIC)
    (run,) = find_runs(tmp_path).runs
    assert [(one.info.rank, one.copy_of) for one in run.captures] == [(0, None), (1, None)]


@pytest.mark.parametrize(("line_end", "sizes"), [("\n", [3]), ("\r\n", [1, 2])])
def test_a_table_copied_out_of_a_rank_is_never_counted_twice(tmp_path, line_end, sizes):
    for rank in (0, 1):
        torch(tmp_path / f"r{rank}", rank, duration=5 + rank)
    write(tmp_path / "kernel_details.csv", details(duration=6).replace("\n", line_end))
    runs = find_runs(tmp_path).runs
    assert sorted(len(run.captures) for run in runs) == sizes
    counted = [[one.name for one in run.captures if not one.copy_of] for run in runs]
    assert ["r0", "r1"] in counted


@pytest.mark.parametrize("packed", [False, True])
def test_dated_nights_that_hold_several_jobs(tmp_path, packed):
    for night, job, rank in [(n, j, r) for n in (0, 1) for j in ("llm", "vision") for r in (0, 1)]:
        folder = tmp_path / f"2026-05-2{8 + night}"
        torch(folder / job / f"r{rank}", rank, start=night * DAY, duration=len(job))
    for folder in list(tmp_path.iterdir()) if packed else ():
        shutil.make_archive(folder, "gztar", folder)
        shutil.rmtree(folder)
    runs = find_runs(tmp_path).runs
    assert [(run.job, len(run.captures)) for run in runs] == [("llm", 2)] * 2 + [("vision", 2)] * 2


def test_a_night_named_by_itself_belongs_to_the_folder_above(tmp_path):
    night = torch(tmp_path / "llm/20260528/r0").parent
    archive = Path(shutil.make_archive(night, "gztar", night))
    assert [find_runs(path).runs[0].job for path in (night, archive)] == ["llm", "llm"]


@pytest.mark.parametrize(
    ("root", "folder"),
    [
        ("/a/llm/2026/05/28", "/a/llm"),
        ("/a/llm-20260528.zip", "/a/llm"),
        ("/a/llm/4711081", "/a/llm/4711081"),
        ("/2026/a", "/2026/a"),
        ("/20260528", "/"),
        ("/a/w_1_20260528202640000_ascend_pt", "/a/w_1_20260528202640000_ascend_pt"),
    ],
)
def test_the_folder_that_a_root_stands_for(root, folder):
    assert job_folder(Path(root)) == Path(folder)
