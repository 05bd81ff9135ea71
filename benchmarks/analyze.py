"""How long the whole of `ascend-assets analyze` takes, against baselines timed in the same run.

From the checkout:

    python -m benchmarks.analyze                           # about 6 GB of generated input
    python -m benchmarks.analyze --cases million --pandas2 --advisor
    python -m benchmarks.analyze --scale 0.1 --repeat 1

Below scale 1, start-up is most of the time.
"""

import argparse
import csv
import json
import os
import platform
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ascend_assets.captures.rows.table_layouts import KERNELS
from ascend_assets.synthetic.run import RunSpec
from benchmarks import inputs
from benchmarks.inputs import Input
from benchmarks.measure import Cost, best, markdown_table, measure

_BASELINES = Path(__file__).parent / "baselines"
_OWN_COMMAND = Path(sys.executable).with_name("ascend-assets")
_ADVISOR = "msprof-analyze==26.2.0"
_PANDAS_2 = "pandas==2.3.3"
_HEADER = ("Input", "Program", "Wall s", "CPU s", "Peak MiB", "analyze ÷ this")

Program = Callable[[Input], Cost]


def run_analyze(source: Input, program: Path = _OWN_COMMAND) -> Cost:
    with tempfile.TemporaryDirectory() as output:
        cost = measure([program, "analyze", source.folder, "--output-path", output])
        with Path(output, "operators.csv").open(encoding="utf-8") as file:
            calls = sum(int(row["Count"]) for row in csv.DictReader(file))
    if calls != source.compute_calls:
        raise SystemExit(f"analyze counted {calls:,} of {source.compute_calls:,} kernels")
    return cost


def run_plain_script(source: Input, python: Path | str = sys.executable) -> Cost:
    return measure([python, _BASELINES / "plain_pandas.py", *source.tables])


def run_bare_parse(source: Input) -> Cost:
    tables = source.tables
    with tables[0].open(encoding="utf-8") as file:
        header = next(csv.reader(file))
    types = {
        name: arrow_type
        for arrow_type, fields in (("string", KERNELS.texts), ("double", KERNELS.numbers))
        for names in fields.values()
        for name in names
        if name in header
    }
    return measure([sys.executable, _BASELINES / "bare_pyarrow.py", json.dumps(types), *tables])


def run_advisor(source: Input, program: Path) -> Cost:
    capture = next(source.folder.glob("PROF_*"))
    with tempfile.TemporaryDirectory() as output:
        cost = measure([program, "advisor", "computation", "-d", capture, "-o", output])
        # It exits 0 even when it read nothing, so look for the planted AI CPU kernel.
        if not any(b"Cumsum" in page.read_bytes() for page in Path(output).glob("*.html")):
            raise SystemExit(f"The advisor did not analyse {capture}")
    return cost


def installed(requirement: str, cache: Path) -> Path:
    """The `bin` folder of an environment that has only `requirement` and what it needs."""
    environment = cache / requirement.replace("==", "-")
    complete = environment / "complete"
    if not complete.exists():
        venv.create(environment, with_pip=True, clear=True)
        subprocess.run([environment / "bin" / "pip", "install", "--quiet", requirement], check=True)
        complete.touch()
    return environment / "bin"


PLAIN_SCRIPT, BARE_PARSE = "plain pandas script", "bare pyarrow parse"
OLDER_SCRIPT = "the same script under pandas 2"
BASELINES: dict[str, Program] = {PLAIN_SCRIPT: run_plain_script, BARE_PARSE: run_bare_parse}


@dataclass(frozen=True)
class Case:
    spec: Callable[[int], RunSpec]
    size: int
    baselines: tuple[str, ...]


CASES = {
    "million": Case(inputs.one_file, 1_000_000, (PLAIN_SCRIPT, BARE_PARSE)),
    # The plain script would need about 12 GiB here.
    "ten-million": Case(inputs.one_file, 10_000_000, (BARE_PARSE,)),
    "ranks": Case(inputs.many_ranks, 1024, (BARE_PARSE,)),
    "shapes": Case(inputs.many_shapes, 1_000_000, (PLAIN_SCRIPT, BARE_PARSE)),
}


def baselines_of(case: Case, pandas_2: Path | None) -> dict[str, Program]:
    """pandas 2 parses on one core, and many users still run it."""
    programs = {}
    for name in case.baselines:
        programs[name] = BASELINES[name]
        if pandas_2 and name == PLAIN_SCRIPT:
            programs[OLDER_SCRIPT] = partial(run_plain_script, python=pandas_2)
    return programs


def compare(
    source: Input, repeat: int, baselines: Mapping[str, Program], advisor: Path | None
) -> list[list[str]]:
    programs = {"analyze": run_analyze, **baselines}
    # Taking turns spreads a busy spell of the machine over all the programs.
    rounds = [{name: run(source) for name, run in programs.items()} for _ in range(repeat)]
    costs = {name: best([found[name] for found in rounds]) for name in programs}
    if advisor:
        costs["msprof-analyze advisor"] = run_advisor(source, advisor)

    ours = costs.pop("analyze")
    rows = [[_describe(source), "**analyze**", *_cells(ours), ""]]
    for name, cost in costs.items():
        ratio = ours.wall_seconds / cost.wall_seconds
        rows.append(["", name, *_cells(cost), f"{ratio:.2f}"])
    return rows


def _describe(source: Input) -> str:
    files = len(source.tables)
    where = f"{files:,} ranks" if files > 1 else "one file"
    rows = f"{source.rows:,} rows of {source.bytes_per_row:.0f} bytes"
    return f"{rows}, {where}, {source.shapes:,} shapes"


def _cells(cost: Cost) -> list[str]:
    return [f"{cost.wall_seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.peak_mib:,.0f}"]


def _arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows, or the ranks")
    parser.add_argument("--repeat", type=int, default=3, help="the best of this many runs counts")
    parser.add_argument("--cache", type=Path, default=inputs.DEFAULT_CACHE, help="keeps the inputs")
    parser.add_argument(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="COMMAND",
        help="also time the `ascend-assets` of another installation, such as an earlier release",
    )
    parser.add_argument(
        "--pandas2",
        action="store_true",
        help=f"install {_PANDAS_2} in the cache and run the plain script under it too",
    )
    parser.add_argument(
        "--advisor",
        action="store_true",
        help=f"install {_ADVISOR} in the cache and run it once on `million` (minutes, 5 GiB)",
    )
    return parser.parse_args(words)


def main(words: Sequence[str] | None = None) -> None:
    options = _arguments(words)
    pandas_2 = installed(_PANDAS_2, options.cache) / "python" if options.pandas2 else None
    rows = []
    for name in options.cases:
        print(f"Running {name}", file=sys.stderr)
        case = CASES[name]
        size = round(case.size * options.scale)
        source = inputs.generated(f"{name}-{size}", case.spec(size), options.cache)
        wants_advisor = options.advisor and name == "million"
        advisor = installed(_ADVISOR, options.cache) / "msprof-analyze" if wants_advisor else None
        others = {str(each): partial(run_analyze, program=each) for each in options.against}
        rows += compare(source, options.repeat, baselines_of(case, pandas_2) | others, advisor)
    print(markdown_table(_HEADER, rows))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pandas", "pyarrow"))
    print(f"\nScale {options.scale:g}, best of {options.repeat}, on {machine}, {libraries}.")


if __name__ == "__main__":
    main()
