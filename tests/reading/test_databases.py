"""SQLite exports are read as their CSV would be, and never changed."""

import sqlite3
from contextlib import closing

import pytest

from ascend_assets import analyze
from ascend_assets.synthetic.run import RunSpec, write_run
from tests.reading.tables import KERNELS, TOTALS, checks, digest, message, totals, write


@pytest.fixture
def exported(tmp_path):
    truth = write_run(tmp_path / "job #1? 100%", RunSpec(ranks=1, layout="sqlite"))
    planted = {name: (t.calls, round(t.total_us, 4)) for name, t in truth.operators.items()}
    return next(truth.folder.rglob("ascend_pytorch_profiler*.db")), planted


def test_reading_leaves_the_folder_as_it_was(exported):
    database, planted = exported
    before = {path: path.read_bytes() for path in database.parent.iterdir()}

    assert totals(digest(database=database)) == planted
    assert {path: path.read_bytes() for path in database.parent.iterdir()} == before


def test_the_database_stands_in_for_a_cut_table(exported):
    database, planted = exported
    cut = write(database.with_name("kernel_details.csv"), "Type,Duration(us),x\nAdd,1,0\nAdd,")
    read = digest(cut, database=database)

    assert (read.source, totals(read)) == ("database", planted)
    assert checks(read) == {"cut_off": "warning", "read_from_database": "warning"}


def test_a_sound_table_is_preferred(exported):
    database, _ = exported
    read = digest(write(database.with_name("kernel_details.csv"), KERNELS), database=database)

    assert (read.source, totals(read)) == ("kernel_details", TOTALS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("DROP TABLE STRING_IDS", "no table STRING_IDS"),
        ("DROP TABLE TASK", "no such table"),
        ("UPDATE TASK SET startNs = 'soon'", "not a readable SQLite database"),
    ],
)
def test_an_unfinished_or_edited_database_is_refused(exported, change, cause):
    database, _ = exported
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(change)
    read = digest(database=database)

    assert totals(read) == {}
    assert cause in message(read, "unreadable")


def test_a_half_copied_database_is_refused(exported):
    database, _ = exported
    database.write_bytes(database.read_bytes()[: database.stat().st_size // 2])
    read = digest(database=database)

    assert (totals(read), checks(read)) == ({}, {"unreadable": "error"})


@pytest.mark.parametrize("content", ["{", "[]", '{"step1": {"collective": {"a@1": 3}}}'])
def test_a_damaged_communication_file_costs_only_the_split(tmp_path, content):
    kernels = write(tmp_path / "k.csv", KERNELS)
    read = digest(kernels, communication=write(tmp_path / "communication.json", content))

    assert (totals(read), checks(read)) == (TOTALS, {"unreadable_extra": "warning"})
    assert "communication.json" in message(read, "unreadable_extra")


def test_a_matmul_in_row_zero_is_written(exported):
    database, _ = exported
    with closing(sqlite3.connect(database)) as connection, connection:
        (first,) = connection.execute(
            "SELECT MIN(c.rowid) FROM COMPUTE_TASK_INFO AS c"
            " JOIN STRING_IDS AS s ON s.id = c.opType WHERE s.value LIKE 'MatMul%'"
        ).fetchone()
        connection.execute("UPDATE TASK SET globalTaskId = globalTaskId - ?", (first,))
        connection.execute("UPDATE COMPUTE_TASK_INFO SET rowid = rowid - ?", (first,))
        connection.execute("DELETE FROM COMPUTE_TASK_INFO WHERE rowid != 0")
    (result,) = analyze(database).runs

    assert list(result["shapes"]["source_row"]) == [0]
    assert "matmul_shapes.csv" in result.files()
