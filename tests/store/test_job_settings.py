"""Settings per job: which apply, what they change, and how mistakes are refused."""

import pytest

from ascend_assets import UsageError, analyze, read_config
from ascend_assets.history.refresh import refresh_history
from ascend_assets.store.home import open_home
from ascend_assets.store.job_settings import JobRule, changeable_thresholds
from benchmarks.history_simulation import draw, tables_of
from tests.history.simulated import stored
from tests.service.homes import catch_up, configured, rows, states, write_night

LLM, VIT = "llm-20251103-020000", "vit-20251103-020000"


def test_every_matching_entry_applies_and_the_later_one_wins(tmp_path):
    settings = configured(
        tmp_path,
        """top_n = 2
        exclude_kernels = "Cast"
        thresholds.history.flag = { share = 0.1, deviations = 3 }
        [[jobs]]
        match = ["llm-*", "训练"]
        owner = "Team A"
        top_n = 4
        expected_ranks = "0-2, 8"
        notify_urls = "json://127.0.0.1/a"
        [[jobs]]
        match = "*-big"
        exclude_kernels = ""
        top_n = 8
        thresholds.history.flag.share = 0.01
        """,
    ).settings
    big, other = settings.for_job("llm-big"), settings.for_job("vit")
    assert (big.owner, big.options.top_n, bool(big.options.filter)) == ("Team A", 8, False)
    assert big.options.thresholds == {"history": {"flag": {"share": 0.01, "deviations": 3}}}
    assert (big.options.expected_ranks, len(big.notify_urls)) == ((0, 1, 2, 8), 1)
    assert (other.options, other.owner, other.notify_urls) == (settings.options, None, None)
    assert settings.for_job("训练").options.top_n == 4


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('jobs = [{match = "a", topn = 3}]', "jobs.topn.*top_n"),
        ("thresholds.history.flag.shar = 0.1", "thresholds.history.flag.shar.*share"),
        ('jobs = [{match = "a", thresholds = {finding = {}}}]', "finding.*findings"),
        ("chips.x = {cube_cores = 2, mhz = 1, famly = 'a'}", "famly.*family"),
        ("thresholds.history.flag.share = 5", "between 0 and 1"),
        ("thresholds.history.flag.share = 1", "between 0 and 1"),
        ("thresholds.analysis.triage.host = 20", "between 0 and 1"),
        ("thresholds.analysis.saturated_ratio = 80", "between 0 and 1"),
        ("thresholds.findings.matmul.share_of_best = 70", "between 0 and 1"),
        ("thresholds.health.least_rows_of_a_copy = 5", "no setting"),
        ('[jobs]\nmatch = "a"', r"\[\[jobs\]\]"),
        ('jobs = [{match = "a", expected_ranks = "8"}]', "without quotes"),
        ("thresholds.history.flag.share = nan", "above 0"),
        ("thresholds.history.baseline.most_runs = 2.5", "whole number"),
        ("thresholds.history.baseline.most_runs = 3", "from 2 to most_runs"),
        ("thresholds.history.flag = 0.1", "should be a table"),
        ("thresholds.kernel.limits.source_bytes = 1", "limits"),
        ("jobs = [{top_n = 3}]", "jobs.match"),
        ('jobs = [{match = "a", expected_ranks = "3-1"}]', "0-3, 8"),
        ('jobs = [{match = "a", expected_ranks = 99999999999999999999}]', "0-3, 8"),
        ('jobs = [{match = "a", include_kernels = "("}]', "regular expression"),
        ('jobs = [{match = "a", chip = "H100"}]', "H100"),
    ],
)
def test_a_mistake_is_refused_with_the_nearest_right_key(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        configured(tmp_path, text)


def test_every_default_threshold_is_accepted_as_a_setting():
    JobRule(match="a", thresholds=changeable_thresholds())


def test_a_changed_setting_outdates_exactly_the_results_that_use_it(home, root):
    for job in ("llm", "vit"):
        write_night(root / job, ranks=1, layers=1 + (job == "vit"))
    catch_up(home, root)

    def outdated(text):
        return {
            key for key, state in states(configured(home.path, text)).items() if state != "done"
        }

    for harmless in (
        'jobs = [{match = "llm", owner = "A", thresholds.history.flag.share = 0.01}]',
        "chips.new = {cube_cores = 2, mhz = 1000}",
        "thresholds.kernel.scalar.top = 9",
        "thresholds.analysis.long_gap_us = 100",
    ):
        assert outdated(harmless) == set(), harmless
    for setting in ("top_n = 1", "expected_ranks = 2", "thresholds.findings.idle.step_share = 0.5"):
        assert outdated(f'jobs = [{{match = "l*", {setting}}}]') == {LLM}, setting

    text = 'jobs = [{match = "llm", expected_ranks = 3}, {match = "vit", ignore = true, top_n = 1}]'
    home = configured(home.path, text)
    assert catch_up(home) == {LLM: "done", VIT: "ignored"}
    (error,) = (row for row in rows(home, LLM, "health") if row["severity"] == "error")
    assert error["check"] == "missing_ranks" and "1-2" in error["message"]
    runs = refresh_history(home)["runs"]
    assert runs[["run", "loss", "usual_ranks"]].to_numpy().tolist() == [[LLM, "ranks", 3]]


def test_a_lower_floor_finds_a_small_regression_in_that_job_alone(tmp_path):
    jobs = [draw(name, 9, 1, noise=0.001) for name in ("big", "small")]
    for job in jobs:
        job.shapes[7:] *= 1.03
    home = stored(tmp_path, tables_of(jobs))
    assert set(refresh_history(home)["jobs"]["status"]) == {"ok"}
    configured(tmp_path, 'jobs = [{match = "big", thresholds.history.flag.share = 0.01}]')
    status = refresh_history(open_home(tmp_path))["jobs"].set_index("job")["status"]
    assert status.to_dict() == {"big": "confirmed", "small": "ok"}


def test_analyze_takes_the_same_file_and_its_flags_come_first(tmp_path, cli):
    write_night(tmp_path / "llm", ranks=4)
    table = tmp_path / "bare" / "kernel_details.csv"
    table.parent.mkdir()
    table.write_text("Name,Type,Duration(us)\nm,MatMulV2,5\n")
    (file := tmp_path / "team.toml").write_text(
        """chips.mine = { cube_cores = 10, mhz = 1000 }
        [[jobs]]
        match = "llm"
        top_n = 2
        thresholds.analysis = { triage.compute = 0.001, triage.host = 0.9, long_gap_us = 1 }
        [[jobs]]
        match = "bare"
        chip = "Mine"
        """
    )
    config = read_config(file)
    assert analyze(table.parent, config=config).runs[0]["overview"].at[0, "peak_tflops"] == 81.92
    (run,) = analyze(tmp_path / "llm", config=config).runs
    assert (len(run["op_total_duration"]), set(run["triage"]["verdict"])) == (2, {"compute"})
    output = tmp_path / "output"
    cli("analyze", tmp_path / "llm", "--config", file, "--top-n", 4, "--output-path", output)
    assert (output / "op_total_duration.csv").read_text().count("\n") == 1 + 4
    assert cli("analyze", tmp_path / "llm", "--config", tmp_path / "none").returncode == 1
