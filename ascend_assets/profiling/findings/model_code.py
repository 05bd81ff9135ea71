"""Findings and the model's code: a module that is slower than its equals, and kernels' origins."""

from dataclasses import replace

import pandas as pd

from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.kinds import is_type
from ascend_assets.profiling.findings.facts import (
    Facts,
    UnclaimedTime,
    summarise_savings,
    with_unread,
)
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.host.timelines import short_line
from ascend_assets.profiling.replay import fixes

_KERNEL = ["op_type", "input_shapes"]


def slow_modules(facts: Facts, unclaimed: UnclaimedTime) -> list[Finding]:
    """Modules are equals if they are of one class, and run the same kernels equally often."""
    if facts.origins.empty:
        return []
    limits, origins = thresholds("findings")["module"], facts.origins
    origins = origins[(origins["module"] != "") & (origins["calls"] > 0)]
    origins = origins[~is_type(origins, "communicating")]  # Their time includes waiting.
    if origins.empty:
        return []
    work = origins.groupby(["rank", "module", *_KERNEL])[["calls", "per_step_us"]].sum()
    modules = _against_equals(work.reset_index())
    step_us = facts.ranks["step_us"][modules["rank"]].to_numpy()
    slow = modules[
        (modules["equals"] >= limits["least_equals"])
        & (modules["module_us"] >= limits["factor"] * modules["usual_us"])
        & (modules["excess_us"] >= limits["step_share"] * step_us)
    ]
    most = thresholds("findings")["rows_per_kind"]
    worst = slow.groupby("module")["excess_us"].max().nlargest(most).index
    return [_finding(slow[slow["module"] == name], origins, facts, unclaimed) for name in worst]


def _against_equals(work: pd.DataFrame) -> pd.DataFrame:
    """One row per rank and module. Without shapes, equal work cannot be told."""
    kernels = work["op_type"] + work["input_shapes"] + work["calls"].round(3).astype("str")
    work = work.assign(kernels=kernels, is_shaped=work["input_shapes"] != "")
    modules = work.groupby(["rank", "module"], as_index=False).agg(
        module_us=("per_step_us", "sum"), kernels=("kernels", "|".join), shaped=("is_shaped", "all")
    )
    modules = modules.assign(family=modules["module"].str.replace(r"_\d+$", "", regex=True))
    modules = modules[modules["shaped"]]
    times = modules.groupby(["rank", "family", "kernels"])["module_us"]
    usual_us = times.transform("median")
    return modules.assign(
        equals=times.transform("size") - 1,
        usual_us=usual_us,
        excess_us=modules["module_us"] - usual_us,
    )


def _finding(
    slow: pd.DataFrame, origins: pd.DataFrame, facts: Facts, unclaimed: UnclaimedTime
) -> Finding:
    by_rank = slow.set_index("rank")
    saved_us, rank, hit = summarise_savings(by_rank["excess_us"], facts)
    values = by_rank.loc[rank].to_dict()
    on_rank = origins[origins["rank"] == rank]
    own = on_rank[on_rank["module"] == values["module"]]
    top = own.iloc[own["per_step_us"].argmax()]
    # Where this module spoils a kernel's mean, the rules for kernels would count its time again.
    shares = (
        own.groupby(_KERNEL)["per_step_us"].sum() / on_rank.groupby(_KERNEL)["per_step_us"].sum()
    )
    excess_share = values["excess_us"] / values["module_us"]
    spoiled = shares.index[shares * excess_share > thresholds("findings")["module"]["spoils_share"]]
    keys = pd.MultiIndex.from_frame(unclaimed.kernels[_KERNEL])
    unclaimed.claim_kernels(unclaimed.kernels.index[keys.isin(spoiled)])
    values |= {
        "rank": rank,
        "factor": values["module_us"] / values["usual_us"],
        "op_type": top["op_type"],
        "line": short_line(top["line"]),
    }
    return Finding(
        "slow_module",
        saved_us,
        rank,
        hit,
        values,
        applying(module_line=top["line"] != ""),
        op_type=top["op_type"],
        input_shapes=top["input_shapes"],
        source=(facts.host.by_rank[rank].source_file, None),
        origin={"framework_op": top["op"], "module": top["module"], "source_line": top["line"]},
        fix=fixes.less_compute(
            with_unread(by_rank["excess_us"], facts).to_dict(), fixes.of_module(values["module"])
        ),
    )


def with_origin(finding: Finding, facts: Facts) -> Finding:
    """Say which op, module and line launch most of the finding's kernels, if that was recorded."""
    if facts.origins.empty or not len(finding.kinds):
        return finding
    kernels = facts.digest.kinds.loc[list(finding.kinds), _KERNEL].fillna("").drop_duplicates()
    rows = facts.origins.merge(kernels)
    rows = rows[rows["op"] != ""]
    if (rows["rank"] == finding.rank).any():
        rows = rows[rows["rank"] == finding.rank]
    if rows.empty or not rows["total_us"].sum():
        return finding
    # Layers repeat one line of code, so the line comes first, and then the modules that run it.
    by_line = rows.groupby(["op", "line", "is_backward"])["total_us"]
    rows_us = by_line.transform("sum")
    op, line, is_backward = rows.iloc[rows_us.argmax()][["op", "line", "is_backward"]]
    here = rows[(rows["op"] == op) & (rows["line"] == line) & (rows["is_backward"] == is_backward)]
    modules = here[here["module"] != ""].groupby("module")["total_us"].sum()
    module = str(modules.idxmax()) if len(modules) else ""
    values = {
        "origin_op": op,
        "origin_share": rows_us.max() / rows["total_us"].sum(),
        "origin_module": module,
        "origin_modules": len(modules),
        "origin_line": short_line(line),
    }
    # The sentences before these describe only one of several shapes.
    several = "shapes" in finding.opening
    details = applying(
        shapes_from_op=several,
        all_from_op=not several and len(here) == len(rows),
        from_op=not several and len(here) < len(rows),
        from_module=len(modules) == 1,
        from_modules=len(modules) > 1,
        from_line=line != "" and not is_backward,
        from_backward_line=line != "" and is_backward,
    )
    return replace(
        finding,
        values={**finding.values, **values},
        details=[*finding.details, *details],
        origin={"framework_op": op, "module": module, "source_line": line},
    )
