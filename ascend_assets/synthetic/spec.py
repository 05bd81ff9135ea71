"""What to generate: the job, how it was profiled, and what is wrong with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

Layout = Literal["torch", "mindspore", "msprof", "sqlite", "mindspore_sqlite"]


@dataclass(frozen=True)
class Slowdown:
    """Calls take `factor` times as long. A condition left at None matches everything."""

    factor: float
    op_type: str | None = None
    input_shapes: str | None = None
    """A `*` in it matches any text."""
    rank: int | None = None


@dataclass(frozen=True)
class ExtraOp:
    """A vector kernel added to every step, after the forward pass."""

    op_type: str
    duration_us: float = 100.0
    calls: int = 1
    input_shapes: str = "4096,2048"
    name: str | None = None


@dataclass(frozen=True)
class SlowLink:
    """Transfers between two ranks take `factor` times as long, in both directions."""

    factor: float
    rank: int
    peer: int | None = None
    """None: every link of `rank`."""


@dataclass(frozen=True)
class Memory:
    """The job's device memory, as `profile_memory=True` records it."""

    resident_bytes: int = 20 * 2**30
    """Allocated before the capture, as the weights are."""
    unused_bytes: int = 0
    """Reserved, and never used."""
    length_spread: float = 0.2
    """A step's input is up to this share shorter than the longest."""
    leak_bytes: int = 0
    """Allocated in each step, and never released."""
    leak_ranks: tuple[int, ...] | None = None
    """None: every rank."""


@dataclass(frozen=True)
class HostTrace:
    """Record the host too, in `trace_view.json` or in the database, and plant faults there."""

    data_loader_us: float = 0.0
    """How long the NPU waits for the data loader before each step."""
    gc_us: float = 0.0
    """How long it waits for a garbage collection in each forward pass."""
    sync_us: float = 0.0
    """How long it has no work after an `.item()` before each weight update."""
    slow_module: str | None = None
    """Such as `Linear_2`. Its kernels take twice as long, forward and backward."""
    ranks: tuple[int, ...] | None = None
    """The ranks with those faults. None: every rank."""


@dataclass(frozen=True)
class RunSpec:
    """A profiled training job. The same spec always gives the same bytes."""

    ranks: int = 2
    steps: int = 3
    """Recorded steps in each cycle."""
    layers: int = 2
    """On each rank. A step has 24 kernels a layer and about 10 more."""
    tokens: int = 4096
    token_counts: int = 1
    """Steps go through this many sequence lengths; each brings about 25 shapes of its own."""
    varying_tokens: bool = False
    """Each rank takes one of those lengths at random in each step. They are 128 tokens apart."""
    seed: int = 0

    # The cluster.
    ranks_per_host: int = 8
    hosts: tuple[str, ...] = ()
    """Default: synthetic-000, synthetic-001 and so on."""
    container_names: bool = False
    """Record a container's id as each host's name. It differs from run to run."""
    clock_skews: tuple[int, ...] = ()
    """By how many seconds each host's clock is ahead. Default: 0."""
    first_device: int = 0
    stages: int = 1
    """Pipeline stages; consecutive ranks share one."""
    cube_cores: int = 24
    clock_mhz: int = 1800
    link_gb_per_s: float = 200.0
    cann_version: str = "8.2.RC1"
    framework_version: str = "2.6.0"
    environment: Mapping[str, str] = field(default_factory=dict)

    # The profiler.
    layout: Layout = "torch"
    level: Literal[0, 1] = 1
    started: datetime = datetime(2025, 11, 3, 2, tzinfo=UTC)
    scheduled: bool = True
    """Whether torch_npu records its schedule. A server profiles without one."""
    skip_first: int = 9
    wait: int = 0
    warmup: int = 1
    cycles: int = 1
    host_folders: bool = False
    metadata: bool = True
    """Whether world size, parallelism and environment are recorded (for msprof: the rank)."""
    analyzed: bool = False
    """`msprof --analyze` was run too, which writes `analyze/communication.json`."""
    memory: Memory | None = None
    link_matrix: bool = False
    slice_rows: int = 0
    """Above 0, msprof splits `op_summary` into slices of this many rows."""
    replayed_graph: bool = False
    """Every step replays a graph that was captured before the first. A database then has one task
    id and one launch for all executions of a kernel."""
    host_trace: HostTrace | None = None
    fresh: bool = False
    """Leave the files' times at now. By default they are the capture's, so it has settled."""

    # Noise, as standard deviations relative to a kernel's time.
    kernel_noise: float = 0.01
    rank_noise: float = 0.002
    night_noise: float = 0.0
    """Drawn from the seed: half of its variance is the whole run's, half each shape's own."""

    # Planted performance faults.
    slowdowns: tuple[Slowdown, ...] = ()
    slow_links: tuple[SlowLink, ...] = ()
    extra_ops: tuple[ExtraOp, ...] = ()
    dropped_types: tuple[str, ...] = ()
    stage_imbalance: float = 0.0
    """The last stage's output head adds about this share of a stage's compute."""
    idle_us: float = 0.0
    """Host delay in each step, spent before the tiny kernels."""
    idle_ranks: tuple[int, ...] | None = None
    """None: every rank."""

    # Planted data faults.
    last_step_share: float = 1.0
    """Collection stops after this share of the kernels of the last cycle's last step."""
    missing_ranks: tuple[int, ...] = ()
    raw_ranks: tuple[int, ...] = ()
    """Collected, but never exported."""
    cut_ranks: tuple[int, ...] = ()
    """The kernel table ends inside a row, halfway through its last step."""

    def __post_init__(self) -> None:
        counts = (self.ranks, self.steps, self.layers, self.stages, self.cycles, self.token_counts)
        named = {*self.missing_ranks, *self.raw_ranks, *self.cut_ranks, *(self.idle_ranks or ())}
        named |= {slowdown.rank for slowdown in self.slowdowns if slowdown.rank is not None}
        if min(counts) < 1:
            raise ValueError("ranks, steps, layers, stages, cycles and token_counts start at 1")
        if self.ranks % self.stages:
            raise ValueError(f"{self.ranks} ranks do not divide into {self.stages} stages")
        if unknown := named - set(range(self.ranks)):
            raise ValueError(f"the run has no rank {min(unknown)}")
        if self.hosts and len(self.hosts) * self.ranks_per_host < self.ranks:
            raise ValueError(f"{self.ranks} ranks need more than {len(self.hosts)} hosts")
        if self.cut_ranks and (self.is_database or self.slice_rows):
            raise ValueError("only a kernel table in one text file can be cut")
        if self.host_trace and (self.layout not in ("torch", "sqlite") or self.replayed_graph):
            raise ValueError("only torch_npu records the host, and only if it launches each kernel")
        if not 0 < self.last_step_share <= 1:
            raise ValueError("last_step_share is above 0 and at most 1")

    @property
    def is_mindspore(self) -> bool:
        return self.layout in ("mindspore", "mindspore_sqlite")

    @property
    def is_database(self) -> bool:
        return self.layout in ("sqlite", "mindspore_sqlite")

    @property
    def ranks_per_stage(self) -> int:
        return self.ranks // self.stages

    @property
    def schedule(self) -> dict[str, int]:
        return {
            "wait": self.wait,
            "active": self.steps,
            "warmup": self.warmup,
            "repeat": self.cycles,
            "skip_first": self.skip_first,
        }

    def step_ids(self, cycle: int) -> range:
        unrecorded = self.wait + self.warmup
        first = self.skip_first + cycle * (unrecorded + self.steps) + unrecorded
        return range(first, first + self.steps)

    def token_variant(self, rank: int, step_id: int) -> int:
        """Which of the `token_counts` lengths a step has. A pipeline's stages have the same."""
        if not self.varying_tokens:
            return step_id % self.token_counts
        drawn = sha256(f"{self.seed} {rank % self.ranks_per_stage} {step_id}".encode()).digest()
        return int.from_bytes(drawn[:4]) % self.token_counts

    def tokens_of(self, variant: int) -> int:
        return self.tokens + variant * (128 if self.varying_tokens else 1)

    def host(self, rank: int) -> str:
        index = rank // self.ranks_per_host
        return self.hosts[index] if self.hosts else f"synthetic-{index:03}"

    def recorded_host(self, rank: int) -> str:
        """The host name that the rank's process sees."""
        if not self.container_names:
            return self.host(rank)
        return sha256(f"{self.host(rank)} {self.started}".encode()).hexdigest()[:12]

    def host_id(self, rank: int) -> str:
        return str(int.from_bytes(sha256(self.host(rank).encode()).digest()[:8]))

    def clock_skew(self, rank: int) -> int:
        return self.clock_skews[rank // self.ranks_per_host] if self.clock_skews else 0

    def device(self, rank: int) -> int:
        return self.first_device + rank % self.ranks_per_host

    def stage(self, rank: int) -> int:
        return rank // self.ranks_per_stage

    def group(self, role: str, rank: int) -> range:
        """The ranks in `rank`'s data-parallel (`dp`) or pipeline (`pp`) group."""
        width = self.ranks_per_stage
        if role == "pp":
            return range(rank % width, self.ranks, width)
        return range(self.stage(rank) * width, (self.stage(rank) + 1) * width)

    def peers(self, role: str, rank: int) -> list[int]:
        """Whom `rank` sends to: its group's ranks on its host, and its place on the next host."""
        members = self.group(role, rank)
        inside = [each for each in members if each != rank and self.host(each) == self.host(rank)]
        following = members[(members.index(rank) + len(inside) + 1) % len(members)]
        return inside + [following] * (self.host(following) != self.host(rank))

    def link_factor(self, src: int, dst: int) -> float:
        ends = {src, dst}
        slow = (e.factor for e in self.slow_links if e.rank in ends and e.peer in (None, *ends))
        return max(slow, default=1.0)

    def transfer_factor(self, role: str, rank: int) -> float:
        """A collective of `rank`'s group takes as long as the group's slowest link."""
        if not self.slow_links:
            return 1.0
        links = ((src, dst) for src in self.group(role, rank) for dst in self.peers(role, src))
        return max((self.link_factor(*link) for link in links), default=1.0)
