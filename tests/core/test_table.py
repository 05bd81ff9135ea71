"""A table refuses a value that breaks one of its column's rules, and names that rule."""

import pytest

from ascend_assets.core.errors import SchemaError
from ascend_assets.core.table import Column, Table


@pytest.mark.parametrize(
    ("column", "good", "bad", "rule"),
    [
        (Column("x", "int", low=0), 0, -1, "at least 0"),
        (Column("x", "float", high=1), 1, 1.5, "at most 1"),
        (Column("x", "float", low=0, high=1), 0.5, 2, "at least 0 and at most 1"),
        (Column("x", "text", choices=("a", "b")), "b", "c", "one of a, b"),
    ],
)
def test_the_error_names_the_broken_rule(column, good, bad, rule):
    table = Table("example", (column,))
    table.validate(table.frame([{"x": good}, {"x": None}]))
    with pytest.raises(SchemaError, match=rf"x: {rule} \("):
        table.validate(table.frame([{"x": good}, {"x": None}, {"x": bad}]))
