"""Real captures against the vendor's own tables."""

import shutil

import pandas as pd
import pytest

from ascend_assets import analyze
from ascend_assets.core.pipe_ratios import RATIOS
from tests.profiling.findings.captures import analysed

LLM = "llm-train-4rank-level2"
TRIMMED = ("vllm-moe-decode-transcribed", "train-2023-2rank-trimmed")


def only_run(path, **options):
    (result,) = analyze(path, **options).runs
    return result


def test_rank_2_alone_ranks_matmul_first(corpus):
    top = only_run(corpus / "captures" / LLM / "rank_2_ascend_pt")["op_total_duration"].iloc[0]

    assert (top["OP Type"], top["Count"], top["Core Type"]) == ("MatMulV3", 284, "AI_CORE+MIX_AIC")
    assert round(top["Total Duration(us)"]) == 99_557


def test_the_llm_run_has_one_row_per_type_and_names_the_ranks_without_kernels(corpus):
    result = only_run(corpus / "captures" / LLM)
    vendor = pd.concat(map(pd.read_csv, (corpus / "captures" / LLM).rglob("op_statistic.csv")))
    errors = result["health"].query("severity == 'error'")

    assert sorted(result["operators"]["OP Type"]) == sorted(set(vendor["OP Type"]))
    assert result["operators"]["Count"].sum() == vendor["Count"].sum()
    assert list(errors["rank"]) == [1, 3]
    assert all("has no kernel table" in text for text in errors["message"])
    assert list(result["steps"]["stage"]) == [0, 0, 1, 1]


def test_every_kernel_table_agrees_with_its_op_statistic(corpus):
    pairs = [
        (kernels, statistic)
        for statistic in (corpus / "captures").rglob("op_statistic*.csv")
        for pattern in ("kernel_details.csv", "op_summary*.csv")
        for kernels in statistic.parent.glob(pattern)
        if not set(TRIMMED) & set(statistic.parts)
    ]
    assert len(pairs) >= 12
    for kernels, statistic in pairs:
        ours = analysed(kernels)["operators"].set_index("OP Type").sort_index()
        vendor = pd.read_csv(statistic).groupby("OP Type")[["Count", "Total Time(us)"]].sum()

        assert ours["Count"].to_dict() == vendor["Count"].to_dict(), kernels
        assert (ours["Total Time(us)"] - vendor["Total Time(us)"]).abs().max() <= 0.02, kernels
        assert abs(ours["Total Time(us)"].sum() - vendor["Total Time(us)"].sum()) <= 0.02, kernels


def test_step_times_from_intervals_match_the_vendors(corpus, tmp_path):
    traces = [
        trace
        for trace in (corpus / "captures").rglob("step_trace_time.csv")
        if trace.with_name("kernel_details.csv").exists() and not set(TRIMMED) & set(trace.parts)
    ]
    assert len(traces) >= 8
    for trace in traces:
        alone = shutil.copyfile(trace.with_name("kernel_details.csv"), tmp_path / "alone.csv")
        ours, vendor = analysed(alone)["steps"], pd.read_csv(trace)

        assert set(ours["source"]) == {"kernel_intervals"}
        assert list(ours["step"]) == list(vendor["Step"])
        for column, theirs in {
            "computing_us": "Computing",
            "exposed_communication_us": "Communication(Not Overlapped)",
            "free_us": "Free",
        }.items():
            assert list(ours[column]) == pytest.approx(list(vendor[theirs]), abs=0.1), trace


def test_step_times_from_a_database_match_its_analysis_db(corpus, tmp_path):
    capture = corpus / "captures" / "ddp-2rank-db-level1" / "rank0_ascend_pt"
    alone = shutil.copyfile(next(capture.rglob("ascend_pytorch*.db")), tmp_path / "msprof_1.db")
    ours, vendor = analysed(alone)["steps"].iloc[0], analysed(capture)["steps"].iloc[0]

    assert (ours["source"], vendor["source"]) == ("kernel_intervals", "step_trace_time")
    assert ours["step"] == vendor["step"] == 50
    assert ours["computing_us"] == vendor["computing_us"] == 8903.431
    assert ours["free_us"] == pytest.approx(vendor["free_us"], abs=0.01)


def test_a_database_gives_what_its_csv_gives(corpus, tmp_path):
    trees = sorted((corpus / "captures" / "simt-scatter-prof").iterdir())
    assert len(trees) == 2
    for tree in trees:
        without_csv = shutil.copytree(
            tree, tmp_path / tree.name, ignore=shutil.ignore_patterns("*.csv")
        )
        from_csv, from_db = analysed(tree), analysed(without_csv)
        columns = ["calls", "total_us", *RATIOS]

        assert list(from_db["captures"]["source"]) == ["database"]
        pd.testing.assert_frame_equal(from_db["operators"], from_csv["operators"])
        pd.testing.assert_frame_equal(
            from_db["op_analysis_details"][columns].round(3),
            from_csv["op_analysis_details"][columns],
        )


@pytest.mark.parametrize(
    ("folder", "kernels"), [("prof-2026-no-op-summary", 510), ("pt-2026-matmul-both-exports", 35)]
)
def test_each_kernel_counts_once(corpus, folder, kernels):
    assert analysed(corpus / "captures" / folder)["operators"]["Count"].sum() == kernels


def test_level0_types_are_those_that_level1_records(corpus):
    level0, level1 = (only_run(corpus / "captures" / f"ddp-2rank-text-level{n}") for n in (0, 1))
    calls0, calls1 = (r["operators"].set_index("OP Type")["Count"] for r in (level0, level1))

    assert calls0.to_dict() == calls1.to_dict()
    assert {"types_from_names", "no_ratios", "no_shapes"} == set(level0["health"]["check"])


def test_the_four_incomplete_captures_are_each_diagnosed(corpus):
    runs = analyze(corpus / "captures" / "contest-2024-incomplete").runs
    diagnoses = {run.run.captures[0].name[-16:-12]: run["health"].at[0, "check"] for run in runs}

    assert not any(run.usable for run in runs)
    assert diagnoses == {
        "DJPO": "abandoned",
        "IEAD": "abandoned",
        "IBKN": "export_failed",
        "EMFC": "only_placeholders",
    }


def test_every_folder_gives_a_result_or_a_refusal_with_its_cause(corpus, cli, tmp_path):
    for folder in sorted((corpus / "captures").iterdir()):
        done = cli("analyze", folder, "--output-path", tmp_path / folder.name)

        assert "failed unexpectedly" not in done.stderr, folder.name
        if done.returncode == 0:
            assert next((tmp_path / folder.name).rglob("op_analysis_combined.html"))
        else:
            assert done.returncode == 1, folder.name
            assert len(done.stderr.split()) > 10, folder.name
