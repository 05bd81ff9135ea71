"""How a table is declared. One declaration gives its types, pandera schema, lineage and docs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import pandera.pandas as pandera
from pandera.errors import SchemaErrors

from ascend_assets.core.errors import SchemaError
from ascend_assets.core.resources import Language, column_text, text

Kind = Literal["text", "int", "float", "bool", "time"]

DTYPES: dict[Kind, Any] = {
    "text": pd.StringDtype(na_value=float("nan")),
    "int": pd.Int64Dtype(),
    "float": "float64",
    "bool": pd.BooleanDtype(),
    "time": pd.DatetimeTZDtype("us", "UTC"),
}
# Far below any profiler's resolution. Rounding hides the noise of summing floats in another order.
_DECIMALS = 6
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Column:
    """One column. It is explained by the message `column.<table>.<name>` or `column.<name>`."""

    name: str
    kind: Kind
    required: bool = False
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """The `table.column`s that it is computed from, shown as column lineage."""

    def checks(self) -> list[pandera.Check]:
        limits = {"at least": self.low, "at most": self.high}
        bounds = [f"{words} {limit}" for words, limit in limits.items() if limit is not None]
        checks = []
        if bounds:
            checks.append((self._is_in_range, " and ".join(bounds)))
        if self.choices:
            checks.append((self._is_a_choice, f"one of {', '.join(map(str, self.choices))}"))
        return [pandera.Check(check, ignore_na=False, error=rule) for check, rule in checks]

    # pandera's built-in checks take twice as long on a small table, and a run has 300 of them.
    def _is_a_choice(self, values: "pd.Series[str]") -> "bool | pd.Series[bool]":
        allowed = {*self.choices, None}
        return allowed.issuperset(as_list(values)) or values.isin(self.choices) | values.isna()

    def _is_in_range(self, values: "pd.Series[Any]") -> "bool | pd.Series[bool]":
        numbers = values.to_numpy(float, na_value=np.nan)
        wrong = numbers < (-np.inf if self.low is None else self.low)
        wrong |= numbers > (np.inf if self.high is None else self.high)
        return pd.Series(~wrong, values.index) if wrong.any() else True

    def values_in(self, rows: pd.DataFrame) -> Any:
        """This column of `rows`, converted to its type. A bare array is cheaper than a Series."""
        dtype = DTYPES[self.kind]
        if self.name not in rows:
            return pd.array([], dtype).take(np.full(len(rows), -1), allow_fill=True)
        values = rows[self.name]
        if values.dtype != dtype:
            values = (pd.to_numeric(values) if self.kind == "float" else values).astype(dtype)
        return values.to_numpy().round(_DECIMALS) if self.kind == "float" else values.array


def with_capture_lineage(*columns: Column) -> tuple[Column, ...]:
    """Set `captures.source_file` as the lineage of each column that declares no source."""
    return tuple(replace(c, sources=c.sources or ("captures.source_file",)) for c in columns)


@dataclass(frozen=True)
class Table:
    """One table. It is described by the message `table.<name>`."""

    name: str
    columns: tuple[Column, ...]
    unique: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def describe(self, lang: Language = "en") -> str:
        return text(f"table.{self.name}", lang)

    def explain(self, column: str, lang: Language = "en") -> str:
        return column_text(self.name, column, lang)

    @cached_property
    def schema(self) -> pandera.DataFrameSchema:
        columns = {
            column.name: pandera.Column(
                DTYPES[column.kind], column.checks(), nullable=not column.required
            )
            for column in self.columns
        }
        return pandera.DataFrameSchema(
            columns, name=self.name, strict=True, ordered=True, unique=list(self.unique) or None
        )

    def frame(self, rows: pd.DataFrame | Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
        """`rows` with exactly this table's columns, order and types. Absent columns are empty."""
        if not isinstance(rows, pd.DataFrame):
            # Use objects, so that a large integer in a column with nulls is not cast to float.
            rows = pd.DataFrame(list(rows), dtype=object)
        return self._typed(rows) if len(rows) else self._empty.copy()

    def _typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({column.name: column.values_in(rows) for column in self.columns})

    @cached_property
    def _empty(self) -> pd.DataFrame:
        """Most runs lack some evidence, so the empty table is built and validated only once."""
        return self.validate(self._typed(pd.DataFrame()))

    def validate(self, frame: pd.DataFrame) -> pd.DataFrame:
        try:
            return self.schema.validate(frame, lazy=True, inplace=True)
        except SchemaErrors as errors:
            # pandera's own message lists every failing cell, which can be megabytes.
            cases = errors.failure_cases
            shown = "; ".join(
                f"{case.column}: {case.check} ({case.failure_case!r})"
                for case in cases.head(_FAILURES_SHOWN).itertuples()
            )
            raise SchemaError(
                "error.schema", table=self.name, count=len(cases), cases=shown
            ) from None


def as_list(column: "pd.Series[Any]", null: object = None) -> list[Any]:
    """The values, with `null` for every null. Iterating over a text column is far slower."""
    values: list[Any] = column.to_numpy(object, na_value=cast(Any, null)).tolist()
    return values


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of `frame` as dicts, with None for every null."""
    if frame.empty:
        return []
    names, rows = frame.columns.tolist(), frame.to_numpy(object, na_value=cast(Any, None))
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]
