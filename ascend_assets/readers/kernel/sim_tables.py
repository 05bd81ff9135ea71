"""Reads the simulator's totals: `*_instr_exe.csv` by PC, and `*_code_exe.csv` by source line."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from ascend_assets.model.kernel.evidence import Note, note
from ascend_assets.model.kernel.source import parse_location
from ascend_assets.readers.kernel.sim_rows import (
    LARGEST_CYCLE,
    NOT_INSTRUCTIONS,
    parse_pc,
    pipe_name,
    rows_table,
)
from ascend_assets.readers.kernel.small_tables import read_table
from ascend_assets.readers.tables.header import Layout
from ascend_assets.readers.tables.numbers import bare

# `running_time(us)` is left unread: some releases drop each PC's last run from it.
_COUNTS = {"calls": ("call_count",), "cycles": ("cycles",)}
_INSTRUCTIONS = Layout(
    texts={"name": ("instr",), "pc": ("addr",), "pipe": ("pipe",), "detail": ("detail",)},
    numbers=_COUNTS,
    required=[("name",), ("pc",), ("pipe",), ("calls",), ("cycles",)],
)
_LINES = Layout(
    texts={"code": ("code", "line")}, numbers=_COUNTS, required=[("code",), ("calls",), ("cycles",)]
)
LINE_COLUMNS = ["file", "line", "calls", "cycles"]


def read_instruction_table(path: Path, name: str, notes: list[Note]) -> pa.Table:
    """One row for each PC, in program order, with the operands of its first execution."""
    table = read_table(path, name, _INSTRUCTIONS, notes)
    table = table[~table["name"].isin(NOT_INSTRUCTIONS)].fillna({"detail": ""})
    addresses = [parse_pc(bare(cell)) for cell in table["pc"].fillna("")]
    table = _whole_rows(table.assign(pc=pd.array(addresses, "Int64")), name, notes)
    table = table.assign(pipe=table["pipe"].map(pipe_name)).sort_values("pc", kind="stable")
    return rows_table({column: table[column].tolist() for column in table.columns})


def read_line_table(path: Path, name: str, notes: list[Note]) -> pd.DataFrame:
    table = _whole_rows(read_table(path, name, _LINES, notes), name, notes)
    rows = [
        (*(parse_location(code) or (code.removesuffix(":0"), None)), calls, cycles)
        for code, calls, cycles in zip(table["code"], table["calls"], table["cycles"], strict=True)
    ]
    return pd.DataFrame(rows, columns=LINE_COLUMNS)


def _whole_rows(table: pd.DataFrame, name: str, notes: list[Note]) -> pd.DataFrame:
    counts = table[list(_COUNTS)]
    countable = ((counts % 1 == 0) & (counts < LARGEST_CYCLE)).all(axis="columns")
    whole = table[countable & (table["calls"] > 0)].dropna()
    if len(whole) < len(table):
        notes.append(note("incomplete_rows", "error", file=name, count=len(table) - len(whole)))
    return whole.astype(dict.fromkeys(_COUNTS, "int64"))
