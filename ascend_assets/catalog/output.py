"""What an output is, and the one function through which every front end computes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ascend_assets.model.table import Table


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
