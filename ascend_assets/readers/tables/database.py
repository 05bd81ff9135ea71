"""Opening the profilers' SQLite exports without ever writing to them, or beside them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ascend_assets.model.errors import InputError
from ascend_assets.readers.tables.encoding import decode_narrow


@contextmanager
def open_database(path: Path, name: str) -> Iterator[sqlite3.Connection]:
    """A read-only connection. Any SQLite failure inside the block becomes an `InputError`."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = decode_narrow
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.execute("PRAGMA trusted_schema = OFF")
            yield connection
    except sqlite3.Error as error:
        raise InputError("read.bad_database", file=name, cause=str(error)) from None


def columns_of(connection: sqlite3.Connection, table: str) -> set[str]:
    """A table's column names; none if it is absent. A view is absent too: it could run forever."""
    rows = connection.execute(
        "SELECT info.name FROM sqlite_master AS master, pragma_table_info(master.name) AS info"
        " WHERE master.type = 'table' AND master.name = ?",
        (table,),
    )
    return {name for (name,) in rows}
