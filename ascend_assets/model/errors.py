"""Failures that a user can act on. The CLI prints them as one sentence, with no traceback."""

from functools import partial
from typing import Any

from ascend_assets.model.message import Message, Value


class AscendAssetsError(Exception):
    """Base of our errors. `message` words it in either language; `str()` is the English."""

    def __init__(self, key: str, /, **values: Value) -> None:
        self.message = Message(key, values)
        super().__init__(self.message.render())

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default pickling loses keyword arguments.
        return partial(type(self), self.message.key, **self.message.values), ()


class InputError(AscendAssetsError):
    """A path or file cannot be used. The message names it, and the cause."""


class UsageError(AscendAssetsError, ValueError):
    """An argument or setting is wrong."""


class WriteError(AscendAssetsError):
    """A result could not be written. What was there before is intact."""


class SchemaError(AscendAssetsError):
    """A table failed its pandera schema, so it was not written."""
