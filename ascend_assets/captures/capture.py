"""Captures and runs, as discovery finds them: where the files are and what metadata says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, get_args

from ascend_assets.core.messages import Problem
from ascend_assets.core.resources import resource
from ascend_assets.core.safe_names import short_hash

Producer = Literal["torch_npu", "mindspore", "msprof", "unknown"]
State = Literal["collecting", "raw", "exporting", "ready", "export_failed", "abandoned"]
STATES: tuple[str, ...] = get_args(State)
MOST_RANKS = 1_000_000


def performance_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables known to affect performance. Any other may hold a secret."""
    allowed = resource("environment")["performance_variables"]
    return {name: value for name, value in environment.items() if name in allowed}


def with_supplementary_hash(fingerprint: str, supplementary: Mapping[str, object]) -> str:
    """A fingerprint that also changes with supplementary files. Without any, it stays as it is."""
    return f"{fingerprint}+{short_hash(ascii(supplementary))}" if supplementary else fingerprint


def primary_fingerprint(fingerprint: str) -> str:
    return fingerprint.partition("+")[0]


@dataclass(frozen=True)
class CaptureFiles:
    """The files to read, chosen so that each kernel is in them once."""

    kernels: tuple[Path, ...] = ()
    """`kernel_details`, or the slices and iterations of the newest `op_summary`, in order."""
    statistics: tuple[Path, ...] = ()
    """The newest `op_statistic`: a cross-check, or the source when it is all there is."""
    database: Path | None = None
    """The profiler's main SQLite export; the source when there is no usable kernel table."""
    spare_kernels: tuple[Path, ...] = ()
    """The same kernels in another export, read only if `kernels` is damaged."""
    others: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    """The files of every other kind in the registry of input files, by kind."""

    @classmethod
    def from_kinds(cls, files: Mapping[str, Any]) -> Self:
        """The reverse of `by_kind`. Each value is a path, several paths or None."""
        paths = {
            kind: tuple(map(Path, [value] if isinstance(value, str | Path) else value))
            for kind, value in files.items()
            if value
        }
        return cls(
            kernels=paths.pop("kernels", ()),
            statistics=paths.pop("statistics", ()),
            database=next(iter(paths.pop("database", ())), None),
            spare_kernels=paths.pop("spare_kernels", ()),
            others=paths,
        )

    def by_kind(self) -> dict[str, tuple[Path, ...]]:
        return {
            "kernels": self.kernels,
            "statistics": self.statistics,
            "database": (self.database,) if self.database else (),
            "spare_kernels": self.spare_kernels,
            **self.others,
        }

    def of_kind(self, kind: str) -> tuple[Path, ...]:
        return self.by_kind().get(kind, ())


@dataclass(frozen=True)
class CaptureInfo:
    """What the capture says of itself. Whatever it does not say is None or empty."""

    rank: int | None = None
    host: str | None = None
    devices: tuple[int, ...] = ()
    world_size: int | None = None
    parallelism: str | None = None
    """Such as `tp=1 pp=2 dp=2 cp=1 ep=1`."""
    pipeline_stage: int | None = None
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The global ranks of each communication group that this rank is in, by its role (`dp`)."""
    group_roles: dict[str, str] = field(default_factory=dict)
    """The role of each of those groups, by the id that its collectives carry."""
    started_ns: int | None = None
    ended_ns: int | None = None
    first_step: int | None = None
    last_step: int | None = None
    schedule: dict[str, int] | None = None
    """The keywords of a `Schedule`, when the profiler was given one."""
    framework_version: str | None = None
    cann_version: str | None = None
    chip: str | None = None
    """The family, such as `910B`: no file names the model."""
    cube_cores: int | None = None
    vector_cores: int | None = None
    clock_mhz: float | None = None
    level: str | None = None
    """`Level0`, `Level1`, `Level2` or `Level_none`."""
    metrics: str | None = None
    """The AI Core metric mode in msprof's spelling, such as `PipeUtilization`."""
    environment: dict[str, str] = field(default_factory=dict)
    """Only `performance_variables`, whatever it is given."""
    host_id: str | None = None
    """The profiler's `hostUid`. Unlike a container's host name, it is the same every night."""
    collective_ends: dict[str, int] = field(default_factory=dict)
    """When some of its first and last collectives ended, in epoch microseconds, by name."""
    shapes_key: str | None = None
    """A hash of its first kernels' input shapes."""

    def __post_init__(self) -> None:
        # Filtering here also covers captures that an earlier version stored.
        object.__setattr__(self, "environment", performance_variables(self.environment))


@dataclass(frozen=True)
class Capture:
    """One process's profile of one schedule cycle."""

    name: str
    """Its path relative to the input or root, with forward slashes."""
    path: Path
    """Its folder, or its one file. Inside an archive: the archive's path, then the member's."""
    producer: Producer
    state: State
    files: CaptureFiles
    info: CaptureInfo
    fingerprint: str
    """Changes whenever a primary input file, or a marker that decides the state, does."""
    modified: float
    """When the newest of those files changed, in epoch seconds."""
    archive: Path | None = None
    copy_of: str | None = None
    """The capture of the same run that this one repeats. A copy is named, and never counted."""
    problems: tuple[Problem, ...] = ()
    content_key: str = ""
    """A hash of its table's size and ends, which a copy shares. Empty without a table."""
    skipped: bool = False
    """It only stands for a folder or archive that could not be searched, and joins no run."""
    supplementary: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each kind of supplementary input file that it has."""

    @property
    def outer_path(self) -> Path:
        """What lies on disk: its archive, or else its own folder or file."""
        return self.archive or self.path

    def primary_files(self) -> dict[str, tuple[Path, ...]]:
        by_kind = self.files.by_kind().items()
        return {kind: paths for kind, paths in by_kind if kind not in self.supplementary}


@dataclass(frozen=True)
class Run:
    """The captures that a job's ranks collected together."""

    job: str
    name: str
    """An ASCII slug, safe as a folder name and as a partition key."""
    captures: tuple[Capture, ...]
    problems: tuple[Problem, ...] = ()
    singled_out: bool = False
    """The user named this one capture, so its job's other ranks are not missed."""
