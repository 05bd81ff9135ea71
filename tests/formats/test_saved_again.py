"""A file that someone saved again gives the clean file's result, or a message with the cause."""

import gzip
import json
import re

import openpyxl
import pytest

from ascend_assets.captures.rows import table_layouts
from ascend_assets.formats import csv_blocks
from ascend_assets.formats.bad_rows import BadRows
from ascend_assets.formats.table_file import open_table
from tests.captures.rows.tables import (
    KERNELS,
    SUMMARY,
    TOTALS,
    Kernel,
    checks,
    digest,
    message,
    rows_of,
    text_of,
    totals,
    write,
)

ROWS = rows_of()
CLEAN = text_of(ROWS)
DURATION, START = 5, 4


def with_cells(change, columns=None):
    columns = columns or [START, DURATION, *range(7, len(ROWS[0]))]
    body = [[change(c) if i in columns else c for i, c in enumerate(row)] for row in ROWS[1:]]
    return [ROWS[0], *body]


def decimal_comma(cell):
    return cell.replace(".", ",")


def grouped(cell):
    return f"{float(cell):,}"


FORMS = {
    "op_summary names": text_of(rows_of(header=SUMMARY)),
    "CRLF": text_of(ROWS, lineterminator="\r\n"),
    "CR": text_of(ROWS, lineterminator="\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-16 big-endian": CLEAN.encode("utf-16-be"),
    "GB18030": CLEAN.encode("gb18030"),
    "GB18030 with a title": ("算子耗时明细\n" + CLEAN).encode("gb18030"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": text_of(ROWS, delimiter=";"),
    "tabs": text_of(ROWS, delimiter="\t"),
    "Excel's Unicode text": text_of(ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "sep line": "sep=;\n" + text_of(ROWS, delimiter=";"),
    "decimal commas": text_of(with_cells(decimal_comma), delimiter=";"),
    "quoted decimal commas": text_of(with_cells(decimal_comma)),
    "decimal commas in one column": text_of(with_cells(decimal_comma, [DURATION]), delimiter=";"),
    "thousands commas": text_of(with_cells(grouped, [DURATION])),
    "thousands points": text_of(
        with_cells(lambda c: grouped(c).translate(str.maketrans(",.", ".,")), [DURATION]),
        delimiter=";",
    ),
    "percentages": text_of(with_cells(lambda c: c if c == "N/A" else f"{float(c):.0%}", [7])),
    "all quoted": text_of(ROWS, quoting=1),
    "upper-case header": text_of([[cell.upper() for cell in ROWS[0]], *ROWS[1:]]),
    "spaced header": text_of([[f" {c.replace('(us)', ' （µs）')} " for c in ROWS[0]], *ROWS[1:]]),
    "padded cells": text_of(with_cells(lambda cell: f" {cell} ", range(6))),
    "title": "Kernels of rank 0\nexported, by hand\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n" + "," * 15 + "\n  \n"),
    "empty rows only": CLEAN + "," * 15 + "\n",
    "reversed columns": text_of([row[::-1] for row in ROWS]),
    "extra column": text_of([["note", *ROWS[0]], *(["two\nlines", *row] for row in ROWS[1:])]),
    "trailing commas": text_of([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "formatted columns": text_of([[*row, *[""] * 1200] for row in ROWS]),
    "joined files": text_of([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "JSON summary": json.dumps([dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(tmp_path, form):
    clean = digest(write(tmp_path / "clean" / "k.csv", CLEAN))
    read = digest(write(tmp_path / "saved [2] 副本" / "k.csv", FORMS[form]))

    assert totals(read) == TOTALS
    assert checks(read) == {}
    assert read.parts["totals"].drop_columns("row") == clean.parts["totals"].drop_columns("row")
    assert read.parts["timeline"] == clean.parts["timeline"]
    assert read.parts["collectives"]["name"] == clean.parts["collectives"]["name"]


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([float(c) if re.fullmatch(r"[\d.]+", c) else c for c in row])
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    sheets = {"notes": [["read me"]], "data": [["A title"], [], *ROWS]}
    read = digest(workbook(tmp_path / "k.xlsx", sheets))

    assert (totals(read), checks(read)) == (TOTALS, {})
    assert read.parts["totals"]["row"].to_pylist() == [4, 5, 7, 8]


def test_an_empty_formatted_cell_far_to_the_right_is_no_column(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "k.xlsx", {"data": ROWS}))
    book.active.cell(2, 1200).number_format = "0.00"
    book.save(tmp_path / "k.xlsx")
    read = digest(tmp_path / "k.xlsx")

    assert (totals(read), checks(read)) == (TOTALS, {})


@pytest.mark.parametrize("notes", [["one\ntwo"], ['a\n"b"\n\nc', "d\ne"]])
def test_a_note_over_several_lines_survives_the_end_of_a_chunk(tmp_path, notes):
    rows = [[*notes, "Add", n] for n in range(12)]
    path = write(tmp_path / "k.csv", [[*"xy"[: len(notes)], "Type", "Duration(us)"], *rows])
    for size in range(30, 90):
        faults = BadRows("k.csv")
        blocks = open_table(path, "k.csv", [table_layouts.KERNELS], chunk_bytes=size).parsed(faults)

        assert [n for block in blocks for n in block.cells["duration_us"].to_pylist()] == [
            *range(12)
        ]
        assert faults.problems() == []


@pytest.mark.parametrize(
    ("odd", "lost"),
    [('5,Add,"cut\n', [7]), ('5,Add,"one\ntwo"\n', []), (f"5,Add,{'x' * 99}\n", [])],
)
def test_an_odd_row_is_read_alike_wherever_the_parser_cuts_its_pieces(
    tmp_path, monkeypatch, odd, lost
):
    lines = [odd if n == 5 else f"{n},Add,x\n" for n in range(12)]
    path = write(tmp_path / "k.csv", f"Duration(us),Type,Name\n{''.join(lines)}".encode())
    for size in range(20, 90):
        monkeypatch.setattr(csv_blocks, "_PIECE_BYTES", size)
        (block,) = open_table(path, "k.csv", [table_layouts.KERNELS]).parsed(BadRows("k.csv"))

        assert block.faults.get("ragged_rows", []) == lost
        assert block.cells["duration_us"].to_pylist() == [n for n in range(12) if n + 2 not in lost]


@pytest.mark.parametrize("name", ["层", "加法", "矩阵乘法（第一层）", "µs", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_short_table_is_read_in_its_own_encoding(tmp_path, name, encoding):
    text = f"Type,Duration(us)\n{name},1\n"

    assert totals(digest(write(tmp_path / "k.csv", text.encode(encoding)))) == {name: (1, 1)}


@pytest.mark.parametrize("name", ["😀" * 200, "x" + "😀" * 200, "µs" * 100], ids=range(3))
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_unusual_text_does_not_change_how_utf_16_is_read(tmp_path, name, encoding):
    text = "Type,Duration(us)\n" + "Add,1\n" * 10 + f"Mul,2\n{name},3\n"
    read = digest(write(tmp_path / "k.csv", text.encode(encoding)))

    assert totals(read) == {"Add": (10, 10), "Mul": (1, 2), name: (1, 3)}


def test_a_workbook_with_two_tables_is_refused_by_their_names(tmp_path):
    read = digest(workbook(tmp_path / "k.xlsx", {"rank0": ROWS, "copy": ROWS}))

    assert totals(read) == {}
    assert "rank0, copy" in message(read, "unreadable")


def test_a_comma_that_could_mean_either_is_refused_with_its_line(tmp_path):
    read = digest(write(tmp_path / "k.csv", "Type;Duration(us)\nAdd;12\nMul;1,234\n"))

    assert totals(read) == {}
    assert "line 3" in message(read, "unreadable")
    assert "1,234" in message(read, "unreadable")


def test_three_decimals_after_a_comma_are_not_read_as_thousands(tmp_path):
    text = "Type;Duration(us);aic_mac_ratio\nAdd;53,741;0.5\nAdd;6,54;0.25\n"

    assert totals(digest(write(tmp_path / "k.csv", text))) == {"Add": (2, 60.281)}


def test_a_total_that_someone_added_is_not_a_kernel(tmp_path):
    total = ["", "合计", "", "", "", "2167.442", *[""] * 10]
    read = digest(write(tmp_path / "k.csv", [*ROWS, total]))

    assert (totals(read), checks(read)) == (TOTALS, {"total_rows": "warning"})


def test_untyped_collectives_are_not_taken_for_totals(tmp_path):
    rows = [[*row[:2], "N/A", row[3] if row[3] == "HCCL" else "N/A", *row[4:6]] for row in ROWS[1:]]
    read = digest(write(tmp_path / "k.csv", [ROWS[0][:6], *rows]))

    assert checks(read) == {"types_from_names": "info"}
    assert read.parts["collectives"]["op_type"].to_pylist() == ["hcom_allReduce_"]


@pytest.mark.parametrize(
    "rounded", [lambda cell: f"{float(cell):.5E}", lambda cell: f"{round(float(cell), -1):.0f}"]
)
def test_rounded_start_times_stop_the_intervals_but_not_the_ranking(tmp_path, rounded):
    read = digest(write(tmp_path / "k.csv", with_cells(rounded, [START])))

    assert (totals(read), checks(read)) == (TOTALS, {"rounded_start_times": "warning"})
    assert read.parts["timeline"]["free_us"].to_pylist() == [None]


def test_our_own_guard_against_formulas_is_removed(tmp_path):
    read = digest(write(tmp_path / "k.csv", [Kernel("'=1+1", 1), Kernel("'quoted", 2)]))

    assert set(totals(read)) == {"=1+1", "'quoted"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "password-protected"),
        (b"PK\x03\x04 not a zip", "not a readable workbook"),
        (b"\x1f\x8b not gzip at all", "damaged gzip"),
        (bytes(range(256)) * 9, "not a profiler table"),
        (b'[{"Type": "Add"', "not valid JSON"),
        (b'{"traceEvents": 3}', "not a list of table rows"),
        (b"Type,Duration(ms)\nAdd,1\n", "no column named Task Duration(us) / Duration(us)"),
        (b"Type,Duration(us),duration (us)\nAdd,1,2\n", "two columns named"),
        (b"full_op_name,execution_time\nDefault/Add-op1,0.1\n", "early MindSpore"),
        (b"task_id,stream_id,full_op_name,op_type\n2,5,Default/Add-op1,Add\n", "early MindSpore"),
    ],
)
def test_what_is_no_table_is_refused_by_name_and_cause(tmp_path, content, cause):
    read = digest(write(tmp_path / "k.csv", content))

    assert (read.source, checks(read)) == (None, {"unreadable": "error"})
    assert message(read, "unreadable").startswith("capture/k.csv ")
    assert cause in message(read, "unreadable")


def test_start_times_keep_every_nanosecond(tmp_path):
    read = digest(write(tmp_path / "k.csv", KERNELS))

    assert read.parts["timeline"]["start_ns"].to_pylist() == [1_764_246_877_073_569_641]


@pytest.mark.parametrize(
    "label", ["Total:", "Subtotal", "Average", "Add Total", "Add 汇总", "小计"]
)
def test_a_spreadsheets_subtotals_are_not_kernels(tmp_path, label):
    rows = rows_of()
    added = ["", "", label, "", "", "5.25", *[""] * 10]
    read = digest(write(tmp_path / "k.csv", [*rows[:3], added, *rows[3:]]))

    assert (totals(read), checks(read)) == (TOTALS, {"total_rows": "warning"})


def test_the_operator_sum_is_not_a_total(tmp_path):
    read = digest(write(tmp_path / "k.csv", "Name,Type,Duration(us)\nSum,Sum,5\nSum,,5\n"))

    assert totals(read) == {"Sum": (1, 5)}


def test_a_total_labelled_in_a_number_column_gets_one_warning(tmp_path):
    read = digest(write(tmp_path / "k.csv", [*rows_of(), ["Total", *[""] * 4, "9", *[""] * 10]]))

    assert (totals(read), checks(read)) == (TOTALS, {"total_rows": "warning"})


@pytest.mark.parametrize("added", ["Total,30,3,5", "合计,30,3,5", "3,30,3,5", "Average,15,1.5,2.5"])
def test_a_total_below_the_step_table_is_no_step(tmp_path, added):
    steps = f"Step,Computing,Communication(Not Overlapped),Free\n1,10,1,2\n2,20,2,3\n{added}\n"
    read = digest(write(tmp_path / "k.csv", ROWS), step_trace=write(tmp_path / "s.csv", steps))

    assert read.parts["step_trace"]["step"].to_pylist() == [1, 2]
    assert checks(read) == {"total_rows": "warning"}


def test_a_total_below_op_statistic_may_have_its_label_in_the_device_column(tmp_path):
    table = "Device_id,OP Type,Count,Total Time(us)\n0,Add,1,5\n0,Mul,2,6\nTotal,,3,11\n"
    read = digest(statistics=(write(tmp_path / "s.csv", table),))

    assert totals(read) == {"Add": (1, 5), "Mul": (2, 6)}
    assert checks(read) == {"total_rows": "warning", "only_statistics": "warning"}
