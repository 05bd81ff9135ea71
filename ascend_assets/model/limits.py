"""Limits far above real use. Past one, that file is refused quickly and in bounded memory."""

from ascend_assets.data import thresholds
from ascend_assets.model.errors import InputError


def limit(name: str) -> int:
    """A value of `resources/thresholds/limits.toml`."""
    return int(thresholds("limits")[name])


def check_limit(name: str, value: int, file: str) -> None:
    if value > limit(name):
        raise InputError(f"limit.{name}", file=file, limit=limit(name))
