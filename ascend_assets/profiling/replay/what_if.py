"""The step of one run after changes that the user chooses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import Language, text
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.host.timelines import HostEvents
from ascend_assets.profiling.replay import fixes
from ascend_assets.profiling.replay.replay import Change, Refusal, Replay, Scenario, replay_of
from ascend_assets.profiling.steps.steps import whole_steps

_LARGEST_FACTOR = 1000
_TYPES_NAMED = 5


@dataclass(frozen=True)
class Factors:
    """What times are multiplied by."""

    ops: Mapping[str, float] = field(default_factory=dict)
    ranks: Mapping[int, float | Literal["peers"]] = field(default_factory=dict)
    transfers: float = 1.0
    host: float = 1.0

    def __post_init__(self) -> None:
        for name in ("ops", "ranks"):
            if not isinstance(given := getattr(self, name), Mapping):
                raise UsageError("what_if.bad_pair", option=name, form="dict", value=repr(given))
        ranks = [(f"rank {rank}", each) for rank, each in self.ranks.items() if each != "peers"]
        others = [("transfers", self.transfers), ("host", self.host)]
        for name, factor in (*self.ops.items(), *ranks, *others):
            if not (isinstance(factor, Real) and 0 <= float(factor) <= _LARGEST_FACTOR):
                raise UsageError("what_if.bad_factor", name=name, value=str(factor))


@dataclass(frozen=True)
class Prediction:
    """Each time is the mean step of the slowest rank, in microseconds."""

    measured_us: float
    replayed_us: float
    """Without any change. It shows how well the replay fits the run."""
    predicted_us: float
    saving_us: float
    """`replayed_us` minus `predicted_us`. It is negative if the step becomes longer."""
    is_bound: bool
    """Ranks are or may be missing, so the saving is an upper bound."""
    notes: tuple[str, ...]
    """What to know about this prediction."""


def predict(
    name: str,
    digest: Digest,
    steps: pd.DataFrame,
    host: HostEvents,
    factors: Factors,
    lang: Language = "en",
) -> Prediction:
    replay = replay_of(digest, steps, host)
    if isinstance(replay, Refusal):
        reason = text(f"replay.refused.{replay.reason}", lang, error=replay.error)
        raise InputError("what_if.refused", run=name, reason=reason)
    (saving_us,) = replay.savings([Scenario(replay, _changes(replay, steps, factors)).lengths()])
    has_launches = [part.has_launch_edges for part in replay.parts]
    notes = {
        "replay.bound": replay.is_bound,
        "replay.no_launches": not any(has_launches),
        "what_if.hidden_host": factors.host > 1 and not all(has_launches),
        "what_if.no_transfers": factors.transfers != 1 and not any(replay.transfers.op_type),
    }
    times = replay.measured_us, replay.replayed_us, replay.replayed_us - saving_us, saving_us
    measured_us, replayed_us, predicted_us, saving_us = (round(each, 3) + 0.0 for each in times)
    said = tuple(text(key, lang) for key, applies in notes.items() if applies)
    return Prediction(measured_us, replayed_us, predicted_us, saving_us, replay.is_bound, said)


def _changes(replay: Replay, steps: pd.DataFrame, factors: Factors) -> Iterator[Change]:
    for op_type, factor in factors.ops.items():
        yield Change(_rows_of_type(replay, op_type), factor)
    for rank, of_rank in factors.ranks.items():
        if rank not in replay.ranks:
            raise UsageError(
                "what_if.no_rank", rank=rank, ranks=numbers_text(set(replay.ranks.tolist()))
            )
        factor = _to_match_peers(steps, rank) if isinstance(of_rank, str) else of_rank
        yield from fixes.faster_compute(rank, factor)(replay)
    yield from fixes.faster_transfers(factors.transfers)(replay)
    yield from fixes.faster_host(factors.host)(replay)


def _rows_of_type(replay: Replay, op_type: str) -> np.ndarray:
    """Compute kernels or collectives."""
    kernels = np.flatnonzero((replay.op_types == op_type)[replay.rows.kind])
    if len(rows := np.append(kernels, replay.transfers.row[replay.transfers.op_type == op_type])):
        return rows
    types = replay.op_types[replay.rows.kind]
    types[replay.transfers.row] = replay.transfers.op_type
    times = pd.Series(replay.rows.duration).groupby(types).sum()
    known = times.sort_values(ascending=False).index.tolist()
    names = dict.fromkeys([*get_close_matches(op_type, known), *known[:_TYPES_NAMED]])
    raise UsageError("what_if.no_op", name=op_type, names=", ".join(names))


def _to_match_peers(steps: pd.DataFrame, rank: int) -> float:
    """The factor that gives a rank the median compute time of the others in its stage."""
    ranks = whole_steps(steps).groupby("rank")[["stage", "computing_us"]].mean()
    computing = ranks["computing_us"]
    peers = computing[ranks["stage"] == ranks["stage"][rank]].drop(rank).dropna()
    if peers.empty or not computing[rank] > 0:
        raise UsageError("what_if.no_peers", rank=rank)
    return float(peers.median() / computing[rank])
