"""There is no NPU here: a stand-in plays the checker."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from ascend_assets import UsageError, run_npu_check
from ascend_assets.kernel_tools.analyze import analyze_kernel
from tests.kernel_tools.helpers import OUT_OF_BOUNDS, read_csv, report

STAND_IN = """\
import os, subprocess, sys
if sys.argv[1:] == ["--help"]:
    sys.exit(print("usage: npu-check --tool memcheck|synccheck|newcheck"))
status = subprocess.call(sys.argv[sys.argv.index("--") + 1 :])
print(os.environ["REPORT"], end="", file=sys.stderr)
sys.exit(status)
"""
HANGS = """\
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("started", flush=True)
open("pid", "w").write(str(os.getpid()))
time.sleep(120)
"""


@pytest.fixture(autouse=True)
def stand_in(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "npu-check"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{STAND_IN}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("REPORT", report())
    monkeypatch.chdir(tmp_path)
    return program


def stored(tmp_path):
    (log,) = (tmp_path / "output").glob("*.log")
    (verdict,) = read_csv(tmp_path / "output" / "check_verdicts.csv")
    return log.read_text(), json.loads(log.with_suffix(".log.json").read_text()), verdict


def has_ended(tmp_path):
    try:
        process = psutil.Process(int((tmp_path / "pid").read_text()))
        return process.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([process], 5)[1]
    except psutil.NoSuchProcess:
        return True


def test_the_application_keeps_its_arguments_folder_and_environment(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("PRIVATE", "a secret")
    code = "import os, sys; print([os.getcwd(), os.environ['PRIVATE'], *sys.argv[1:]])"
    arguments = ["two words", "$(touch made)", "*", "--tool", "", "--"]
    application = [sys.executable, "-c", code, *arguments]

    done = cli("npu-check", "--operator", "Gelu", "--shape", "8,128", "--", *application)

    log, record, verdict = stored(tmp_path)
    assert done.returncode == 0
    assert log == f"{[str(tmp_path), 'a secret', *arguments]}\n{report()}"
    assert record["command"][1:] == ["--tool", "memcheck", "--", *application]
    assert (record["exit_status"], record["working_directory"]) == (0, str(tmp_path))
    assert record["help"].startswith("usage: npu-check")
    assert record["environment"] == {"ASCEND_RT_VISIBLE_DEVICES": "3"}
    assert (verdict["conclusion"], verdict["shape"]) == ("no_issue_found", "8,128")
    headings = [line for line in done.stdout.splitlines() if line.isalpha()]
    assert headings == ["Context", "Scope", "Credibility", "Conclusion", "Evidence"]
    assert "in this run" in done.stdout
    assert "cannot check scalar accesses" in done.stdout


@pytest.mark.parametrize(
    ("text", "conclusion"),
    [
        (report(OUT_OF_BOUNDS, 1), "issues_found"),
        ("", "not_completed"),
        (report()[:-9], "cannot_confirm"),
    ],
    ids=range(3),
)
def test_exit_status_0_proves_nothing(cli, tmp_path, monkeypatch, text, conclusion):
    monkeypatch.setenv("REPORT", text)
    done = cli("npu-check", "--", "true")
    _, record, verdict = stored(tmp_path)
    assert (done.returncode, record["exit_status"], verdict["conclusion"]) == (3, 0, conclusion)


def test_a_failed_application_keeps_the_conclusion_and_trips_the_gate(cli, tmp_path):
    done = cli("npu-check", "--lang", "zh", "--", "false")
    verdict = stored(tmp_path)[2]
    assert (verdict["conclusion"], verdict["application"]) == ("no_issue_found", "failed")
    assert (done.returncode, "应用自身运行失败" in done.stderr) == (3, True)


def test_secrets_reach_the_application_and_no_file_or_screen(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "s3cret-0")
    arguments = [
        *("s3cret-0", "--api-key", "s3cret 1", "--password=s3cret 2", "DB_PASS=s3cret-3"),
        *("https://me:s3cret-4@hub/model?access_token=s3cret-5", '{"secret": "s3cret 6"}'),
        *(
            "Authorization: Bearer s3cret-7",
            "cd x; AWS_SECRET_ACCESS_KEY=s3cret-8 ./a --token s3cret-9",
        ),
    ]
    ordinary = ["--max-tokens", "512", "--tokenizer=./t", "--tiling-key", "3", "--mask", "causal"]
    code = "import json, sys; json.dump(sys.argv[1:], open('given', 'w'))"
    done = cli("npu-check", "--", sys.executable, "-c", code, *arguments, *ordinary)
    written = "".join(file.read_text() for file in (tmp_path / "output").iterdir())

    assert json.loads((tmp_path / "given").read_text()) == [*arguments, *ordinary]
    assert "s3cret" not in written + done.stdout + done.stderr
    assert stored(tmp_path)[1]["command"][-len(ordinary) :] == ordinary


def test_a_secret_in_an_earlier_record_is_not_published(tmp_path):
    (tmp_path / "check.log").write_text(report())
    record = {"command": "npu-check -- ./add --token hidden", "exit_status": 0}
    (tmp_path / "check.log.json").write_text(json.dumps(record))
    (command,) = analyze_kernel(tmp_path / "check.log")["check_verdicts"]["command"]

    assert command == "npu-check -- ./add --token '***'"


def test_a_timeout_stops_the_application_too_and_keeps_the_log(cli, tmp_path):
    done = cli("npu-check", "--timeout", "2", "--", sys.executable, "-c", HANGS)
    log, record, verdict = stored(tmp_path)
    assert (done.returncode, log, record["stopped_by"]) == (3, "started\n", "timeout")
    assert (verdict["conclusion"], has_ended(tmp_path)) == ("not_completed", True)


@pytest.mark.parametrize(("number", "leaves"), [("SIGTERM", "setpgrp"), ("SIGHUP", "setsid")])
def test_a_cancelled_check_leaves_nothing_running(programs, tmp_path, number, leaves):
    code = f"import os; os.{leaves}()\n{HANGS}"
    command = [programs / "ascend-assets", "npu-check", "--", sys.executable, "-c", code]
    heeded = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=heeded) as process:
        while not (tmp_path / "pid").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.Signals[number])
    assert (process.returncode, stored(tmp_path)[1]["stopped_by"]) == (3, "interrupt")
    assert has_ended(tmp_path)


def test_kernel_finds_each_log_with_its_record(cli, tmp_path):
    for tool in ("memcheck", "newcheck"):
        cli("npu-check", "--tool", tool, "--operator", tool, "--", "true")
    assert cli("kernel", tmp_path, "--output-path", tmp_path / "all").returncode == 0
    verdicts = read_csv(tmp_path / "all" / "check_verdicts.csv")
    grades = {row["operator"]: row["credibility"] for row in verdicts}
    assert grades == {"memcheck": "reliable", "newcheck": "unreliable"}


@pytest.mark.parametrize(
    "flags", [["--tool", "spellcheck"], ["--timeout", "0"], ["--timeout", "nan"]]
)
def test_wrong_usage_runs_nothing(cli, tmp_path, flags):
    assert cli("npu-check", *flags, "--", "touch", "ran").returncode == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bin"]


def test_a_missing_or_broken_checker(cli, stand_in, monkeypatch):
    monkeypatch.setenv("PATH", str(stand_in.parent))
    stand_in.write_bytes(b"\x7fELF for another machine")
    broken = cli("npu-check", "--", "true")
    assert (broken.returncode, f"Cannot start {stand_in}" in broken.stderr) == (1, True)
    stand_in.unlink()
    missing = cli("npu-check", "--", "true")
    assert (missing.returncode, "not on PATH" in missing.stderr) == (1, True)


def test_python_takes_a_path_as_the_application_and_refuses_a_bare_string(tmp_path):
    with pytest.raises(UsageError, match="application must be a list"):
        run_npu_check("./add_demo 4096", "output")
    with pytest.raises(UsageError, match="tools must be a list"):
        run_npu_check(["true"], "output", tools="memcheck")

    log = run_npu_check([Path(shutil.which("true"))], "output")

    assert log.read_text() == report()
