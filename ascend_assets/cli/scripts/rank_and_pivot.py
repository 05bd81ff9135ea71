"""The work of the selector, pivot and combine scripts. They pool all captures into one result."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ascend_assets.captures.capture import Run
from ascend_assets.captures.discovery.find_runs import find_runs
from ascend_assets.captures.rows.op_types import Role, clean_text, role_of
from ascend_assets.cli.console import warn
from ascend_assets.core.errors import InputError, cannot_read
from ascend_assets.core.files import write_results
from ascend_assets.core.limits import check_limit
from ascend_assets.core.messages import Message, problem
from ascend_assets.core.options import Options
from ascend_assets.core.outputs import error_messages
from ascend_assets.core.resources import Language, text
from ascend_assets.core.safe_names import escape_controls
from ascend_assets.formats.containers import CutShortError, text_chunks
from ascend_assets.formats.delimited import DELIMITERS
from ascend_assets.formats.encoding import decode
from ascend_assets.formats.header import HEADER_LINES, simplified
from ascend_assets.formats.numbers import decimal_marks, is_total_label, possible_values
from ascend_assets.profiling.analyze import lazy_tables
from ascend_assets.profiling.report.documents import run_report_html
from ascend_assets.profiling.shapes.chip_peak import check_chip
from ascend_assets.profiling.shapes.efficiency import family_tables
from ascend_assets.profiling.steps.tables import STEPS
from ascend_assets.render.csv_file import csv_bytes
from ascend_assets.render.terminal import problem_lines
from ascend_assets.report.anchors import REPORT_FILE

_COLUMN = "OP Type"
_TYPE, _COUNT = simplified(_COLUMN), simplified("Count")
_TOTALS = (simplified("Total Duration(us)"), simplified("Total Time(us)"))


@dataclass(frozen=True)
class Ranking:
    types: list[str]
    """In file order, without duplicates."""
    measured_us: list[float]
    """The totals of its compute operators. They identify the captures that it came from."""


def read_ranking(path: Path) -> Ranking:
    """Read an existing `op_total_duration.csv`. A hand-edited one may have only the types."""
    rows = [row for row in _rows(path) if row.get(_TYPE) and not is_total_label(row[_TYPE])]
    compute = [row for row in rows if role_of(row[_TYPE], "") is Role.COMPUTE]
    cells = [next((row[name] for name in _TOTALS if name in row), "") for row in compute]
    marks = decimal_marks(cells) or {"."}
    totals = [float(min(found)) for cell in cells if (found := possible_values(cell, marks))]
    # Whole numbers without call counts were typed by hand, and are not measurements.
    is_typed = all(map(float.is_integer, totals)) and not any(_COUNT in row for row in rows)
    return Ranking(list(dict.fromkeys(row[_TYPE] for row in rows)), [] if is_typed else totals)


def _rows(path: Path) -> list[dict[str, str]]:
    try:
        content = bytearray()
        for chunk in text_chunks(path, str(path), []):
            content += chunk
            check_limit("ranking_bytes", len(content), str(path))
        lines = decode(bytes(content)).splitlines()
        for number, line in enumerate(lines[:HEADER_LINES], start=1):
            for delimiter in DELIMITERS:
                header = list(map(simplified, next(csv.reader([line], delimiter=delimiter), [])))
                if _TYPE in header:
                    rows = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
                    return [dict(zip(header, map(clean_text, row), strict=False)) for row in rows]
    except CutShortError:
        raise InputError("read.bad_gzip", file=str(path), cause="unexpected end of data") from None
    except csv.Error as error:
        raise cannot_read(path, error) from None
    raise InputError("read.no_header", file=str(path), columns=_COLUMN)


_RANKING, _DETAILS = "op_total_duration", "op_analysis_details"
# Steps, stragglers and findings compare the ranks of one run. They are invalid for pooled runs.
_VALID_WHEN_POOLED = ("overview", "captures", "health", "operators", _RANKING, _DETAILS, "shapes")
_POOLED = "pooled_runs"


def run_stage(stage: str, path: Path, folder: Path, options: Options) -> None:
    """Write the stage's files. The pivot follows a ranking in `folder`, unless that is stale."""
    lang, file = options.lang, folder / f"{_RANKING}.csv"
    ranking = read_ranking(file) if stage == "pivot" and os.path.exists(file) else None  # noqa: PTH110
    check_chip(options.chip)
    run, several_runs = _pooled_run(path)
    tables = lazy_tables(run, options, timelines=False)
    if several_runs:
        tables[STEPS.name] = STEPS.frame()
    if tables["operators"].empty:
        cause = next(iter(error_messages(tables["health"])), "")
        raise InputError("scripts.unusable", path=str(path), cause=cause)
    for message in _problems(tables["health"], name_captures=len(run.captures) > 1):
        warn(message.render(lang))
    if ranking and _matches_captures(ranking, tables["operators"]):
        tables[_RANKING] = _ranking_from_types(ranking.types, file, tables["operators"], options)
    elif ranking:
        warn(text("scripts.stale_ranking", lang, file=file))

    files = {} if stage == "pivot" else {file.name: csv_bytes(tables[_RANKING])}
    if stage != "selector":
        shown = {n: tables[n] for n in _VALID_WHEN_POOLED} if several_runs else tables.tables()
        files[f"{_DETAILS}.csv"] = csv_bytes(tables[_DETAILS])
        files[REPORT_FILE] = run_report_html(run.name, shown, lang).encode()
    if stage == "combine":
        families = family_tables(tables["shapes"], tables[_RANKING])
        files |= {f"{name}.csv": csv_bytes(table) for name, table in families.items()}
    write_results(folder, files)
    _print_result(tables[_RANKING], [folder / name for name in files], lang)


def _print_result(ranking: pd.DataFrame, files: list[Path], lang: Language) -> None:
    rows = ranking[["OP Type", "Total Duration(us)", "Count"]].itertuples(index=False)
    for place, (op_type, total_us, calls) in enumerate(rows, start=1):
        values = {"place": place, "op_type": op_type, "total_us": total_us, "calls": calls}
        print(escape_controls(text("scripts.ranked", lang, **values)))
    for file in files:
        print(escape_controls(text("scripts.written", lang, file=file)))


def _pooled_run(path: Path) -> tuple[Run, bool]:
    """All captures as one run, and whether they really belong to several runs."""
    found = find_runs(path)
    captures = tuple(capture for run in found.runs for capture in run.captures)
    problems = (*found.problems, *(each for run in found.runs for each in run.problems))
    if len(found.runs) == 1:
        return replace(found.runs[0], problems=problems), False
    pooled = problem(_POOLED, "warning", count=len(found.runs))
    return Run("pooled", f"{len(found.runs)}-runs", captures, (pooled, *problems)), True


def _matches_captures(ranking: Ranking, operators: pd.DataFrame) -> bool:
    """Compare only the totals, as people edit the types. Allow for a spreadsheet's rounding."""
    totals = operators["Total Duration(us)"].to_numpy(float)
    return all(
        np.isclose(totals, each, rtol=1e-4, atol=0.005).any() for each in ranking.measured_us
    )


def _ranking_from_types(
    types: list[str], file: Path, operators: pd.DataFrame, options: Options
) -> pd.DataFrame:
    """The first N of `types` that the captures have, with the captures' own totals."""
    by_type = operators.set_index("OP Type")
    present = [each for each in types if each in by_type.index]
    if not present:
        raise InputError("scripts.foreign_ranking", file=str(file))
    if absent := [each for each in types if each not in by_type.index]:
        warn(text("scripts.absent_types", options.lang, file=file, types=", ".join(absent)))
    chosen = present[: options.top_n]
    warn(text("scripts.following", options.lang, file=file, count=len(chosen), of=len(types)))
    return by_type.loc[chosen].reset_index()


def _problems(health: pd.DataFrame, *, name_captures: bool) -> list[Message]:
    problems = health[health["severity"] != "info"]
    # Pooling changes the meaning of every figure, so that warning always comes first.
    problems = problems.sort_values("check", key=lambda check: check != _POOLED, kind="stable")
    owners = problems["capture"].fillna("") if name_captures else None
    return problem_lines(problems, "scripts.more_problems", owners)
