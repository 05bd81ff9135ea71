"""What the results of `diff`, `compare` and `diff_kernels` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ascend_assets.core.files import write_results
from ascend_assets.core.resources import Language
from ascend_assets.core.table import Table
from ascend_assets.history.diff.gates import Gate
from ascend_assets.render.csv_file import csv_bytes
from ascend_assets.render.notebook import preformatted


@dataclass(frozen=True, eq=False, repr=False)
class GatedResult(ABC):
    gates: Sequence[Gate]
    warnings: list[str]
    lang: Language

    def _repr_html_(self) -> str:
        return preformatted("\n".join([*self.warnings, self.to_text()]))

    @property
    def passed(self) -> bool | None:
        """Whether every gate passed. None without gates, as nothing was checked."""
        return all(gate.passed for gate in self.gates) if self.gates else None

    @abstractmethod
    def to_text(self) -> str: ...


def write_page(page: Path, html: str, tables: Mapping[Table, pd.DataFrame]) -> Path:
    """Write the page, and the validated tables beside it."""
    files = {f"{table.name}.csv": csv_bytes(table.validate(rows)) for table, rows in tables.items()}
    write_results(page.parent, files | {page.name: html.encode()})
    return page
