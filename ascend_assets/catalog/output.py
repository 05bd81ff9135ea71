"""What an output is, and the one function through which every front end computes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import pandas as pd

from ascend_assets.model.table import Column, Table


@dataclass(frozen=True)
class Output:
    """One validated table, and so one Dagster asset."""

    table: Table
    function: Callable[..., pd.DataFrame]
    inputs: tuple[str, ...]
    """The function's arguments, in order: other outputs, or values such as `options`."""
    version: int = 1
    """Raise it when the result changes: stored runs are then computed again."""

    @property
    def name(self) -> str:
        return self.table.name

    def compute(self, known: Mapping[str, Any]) -> pd.DataFrame:
        """Call the function on what is `known`, then type and validate its result."""
        rows = self.function(*(known[name] for name in self.inputs))
        return self.table.validate(self.table.frame(rows))


def compute_all(outputs: Sequence[Output], **given: object) -> dict[str, pd.DataFrame]:
    """Each output's table by its name, computed in order from `given` and the earlier ones."""
    tables: dict[str, pd.DataFrame] = {}
    for output in outputs:
        tables[output.name] = output.compute({**given, **tables})
    return tables


@dataclass(frozen=True)
class Documents:
    """Files made for people, as one asset. Its table lists them, so it is validated like any."""

    name: str
    function: Callable[..., dict[str, bytes]]
    inputs: tuple[str, ...]
    """Passed by name, as there are many."""
    version: int = 1

    @cached_property
    def table(self) -> Table:
        columns = (
            Column("file", "text", required=True),
            Column("size_bytes", "int", required=True, low=1),
            Column("sha256", "text", required=True),
        )
        return Table(self.name, columns, unique=("file",))

    def compute(self, known: Mapping[str, Any]) -> tuple[pd.DataFrame, dict[str, bytes]]:
        """The validated list of the files, and their contents by name."""
        files = self.function(**{name: known[name] for name in self.inputs})
        rows = (
            {"file": name, "size_bytes": len(content), "sha256": sha256(content).hexdigest()}
            for name, content in files.items()
        )
        return self.table.validate(self.table.frame(rows)), files
