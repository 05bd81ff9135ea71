"""Installed packages add decoders, rules and chips, and cannot spoil the rest of the analysis."""

import json
import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from ascend_assets.core.options import Options
from ascend_assets.core.plugins import installed
from ascend_assets.profiling.analyze import analyze
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.profiling.digest import row_frames
from ascend_assets.profiling.shapes.chip_peak import chip_models
from ascend_assets.profiling.shapes.decoding import decode
from ascend_assets.profiling.shapes.tensors import Cells
from ascend_assets.store.partition_status import partition_statuses
from tests.plugins.packages import PAGE, install, write_example
from tests.profiling.findings.captures import BEST, analysed, kernel, only, vector, write_rank
from tests.service.homes import configured, make, register

IMPORTS = "from ascend_assets.plugins import *\n"
SEQUENCE_RULE = f"""{IMPORTS}
def rule(tables, kernels):
    assert all(type(table).__name__ == "DataFrame" for table in tables.values())
    for rows in kernels():
        yield Finding(
            kind="sequence", title={{"en": "In order", "zh": "按顺序"}}, advice="<b>{{x}}</b>",
            evidence=" ".join(rows["op_type"]) + ".", rank=rows["rank"].iloc[0], op_type="Mine",
            recoverable_us=rows["duration_us"].max() / 2,
        )
"""
STEP = [vector("Cast", 30), vector("Mine", 800), kernel("Fallback", 500, "AI_CPU")]


def test_the_example_of_the_manual_installs_and_gives_the_figures_it_states(tmp_path, programs):
    write_example(tmp_path)
    (commands,) = re.findall(r"^```shell\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("PIP_TARGET", "PYTHONPATH"), str(tmp_path / "site")),
        # pip reads this one inverted: 0 builds with the setuptools that is installed.
        "PIP_NO_BUILD_ISOLATION": "0",
        "PIP_NO_INDEX": "1",
    }
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert re.search(r"lab \(acme-kernels 1.0\) +chips +lab-board", done.stdout)
    (shape,) = pd.read_csv(tmp_path / "output/lora_shapes.csv").to_dict("records")
    assert shape["mfu"] == pytest.approx(2 * 4096 * 64 * 8000 / 100 / (16 * 1250 * 8192))
    findings = pd.read_csv(tmp_path / "output/findings.csv").set_index("kind")
    assert findings.at["cast_before_lora", "recoverable_us"] == 30
    assert findings.at["cast_before_lora", "plugin"] == "lora (acme-kernels 1.0)"
    assert json.loads(findings.at["cast_before_lora", "actions"])[0]["value"] == "bf16"
    assert "plugin_failed" not in findings.index


def test_a_rule_gets_the_filtered_rows_in_order_and_words_its_finding(site, tmp_path):
    install(site, "team", SEQUENCE_RULE, rules="rule")
    write_rank(tmp_path / "run", [STEP, STEP, STEP])

    (run,) = analyze(tmp_path / "run", lang="zh", steps=[1, 2], exclude_kernels="Fall").runs

    found = only(run, "sequence")
    assert (found["title"], found["evidence"]) == ("按顺序", "Cast Mine Cast Mine.")
    assert (found["recoverable_us"], found["source_row"]) == (400, 3)
    assert "team 1.0" in found["assumption"]
    page = run.files()["op_analysis_combined.html"].decode()
    assert "&lt;b&gt;{x}&lt;/b&gt;" in page and "<b>{x}" not in page


def test_failing_plugins_are_named_and_spare_the_rest(site, tmp_path, restart, cli, caplog):
    healthy = analysed(tmp_path / "run", STEP)["findings"]
    texts = "title='t', evidence='e', advice='a'"
    rules = {
        "exits": "import sys; sys.exit(3)",
        "halfway": f"yield Finding(kind='early', {texts}); 1 / 0",
        "negative": f"yield Finding(kind='k', recoverable_us=-1, {texts})",
        "no_such_rank": f"yield Finding(kind='k', rank=7, {texts})",
        "taken": f"yield Finding(kind='ai_cpu', {texts})",
        "bad_action": f"yield Finding(kind='k', actions=['fix'], {texts})",
        "wrong_type": "return ['text']",
        "vandal": "print('noise'); tables['shapes'].pop('rule'); 1 / 0",
    }
    for name, body in rules.items():
        install(site, name, f"{IMPORTS}def rule(tables, kernels):\n    {body}", rules="rule")
    install(site, "no_import", "import no_such_module", rules="rule")
    install(site, "bad_chip", f"{IMPORTS}C = {{'x': Chip('910B', 0, 1000)}}", chips="C")
    install(site, "bad_family", f"{IMPORTS}D = Decoder('../x', print, ['Cast'])", decoders="D")
    install(site, "crashes", f"{IMPORTS}D = Decoder('x', lambda c: [][1], ['Mine'])", decoders="D")
    install(site, "works", SEQUENCE_RULE, rules="rule")
    restart()

    done = cli("analyze", tmp_path / "run", "--output-path", tmp_path / "out")

    assert done.returncode == 0 and "noise" not in done.stdout
    findings = pd.read_csv(tmp_path / "out/findings.csv")
    failed = findings[findings["kind"] == "plugin_failed"].set_index("plugin")["evidence"]
    names = [*rules, "no_import", "bad_chip", "bad_family", "crashes"]
    assert sorted(failed.index) == sorted(f"own ({name} 1.0)" for name in names)
    assert all(name in caplog.text for name in failed.index)
    assert "ZeroDivisionError: division by zero (halfway.py:3)" in failed["own (halfway 1.0)"]
    assert set(findings["kind"]) == {*healthy["kind"], "sequence", "plugin_failed"}
    assert "ai_cpu" in set(healthy["kind"])
    comment = cli("analyze", tmp_path / "run", "--format", "markdown").stdout
    assert all(f"({name} 1.0) failed" in comment for name in names)
    listing = cli("plugins")
    assert (listing.returncode, listing.stdout.count("FAILED TO LOAD")) == (1, 3)


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ("Decoded({'rows': 2.0}, 'x', flops=1.5e3, notes=[{'en': 'Mine.'}])", None),
        ("refuse('Not mine.')", "Not mine."),
        ("Decoded({'calls': 1}, 'x')", "'calls' is not a size column"),
        ("Decoded({'rows': -1}, 'x')", "rows must be 0 or more"),
        ("Decoded({}, 'x', flops=float('nan'))", "flops must be 0 or more"),
        ("Decoded({}, 'x', flops=2**70)", "too large"),
        ("None", "expected a Decoded"),
    ],
)
def test_a_decoder_takes_over_a_type_and_its_result_is_checked(site, result, error):
    source = f"""{IMPORTS}
def refuse(reason):
    raise Undecodable(reason)
D = [Decoder("own", lambda call: {result}, ["Swi_GluV2"])]
"""
    install(site, "team", source, decoders="D")

    found = decode("SwiGlu", Cells("4,8", "4,4")).fields()

    assert (found["family"], found["plugin"]) == ("own", "own (team 1.0)")
    if error:
        assert error in found["error"]
    else:
        assert (found["rows"], found["flops"], found["note"]) == (2, 1500, "Mine.")
    assert decode("MatMulV3", Cells("4,8;8,2", "4,2")).fields()["flops"] == 128


@pytest.mark.parametrize("family", ["matmul", "attention"])
def test_our_rules_bear_a_decoder_of_our_family_that_gives_few_sizes(site, tmp_path, family):
    decoder = f"Decoder('{family}', lambda c: Decoded({{}}, 'x', flops=10**9), ['Mine'])"
    install(site, "team", f"{IMPORTS}D = {decoder}", decoders="D")
    write_rank(tmp_path / "run", [[BEST, vector("Mine", 9000, core="AI_CORE", blocks=2)]])

    (run,) = analyze(tmp_path / "run").runs

    assert "Mine" in run.files()[f"{family}_shapes.csv"].decode()


def test_rows_are_read_only_when_a_rule_asks_for_them(site, tmp_path, monkeypatch):
    install(site, "team", "def rule(tables, kernels): pass", rules="rule")
    monkeypatch.setattr(row_frames, "parse_capture", None)

    assert analysed(tmp_path / "run", STEP)["findings"]["plugin"].isna().all()


def test_a_rank_without_rows_is_named(site, tmp_path):
    install(site, "team", SEQUENCE_RULE, rules="rule")
    header = (
        "OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)"
    )
    (tmp_path / "op_statistic.csv").write_text(f"{header}\nMine,AI_CORE,2,80,40,40,40,100\n")

    (run,) = analyze(tmp_path / "op_statistic.csv").runs

    assert "could not check rank 0" in only(run, "plugin_failed")["title"]


@pytest.mark.parametrize(
    ("group", "used_by", "not_used_by"),
    [
        ("rules", "findings", "shapes"),
        ("decoders", "shapes", "memory"),
        ("chips", "memory", "steps"),
    ],
)
def test_each_change_gives_a_new_version_without_an_import(
    site, restart, group, used_by, not_used_by
):
    def versions():
        restart()
        return RUN_CATALOG.versions(Options())

    seen = [versions()]
    for source, version in (("X = []", "1.0"), ("X = ()", "1.0"), ("X = ()", "1.1")):
        shutil.rmtree(site)
        install(site, "team", source, version, **{group: "X"})
        seen.append(versions())

    assert "team" not in sys.modules
    assert versions() == seen[-1]
    assert len({each[used_by] for each in seen}) == 4
    assert len({each[not_used_by] for each in seen}) == 1


def test_a_new_rule_outdates_a_stored_run_and_reads_its_stored_rows(site, tmp_path, restart):
    write_rank(tmp_path / "root/job", [STEP])
    home = configured(tmp_path / "home", "settle_seconds = 0")
    register(home, tmp_path / "root")
    (run,) = partition_statuses(home)
    make(home, run.key)
    assert partition_statuses(home)[0].state == "done"
    shutil.rmtree(tmp_path / "root/job")
    install(site, "team", SEQUENCE_RULE, rules="rule")
    restart()

    assert partition_statuses(home)[0].state == "outdated"
    findings = make(home, run.key).load("findings")
    assert only({"findings": findings}, "sequence")["evidence"] == "Cast Mine Fallback."
    assert partition_statuses(home)[0].state == "done"


def test_the_working_directory_neither_adds_a_plugin_nor_stands_in_for_one(
    site, tmp_path, monkeypatch
):
    folder, chips = tmp_path / "capture", IMPORTS + "C = {{'{}': Chip('910B', 1, 1)}}"
    install(site, "team", chips.format("installed"), chips="C")
    install(folder, "stray", chips.format("stray"), chips="C")
    (folder / "team.py").write_text(chips.format("stand-in"))
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", ["", str(folder), *sys.path])
    before = list(sys.path)

    assert {"installed", "stray", "stand-in", "910B3"} & set(chip_models()) == {
        "installed",
        "910B3",
    }
    assert [plugin.package for plugin in installed()] == ["team"]
    assert sys.path == before


def test_an_editable_install_works_in_its_own_folder(site, tmp_path, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    install(site, "team", IMPORTS + "C = {'edited': Chip('910B', 1, 1)}", chips="C")
    (site / "team.py").rename(project / "team.py")
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (site / "team-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)

    assert "edited" in chip_models()


def test_python_m_imports_nothing_from_the_working_directory(tmp_path):
    (tmp_path / "typer.py").write_text("raise SystemExit('imported from the capture folder')")
    command = [sys.executable, "-m", "ascend_assets", "--version"]

    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("ascend-assets ")
