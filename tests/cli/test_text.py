"""Arguments that were typed on a GBK terminal, and users' text on its way to a terminal."""

import contextlib
import io
import json
import os
import pty
import sys

import pytest

from ascend_assets.cli.main import build_app
from ascend_assets.cli.scripts import extract_shapes
from ascend_assets.history.refresh import refresh_history
from ascend_assets.store.home import open_home
from tests.cli.scripts.conftest import scripts
from tests.cli.scripts.tables import kernel, read_csv, write_kernels
from tests.service.homes import make, register, write_night

__all__ = ["scripts"]

JOB = "训练"
ESCAPES = "\x1b[2J\x9b31m"


def gbk(text):
    """As Python receives an argument in GBK bytes."""
    return os.fsdecode(text.encode("gbk"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write_night(folder / "root" / JOB, ranks=1)
    home = open_home(folder / "home")
    for run in register(home, folder / "root"):
        make(home, run.key)
    refresh_history(home)
    return home.path


def test_a_gbk_argument_names_a_stored_job(home, cli, monkeypatch):
    assert cli("accept", gbk(JOB), "--home", home).returncode == 0
    unknown = cli("accept", gbk("推理"), "--home", home)
    assert (unknown.returncode != 0, "推理" in unknown.stderr) == (True, True)
    sql = f"SELECT count(*) AS n FROM runs WHERE job = '{JOB}'"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(sql.encode("gbk"))))
    for argument in (gbk(sql), "-"):
        assert cli("query", argument, "--home", home, "--format", "csv").stdout == "n\n1\n"


def test_a_gbk_argument_selects_kernels_and_files_and_a_gbk_path_stays_one(tmp_path, cli, scripts):
    folder = tmp_path / gbk(JOB)
    kernels = [kernel("矩阵乘", 10), kernel("Add", 5)]
    table = write_kernels(folder, kernels)
    for flag, kept in (("--include-kernels", "矩阵乘"), ("--exclude-kernels", "Add")):
        assert cli("analyze", folder, flag, gbk("矩阵")).returncode == 0
        assert [row["OP Type"] for row in read_csv(folder / "output/operators.csv")] == [kept]
    assert cli("diff", table, table, "--output-path", folder / "diff").returncode == 0
    compared = cli("compare", table, f"{gbk('新版')}={table}", "--output-path", folder / "compare")
    assert (compared.returncode, "新版" in compared.stdout) == (0, True)
    assert "does not exist" not in cli("what-if", table).stderr

    write_kernels(tmp_path / "other", kernels, gbk("夜间.csv"))
    found = scripts.extract(tmp_path / "other", "--op", gbk("矩阵"), "--pattern", gbk("夜间"))
    assert [record["type_value"] for record in json.loads(found.stdout)] == ["矩阵乘"]


def on_a_terminal(main, *args):
    """What a real pseudo-terminal receives. The output must fit into its buffer."""
    reader, writer = pty.openpty()
    with (
        os.fdopen(writer, "w", encoding="utf-8") as terminal,
        contextlib.redirect_stdout(terminal),
        contextlib.suppress(SystemExit),
    ):
        main(list(map(str, args)))
    shown = b""
    with os.fdopen(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    return shown.decode()


@pytest.mark.parametrize("form", ["csv", "json", "table"])
def test_a_query_cannot_steer_the_terminal(home, form):
    sql = f"SELECT 'Add{ESCAPES}' AS \"type{ESCAPES}\""
    shown = on_a_terminal(build_app(), "query", sql, "--home", home, "--format", form)
    assert shown.count("31m") == 2
    assert "\x1b" not in shown and "\x9b" not in shown


def test_a_query_into_a_pipe_keeps_the_text(home, cli):
    done = cli("query", f"SELECT 'Add{ESCAPES}' AS type", "--home", home, "--format", "csv")
    assert done.stdout == f"type\nAdd{ESCAPES}\n"


def test_an_operator_type_cannot_steer_the_terminal(tmp_path):
    table = write_kernels(tmp_path, [kernel(f"MatMul{ESCAPES}", 10)])
    for main, *args in ((build_app(), "analyze", table), (extract_shapes.main, "--input", table)):
        shown = on_a_terminal(main, *args)
        assert "31m" in shown
        assert "\x1b" not in shown and "\x9b" not in shown
