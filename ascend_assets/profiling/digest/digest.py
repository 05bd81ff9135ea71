"""Digests: the sums derived from a capture's kernel rows. Every table is computed from them.

`merge` puts those of a run's captures side by side, with a rank for every device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.captures.capture import Capture, Run
from ascend_assets.captures.inputs.read import only_device
from ascend_assets.captures.inputs.registry import (
    FLOAT,
    INT,
    PRIMARY_TABLES,
    STEP_PARTS,
    TEXT,
    supplementary_tables,
)
from ascend_assets.captures.rows.kernel_rows import KIND_COLUMNS, KIND_SEPARATOR, NO_DEVICE, RowsOf
from ascend_assets.core.messages import Problem
from ascend_assets.core.options import Filter
from ascend_assets.core.pipe_ratios import RATIOS
from ascend_assets.profiling.digest.fused import without_waiting

DIGEST_VERSION = 6
"""Raise it when the same rows give another digest. Stored digests are then derived again."""
DIGEST_RESOURCES = (
    "thresholds/health",
    "thresholds/analysis",
    "thresholds/model",
)
"""The resource files that deriving a digest reads."""

RATIO_SUMS = tuple(
    f"{ratio}_{part}" for ratio in RATIOS for part in ("sum", "calls", "time_sum", "time")
)
"""Plain mean = `_sum / _calls`. Time-weighted = `_time_sum / _time`. Neither has bad counters."""
SUMS = ("calls", "total_us", *RATIO_SUMS)


_TOTALS = {
    "kind": TEXT,
    **dict.fromkeys((*SUMS, "min_us", "max_us"), FLOAT),
    "file": TEXT,
    "row": INT,
}

# `total` is a position among the device's `totals`, or -1. `offset_ns` is from the step's start.
SAMPLED_COLUMNS = {
    "total": np.int32,
    "offset_ns": np.int64,
    "duration_us": np.float32,
    "stream": np.int16,
    "layer": np.int16,
    "sequence": np.int8,
}

PARTS = {
    # Compute kernels by kind. `kind` is KIND_COLUMNS joined; `file` and `row` locate the first.
    "totals": _TOTALS,
    # The same from op_statistic, only where it counts more kernels than the kernel table has.
    "statistic": _TOTALS,
    # `totals` by step. `total` is a position in `totals`.
    "step_totals": {"total": INT, "step": INT, "calls": INT, "total_us": FLOAT},
    # Steps measured from kernel intervals, whatever names were filtered. The times are null when
    # start times are unusable. `kernels` counts compute rows; gaps are stretches of free time.
    "timeline": {
        "step": INT,
        "kernels": INT,
        "start_ns": INT,
        **STEP_PARTS,
        "long_gaps": INT,
        "long_gap_us": FLOAT,
        "longest_gap_us": FLOAT,
        "longest_gap_start_ns": INT,
        # A `Phase`, and what `Structure` says of the step. `cut` is 1 if it is known to be partial.
        **dict.fromkeys(("phase", "tokens", "passes", "drafts", "cut"), INT),
    },
    # One row: how the steps were found, and the layers. `recomputed_*` count halves of layers in
    # one backward pass.
    "model": {
        "steps_from": TEXT,
        "certainty": TEXT,
        **dict.fromkeys(("layers", "moe_layers", "recomputed_attention", "recomputed_mlp"), INT),
        "graph_share": FLOAT,
    },
    # The step's parts by `Phase`. `gap_us` is the free time outside the layers.
    "phase_times": {
        "step": INT,
        "phase": INT,
        **dict.fromkeys(("computing_us", "exposed_communication_us", "free_us", "gap_us"), FLOAT),
    },
    # Compute kernels by `Phase` and `Component`. `fused_us` is in those that also communicate.
    "component_times": {
        **dict.fromkeys(("step", "phase", "component"), INT),
        **dict.fromkeys(("kernel_us", "fused_us"), FLOAT),
    },
    # The same by layer, for the first step, the last, and the sum of the others (`INNER_STEPS`).
    "layer_times": {
        **dict.fromkeys(("step", "phase", "layer", "steps"), INT),
        **dict.fromkeys(("kernel_us", "fused_us", "moe_us", "wall_us"), FLOAT),
    },
    # The time of each kind that lies in the head and the loss.
    "head_totals": {"kind": TEXT, "total_us": FLOAT},
    # Kernels that could be fused or hoisted. `fusable_us` leaves out those that would stay.
    "sequences": {
        "step": INT,
        "name": TEXT,
        **dict.fromkeys(("matches", "calls"), INT),
        **dict.fromkeys(("total_us", "fusable_us"), FLOAT),
        "file": TEXT,
        "row": INT,
    },
    # Calls that took many times the median of the `calls` of their kind.
    "slow_calls": {
        "kind": TEXT,
        **dict.fromkeys(("step", "calls"), INT),
        **dict.fromkeys(("duration_us", "usual_us"), FLOAT),
        "file": TEXT,
        "row": INT,
    },
    # The communication rows of the kernel table, one per call.
    "collectives": {
        "step": INT,
        "name": TEXT,
        "op_type": TEXT,
        "start_ns": INT,
        "duration_us": FLOAT,
        "file": TEXT,
        "row": INT,
    },
    # The compute kernels of a few steps, as a list for each step. It stays with its capture.
    "step_sample": {
        **dict.fromkeys(("step", "start_ns", "end_ns"), INT),
        **{name: pa.list_(pa.from_numpy_dtype(kind)) for name, kind in SAMPLED_COLUMNS.items()},
    },
    **{table.name: table.columns for table in PRIMARY_TABLES},
}
INNER_STEPS = -2
_WITH_KINDS = ("totals", "statistic", "head_totals", "slow_calls")
SCHEMAS = {name: pa.schema({"device": INT, **columns}) for name, columns in PARTS.items()}
MERGED_SCHEMAS = {name: schema for name, schema in SCHEMAS.items() if name != "step_sample"}


@dataclass(frozen=True)
class CaptureDigest:
    """One capture's mergeable aggregates. It does not depend on the rest of the run."""

    parts: dict[str, pa.Table] = field(default_factory=dict)
    """Tables that follow `SCHEMAS`. A part with no rows is left out."""
    source: str | None = None
    """`kernel_details`, `op_summary`, `database` or `op_statistic`; None without kernels."""
    source_file: str | None = None
    rows: int = 0
    skipped_rows: int = 0
    last_step_cut: bool = False
    """The table is known to end early, so its last step cannot be whole."""
    cube_mhz: float | None = None
    """Cube cores times their clock, recovered from the counters."""
    problems: tuple[Problem, ...] = ()
    statistics_communication_us: float = 0.0
    """As in `KernelRows`."""


@dataclass(frozen=True)
class Digest:
    """The digests of a run's captures, side by side.

    Each frame from `totals` on has the columns of its entry in `PARTS`, with `rank` in place of
    `device`, and a label of `kinds` as its `kind`. In `step_totals`, the time that fused kernels
    wait for their peers is moved from `total_us` to `waiting_us`.
    """

    run: Run
    filter: Filter
    captures: tuple[tuple[Capture, CaptureDigest], ...]
    ranks: pd.DataFrame
    """Indexed by rank: one row per capture and device, copies and filtered ranks aside.

    Columns: capture, position (in `captures`), recorded_rank, host, device, pipeline_stage.
    Where no rank is recorded, the index is a stand-in, numbered by host and device.
    """
    kinds: pd.DataFrame
    """`KIND_COLUMNS`, sorted; unknown is NaN, `hf32` is a bool and `blocks` a nullable integer."""
    totals: pd.DataFrame
    step_totals: pd.DataFrame
    timeline: pd.DataFrame
    step_trace: pd.DataFrame
    collectives: pd.DataFrame
    transfers: pd.DataFrame
    statistic: pd.DataFrame
    model: pd.DataFrame
    phase_times: pd.DataFrame
    component_times: pd.DataFrame
    layer_times: pd.DataFrame
    head_totals: pd.DataFrame
    sequences: pd.DataFrame
    slow_calls: pd.DataFrame
    inputs: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Every supplementary table of the registry of input files, by name. It may have no rows."""
    stored_rows: RowsOf | None = field(default=None, compare=False, repr=False)
    """Reads a capture's kernel rows from the home, if there is one. Only plug-ins need them."""

    @cached_property
    def cut_ranks(self) -> list[int]:
        """The ranks whose kernel table lacks kernels that their op_statistic counts."""
        positions = self.ranks["position"]
        cut = positions[positions.index.isin(self.statistic["rank"])]
        return positions.index[positions.isin(cut)].tolist()

    @cached_property
    def inferred_ranks(self) -> list[int]:
        """The ranks whose steps we numbered. Other files and ranks may number them otherwise."""
        found_from = zip(self.model["rank"], self.model["steps_from"], strict=True)
        return [rank for rank, source in found_from if source in ("marker", "repetition")]

    @cached_property
    def complete(self) -> "Digest":
        """The run with op_statistic in place of each cut table: every kernel, but fewer details."""
        if not self.cut_ranks:
            return self
        totals, step_totals, timeline = (
            rows[~rows["rank"].isin(self.cut_ranks)]
            for rows in (self.totals, self.step_totals, self.timeline)
        )
        totals = pd.concat([totals, self.statistic], ignore_index=True)
        return replace(self, totals=totals, step_totals=step_totals, timeline=timeline)

    @cached_property
    def shared_results(self) -> dict[object, tuple[tuple[object, ...], Any]]:
        """The last arguments and result of each `once_per_run` function."""
        return {}

    def of_rank(self, rank: Any) -> tuple[Capture, CaptureDigest]:
        return self.captures[self._positions[rank]]

    @cached_property
    def _positions(self) -> dict[Any, int]:
        """Some callers ask for each of a thousand ranks, and a lookup in pandas is slow."""
        return self.ranks["position"].to_dict()


Pairs = Sequence[tuple[Capture, CaptureDigest]]


def merge(run: Run, digests: Sequence[CaptureDigest], row_filter: Filter) -> Digest:
    """`digests` are those of `run.captures`, in the same order."""
    pairs = tuple(zip(run.captures, digests, strict=True))
    ranks = assign_ranks(pairs)
    if row_filter.ranks:
        ranks = ranks[ranks.index.isin(row_filter.ranks)]

    placed = _placed(pairs, ranks)
    tables = {name: _stacked(name, schema, placed) for name, schema in MERGED_SCHEMAS.items()}
    keys = [chunk for name in _WITH_KINDS for chunk in tables[name]["kind"].chunks]
    kinds, labels = _kinds(pa.chunked_array(keys, TEXT))
    ends = np.cumsum([len(tables[name]) for name in _WITH_KINDS])
    kind_of = dict(zip(_WITH_KINDS, np.split(labels, ends), strict=False))
    kind_of["step_totals"] = kind_of["totals"][tables["step_totals"]["total"].to_numpy()]
    for name, kind in kind_of.items():
        old = "total" if name == "step_totals" else "kind"
        tables[name] = tables[name].drop_columns(old).append_column("kind", [kind])
    for name in ("collectives", "transfers"):
        tables[name] = _without_scopes(tables[name])
    frames = {name: _frame(table) for name, table in tables.items()}
    frames["step_totals"] = without_waiting(frames["step_totals"], frames["totals"], kinds)
    inputs = {t.name: _frame(_stacked(t.name, t.schema, placed)) for t in supplementary_tables()}
    return Digest(run, row_filter, pairs, ranks, kinds, inputs=inputs, stored_rows=None, **frames)


def assign_ranks(pairs: Pairs) -> pd.DataFrame:
    """As `Digest.ranks`."""
    rows = []
    for position, (capture, digest) in enumerate(pairs):
        if capture.copy_of is not None:
            continue
        devices = _devices(capture, digest)
        for device in devices:
            rows.append(
                {
                    "capture": capture.name,
                    "position": position,
                    # One process on several devices has one rank, which names none of them.
                    "recorded_rank": capture.info.rank if len(devices) == 1 else None,
                    "host": capture.info.host,
                    "device": None if device == NO_DEVICE else device,
                    "pipeline_stage": capture.info.pipeline_stage,
                }
            )
    integers = dict.fromkeys(("recorded_rank", "device", "pipeline_stage"), "Int64")
    dtypes = {"capture": "str", "position": "int64", "host": "str", **integers}
    ranks = pd.DataFrame(rows, columns=list(dtypes), dtype=object).astype(dtypes)

    ranks = ranks.sort_values(["host", "device", "capture"], ignore_index=True)
    numbers = ranks["recorded_rank"].mask(ranks["recorded_rank"].duplicated())
    taken = set(numbers.dropna())
    stand_ins = (number for number in count() if number not in taken)
    index = [next(stand_ins) if pd.isna(number) else number for number in numbers]
    return ranks.set_axis(pd.Index(index, dtype="int64", name="rank")).sort_index()


def _devices(capture: Capture, digest: CaptureDigest) -> list[int]:
    for name in ("timeline", "totals", "step_trace"):
        if name in digest.parts:
            # A cut table may have lost a device altogether.
            parts = [digest.parts[each] for each in (name, "statistic") if each in digest.parts]
            return sorted({d for part in parts for d in part["device"].unique().to_pylist()})
    return [only_device(capture)]


class _Placed(NamedTuple):
    parts: dict[str, pa.Table]
    rank_of: dict[int, int]
    """By device."""
    one_device: bool


def _placed(pairs: Pairs, ranks: pd.DataFrame) -> list[_Placed]:
    """The captures that have a rank, in the order of their first."""
    devices_of: dict[int, dict[int, int]] = {}
    for rank, position, device in zip(
        ranks.index, ranks["position"], ranks["device"].fillna(NO_DEVICE), strict=True
    ):
        devices_of.setdefault(position, {})[device] = rank
    return [
        _Placed(pairs[position][1].parts, rank_of, len(_devices(*pairs[position])) == 1)
        for position, rank_of in devices_of.items()
    ]


def _stacked(name: str, schema: pa.Schema, placed: Sequence[_Placed]) -> pa.Table:
    """One part of every capture, with ranks for devices; -1 marks a device that has no rank."""
    tables, row_ranks, earlier_totals = [schema.empty_table()], [np.zeros(0, np.int64)], 0
    for parts, rank_of, one_device in placed:
        if (table := parts.get(name)) is not None:
            if one_device:
                # The vendor's own tables may number the only device differently, or not at all.
                row_ranks.append(np.full(len(table), min(rank_of.values())))
            else:
                distinct, which = np.unique(table["device"].to_numpy(), return_inverse=True)
                row_ranks.append(np.array([rank_of.get(d, -1) for d in distinct.tolist()])[which])
            if name == "step_totals":
                table = table.set_column(1, "total", [table["total"].to_numpy() + earlier_totals])
            tables.append(table)
        earlier_totals += len(parts.get("totals", ()))
    return pa.concat_tables(tables).set_column(0, "rank", [np.concatenate(row_ranks)])


def _kinds(keys: pa.ChunkedArray) -> tuple[pd.DataFrame, np.ndarray]:
    distinct = keys.unique().sort()
    texts = pc.split_pattern(distinct, KIND_SEPARATOR)
    columns = {name: pc.list_element(texts, at) for at, name in enumerate(KIND_COLUMNS)}
    kinds = pa.table(columns).to_pandas().rename_axis("kind")
    kinds = kinds.mask(kinds == "")
    blocks = pd.to_numeric(kinds["blocks"], errors="coerce").astype("float64")
    kinds = kinds.assign(
        hf32=kinds["hf32"].str.upper().isin(("YES", "TRUE")),
        # Level0 writes 0 for a block count that it did not collect.
        blocks=blocks.where(blocks.between(1, 2**32)).round().astype("Int64"),
    )
    return kinds, pc.index_in(keys, distinct).to_numpy().astype(np.int64)


def _without_scopes(calls: pa.Table) -> pa.Table:
    """MindSpore puts `<framework op>/` before a collective's name, but only in the kernel table."""
    if not pc.any(pc.match_substring(calls["name"], "/")).as_py():
        return calls
    names = pc.replace_substring_regex(calls["name"], "^.*/", "")
    return calls.set_column(calls.schema.get_field_index("name"), "name", names)


def _frame(table: pa.Table) -> pd.DataFrame:
    if pc.any(unranked := pc.less(table["rank"], 0)).as_py():
        table = table.filter(pc.invert(unranked))
    exact = [name for name in table.column_names if name.endswith("_ns") or name == "long_gaps"]
    frame: pd.DataFrame = table.drop_columns(exact).to_pandas(use_threads=False)
    for name in exact:  # Through a float, nanoseconds since 1970 would lose their last digits.
        frame[name] = table[name].to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return frame
