"""Settings for the jobs whose names match a pattern, and the thresholds that a user may change."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from ascend_assets.captures.capture import MOST_RANKS
from ascend_assets.core.options import Options
from ascend_assets.core.resources import thresholds

Count = Annotated[int, Field(ge=1)]

_SHARE = re.compile(r"share|saved$|saturated_ratio$|\.triage\.")
# By file. None stands for all its tables. The rest are limits, or belong to no job.
_CHANGEABLE = {
    "analysis": None,
    "findings": None,
    "health": None,
    "history": ("baseline", "drift", "flag", "nights"),
    "kernel": ("vector", "balance", "pipeline", "scalar", "memory", "onboard", "timeline"),
}


class UnknownKeyError(ValueError):
    """A misspelt key below the one that is being validated."""

    def __init__(self, path: list[str], known: list[str]) -> None:
        super().__init__(".".join(path))
        self.path, self.known = path, known


def changeable_thresholds() -> dict[str, Any]:
    """With their defaults, nested as in the setting `thresholds`."""

    def numbers(table: Mapping[str, Any]) -> dict[str, Any]:
        inner = {k: numbers(v) if isinstance(v, dict) else v for k, v in table.items()}
        return {k: v for k, v in inner.items() if type(v) in (int, float, dict) and v != {}}

    return {
        topic: numbers({k: v for k, v in thresholds(topic).items() if not tables or k in tables})
        for topic, tables in _CHANGEABLE.items()
    }


def _checked_thresholds(given: dict[str, Any]) -> dict[str, Any]:
    def check(value: Any, default: Any, path: list[str]) -> None:
        name = ".".join(path)
        if isinstance(default, dict):
            if not isinstance(value, dict):
                raise ValueError(f"{name} should be a table with the keys {', '.join(default)}")
            for key, inner in value.items():
                if key not in default:
                    raise UnknownKeyError([*path, key], [*default])
                check(inner, default[key], [*path, key])
        elif value == default and type(value) is type(default):
            return  # It may be 0.
        elif isinstance(default, int) and not (type(value) is int and 1 <= value <= 10**9):
            raise ValueError(f"{name} should be a whole number of at least 1")
        elif type(value) not in (int, float) or not 0 < value < math.inf:
            raise ValueError(f"{name} should be a number above 0")
        elif _SHARE.search(name) and _looks_like_percent(value, default):
            raise ValueError(f"{name} should be a share between 0 and 1, such as 0.02 for 2%")
        elif path[-1].endswith("_runs") and value > 1000:
            raise ValueError(f"{name} should be at most 1000")

    check(given, changeable_thresholds(), [])
    return given


def _looks_like_percent(share: float, default: float) -> bool:
    """Taken as a share, it would switch the rule off unnoticed. So would 1 in place of 0.05."""
    return default <= 1 < share or (share == 1 and default < 0.5)


def _ranks(value: Any) -> Any:
    """A number of ranks from 0, a list, or a text such as "0-3, 8"."""
    if isinstance(value, str) and re.fullmatch(r"\s*[1-9]\d*\s*", value):
        raise ValueError(f"write {value} without quotes for that many ranks, or [{value}] for one")
    spans = [range(value)] if type(value) is int else []
    for part in value.split(",") if isinstance(value, str) else ():
        found = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", part)
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0))
    if not all(0 < span.stop - span.start <= MOST_RANKS for span in spans):
        raise ValueError('it should be a number of ranks such as 8, or a list such as "0-3, 8"')
    return sorted({rank for span in spans for rank in span}) if spans else value


def _timeline_ranks(value: Any) -> Any:
    """Unlike in `expected_ranks`, a bare number could be a count or a rank, so it is refused."""
    if type(value) is int:
        raise ValueError(f'write "{value}" for that rank, or a list such as "0-3, 8"')
    if not isinstance(value, str) or value == "all":
        return value
    try:
        return () if value == "none" else _ranks(f"{value}-{value}" if value.isdigit() else value)
    except ValueError:
        raise ValueError('it should be "all", "none" or a list such as "0-3, 8"') from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return value


ThresholdTables = Annotated[dict[str, Any], AfterValidator(_checked_thresholds)]
RanksToRead = Annotated[
    tuple[Annotated[int, Field(ge=0)], ...] | Literal["all"], BeforeValidator(_timeline_ranks)
]
_Pattern = Annotated[str, AfterValidator(_pattern)]


class Section(BaseModel):
    """A table of `config.toml`. An unknown key is a mistake, not something to ignore."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Chip(Section):
    cube_cores: Count
    mhz: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    family: str | None = None
    memory_gib: Annotated[float, Field(gt=0, lt=2**20)] | None = None


class JobRule(Section):
    """One `[[jobs]]` entry. What it leaves out stays as it was."""

    match: Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1)]
    top_n: Count | None = None
    chip: str | None = None
    include_kernels: _Pattern | None = None
    exclude_kernels: _Pattern | None = None
    step_marker: _Pattern | None = None
    thresholds: ThresholdTables = Field(default_factory=dict)
    expected_ranks: Annotated[tuple[Annotated[int, Field(ge=0)], ...], BeforeValidator(_ranks)] = ()
    timeline_ranks: RanksToRead | None = None
    owner: str | None = None
    notify_urls: Annotated[tuple[SecretStr, ...] | None, BeforeValidator(_as_list)] = None
    ignore: bool = False


def job_matches(job: str, patterns: Iterable[str]) -> bool:
    """A job's own name matches too, even if it holds `[` or `*`."""
    return any(job == each or fnmatchcase(job, each) for each in patterns)


@dataclass(frozen=True)
class JobSettings:
    """What holds for one job, after every entry that matches it."""

    options: Options
    owner: str | None = None
    notify_urls: tuple[SecretStr, ...] | None = None
    """None for the home's own targets."""
    ignore: bool = False
