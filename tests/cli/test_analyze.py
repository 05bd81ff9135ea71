"""`ascend-assets analyze`: its files, messages and exit statuses."""

import json
import os
import subprocess

import openpyxl
import pandas as pd
import pytest

from ascend_assets import WriteError
from ascend_assets.core.files import default_output
from ascend_assets.synthetic.run import RunSpec, write_run
from tests.captures.rows.tables import KERNELS, Kernel, write

PROMISED = {
    *("op_total_duration.csv", "op_analysis_details.csv", "shapes.csv", "matmul_shapes.csv"),
    *("op_analysis_combined.html", "op_analysis.xlsx", "summary.json", "operators.csv"),
    *("captures.csv", "health.csv", "steps.csv", "triage.csv"),
    *("communication.csv", "stragglers.csv", "findings.csv"),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_one_run_is_written_into_output_and_a_repeat_ignores_it(tmp_path, cli):
    write_run(tmp_path, RunSpec())
    first = cli("analyze", tmp_path)
    written = contents(tmp_path / "output")
    cli("analyze", tmp_path)

    assert (first.returncode, first.stderr) == (0, "")
    assert "MatMulV3" in first.stdout
    assert set(written) >= PROMISED
    assert contents(tmp_path / "output") == written


def test_several_runs_get_a_folder_each_and_an_index(tmp_path, cli):
    write_run(tmp_path / "in", RunSpec(cycles=2))

    assert cli("analyze", tmp_path / "in", "--output-path", tmp_path / "out").returncode == 0
    folders = [path for path in (tmp_path / "out").iterdir() if path.is_dir()]
    index = (tmp_path / "out" / "index.html").read_text()
    assert len(folders) == 2
    assert all(f"{folder.name}/op_analysis_combined.html" in index for folder in folders)


@pytest.mark.parametrize(
    "content", [None, {}, {"kernel_details.csv": "a,b\n1,2\n"}, {"kernel_details.csv": ""}]
)
def test_a_wrong_path_an_empty_folder_or_an_unusable_table_is_one_line(tmp_path, cli, content):
    folder = tmp_path / "in"
    if content is not None:
        folder.mkdir()
    for name, text in (content or {}).items():
        write(folder / name, text)
    before = sorted(tmp_path.rglob("*"))

    done = cli("analyze", folder)

    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == 1
    assert next(iter(content or [str(folder)])) in done.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_raw_capture_is_diagnosed_with_the_export_command(tmp_path, cli):
    write_run(tmp_path, RunSpec(ranks=1, raw_ranks=(0,), layout="msprof"))
    done = cli("analyze", tmp_path)

    assert done.returncode == 1
    assert "msprof --export=on" in done.stderr
    assert list(pd.read_csv(tmp_path / "output" / "captures.csv")["state"]) == ["raw"]


def test_strict_exits_3_after_writing_the_other_ranks(tmp_path, cli):
    write_run(tmp_path, RunSpec(cut_ranks=(1,)))

    assert cli("analyze", tmp_path, "--strict").returncode == 3
    assert (tmp_path / "output" / "op_total_duration.csv").exists()
    assert cli("analyze", tmp_path).returncode == 0
    assert cli("analyze", tmp_path, "--strict", "--ranks", "0").returncode == 0


@pytest.mark.parametrize(
    "flags",
    [
        ["--top-n", "0"],
        ["--steps", "7-3"],
        ["--ranks", "a"],
        ["--exclude-kernels", "("],
        ["--chip", "H100"],
        ["--lang", "fr"],
    ],
)
def test_wrong_usage_exits_2(tmp_path, cli, flags):
    done = cli("analyze", write(tmp_path / "k.csv", KERNELS), *flags)

    assert done.returncode == 2
    assert flags[1] in done.stderr


def test_an_output_path_that_cannot_be_written_leaves_nothing(tmp_path, cli):
    (tmp_path / "out" / "summary.json").mkdir(parents=True)
    done = cli("analyze", write(tmp_path / "k.csv", KERNELS), "--output-path", tmp_path / "out")

    assert (done.returncode, "Cannot write" in done.stderr) == (1, True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["summary.json"]


def test_a_read_only_input_folder_is_answered_with_the_flag_to_use(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not hold for root.

    with pytest.raises(WriteError, match="--output-path"):
        default_output(tmp_path)
    assert default_output(tmp_path / "typo") == tmp_path / "output"


def test_a_family_that_left_the_top_n_loses_its_file_unless_someone_changed_it(tmp_path, cli):
    kernels = [Kernel("Add", 9), Kernel("MatMulV2", 2, shapes="4,8;8,2"), Kernel("RmsNorm", 1)]
    table = write(tmp_path / "k.csv", kernels)
    cli("analyze", table, "--top-n", 3)
    (tmp_path / "output" / "rmsnorm_shapes.csv").write_text("my notes")
    assert (tmp_path / "output" / "matmul_shapes.csv").exists()

    cli("analyze", table, "--top-n", 1)

    assert [path.name for path in (tmp_path / "output").glob("*_shapes.csv")] == [
        "rmsnorm_shapes.csv"
    ]


def test_names_from_a_capture_stay_text_in_every_output(tmp_path, cli):
    names = ["<script>alert(1)</script>", "=1+1", "../x", "\x1b[2Jwipe"]
    table = write(tmp_path / "in" / "k.csv", [Kernel(name, 9 - n) for n, name in enumerate(names)])
    out = tmp_path / "in" / "output"

    done = cli("analyze", table, "--top-n", 4)

    assert "\x1b" not in done.stdout + done.stderr
    assert list(pd.read_csv(out / "operators.csv")["OP Type"]) == [names[0], "'=1+1", *names[2:]]
    assert names[0] not in (out / "op_analysis_combined.html").read_text()
    assert json.loads((out / "summary.json").read_text())["top_operators"][1]["OP Type"] == "=1+1"
    cells = [
        c for sheet in openpyxl.load_workbook(out / "op_analysis.xlsx") for r in sheet for c in r
    ]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {table.parent, out}


def test_chinese_output_survives_a_gbk_folder_name_and_an_ascii_locale(tmp_path, programs):
    folder = tmp_path / os.fsdecode("采集".encode("gbk"))
    write(folder / "kernel_details.csv", KERNELS)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}

    command = [programs / "ascend-assets", "analyze", tmp_path, "--lang", "zh"]
    done = subprocess.run(command, capture_output=True, env=ascii_only)

    assert (done.returncode, done.stderr) == (0, b"")
    assert "加法" in (tmp_path / "output" / "operators.csv").read_text()


def test_the_environment_can_choose_the_language(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_ASSETS_LANG", "zh")

    assert "不存在" in cli("analyze", tmp_path / "absent").stderr
    assert not cli("status", "--home", tmp_path / "absent").stderr.isascii()
    assert cli("analyze", tmp_path / "absent", "--lang", "en").stderr.isascii()
