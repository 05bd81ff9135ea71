"""What the reader of a diff must know besides its figures: how the two runs are unlike."""

from collections.abc import Iterator

import pandas as pd

from ascend_assets.analysis.history.setups import COMPARABLE_IN
from ascend_assets.data import thresholds
from ascend_assets.model.comparison import SettingChange, Side
from ascend_assets.model.message import Message

_STRAGGLERS_NAMED = 3


def lacks_ranks(base: Side, new: Side) -> bool:
    sizes = [side.overview["world_size"] for side in (base, new)]
    resized = not any(map(pd.isna, sizes)) and sizes[0] != sizes[1]
    return bool(not resized and new.overview["ranks_read"] < base.overview["ranks_read"])


def warnings(
    base: Side, new: Side, changes: tuple[SettingChange, ...], kernels: pd.DataFrame, *, timed: bool
) -> Iterator[Message]:
    for change in changes:
        # A setting that one run did not record may well be the same. A filter is always known.
        if change.kind == "filter" or (change.kind in COMPARABLE_IN and change.base and change.new):
            values = {"base": change.base or "–", "new": change.new or "–"}
            yield Message(f"diff.unlike.{change.kind}", dict(values))
    ranks = {"base": int(base.overview["ranks_read"]), "new": int(new.overview["ranks_read"])}
    if ranks["base"] != ranks["new"]:
        key = "base_fewer_ranks" if lacks_ranks(new, base) else "other_ranks"
        key = "fewer_ranks" if lacks_ranks(base, new) else key
        yield Message(f"diff.warning.{key}", dict(ranks))
    shared = kernels[~kernels["cause"].isin(("new", "gone"))]
    common = min(shared[name].sum() / (kernels[name].sum() or 1) for name in ("base_us", "new_us"))
    if common < thresholds("history")["diff"]["least_common_share"]:
        yield Message("diff.warning.other_work", {"share": float(common)})
    if not timed:
        yield Message("diff.warning.no_step_times")
    for side in {side.name: side for side in (base, new)}.values():
        if side.overview["trust"] == "unhealthy":
            yield Message("diff.warning.unhealthy", {"run": side.name})
        if side.step_costs["basis"].iloc[0] == "call":
            yield Message("diff.warning.no_steps", {"run": side.name})
    if len({bool(side.step_costs["input_shapes"].isna().all()) for side in (base, new)}) > 1:
        yield Message("diff.warning.no_shapes")


def notes(base: Side, new: Side) -> Iterator[Message]:
    if all(side.step_costs["whole_steps"].max() == 1 for side in (base, new)):
        yield Message("diff.note.one_step")
    # On the average rank a straggler shows as waiting, which would hide the cause.
    for key, side, other in (("straggles", new, base), ("straggled", base, new)):
        known = set(other.stragglers["rank"])
        rows = (row for row in side.stragglers.to_dict("records") if row["rank"] not in known)
        for row in list(rows)[:_STRAGGLERS_NAMED]:
            op_type = "?" if pd.isna(row["op_type"]) else row["op_type"]
            values = {"rank": row["rank"], "ms": row["excess_us"] / 1000, "op_type": op_type}
            yield Message(f"diff.note.{key}", values)
