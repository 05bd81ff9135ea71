"""Commands, flags, Python names, asset keys and columns that were released keep working."""

import json

import pytest

import ascend_assets
from tests.product.contract import FILE, current, missing

PINNED = json.loads(FILE.read_text())


@pytest.fixture(scope="module")
def offered():
    return current()


def test_nothing_that_was_promised_is_gone(offered):
    assert missing(PINNED, offered) == []


def test_everything_new_is_pinned(offered):
    assert missing(offered, PINNED) == [], "run `make pin`"


def test_columns_keep_their_places(offered):
    for table, columns in PINNED["tables"].items():
        assert offered["tables"][table][: len(columns)] == columns


def test_the_public_names_come_from_the_package_itself():
    assert sorted(ascend_assets.__all__) == sorted(PINNED["python"])
    assert all(getattr(ascend_assets, name).__name__ == name for name in PINNED["python"])
    assert not hasattr(ascend_assets, "no_such_name")
