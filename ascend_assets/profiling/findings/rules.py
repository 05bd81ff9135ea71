"""The `findings` table. Rules run in order, and each claims time that earlier ones left."""

from typing import Any

import pandas as pd

from ascend_assets.core.options import Options
from ascend_assets.core.ranges import numbers_text
from ascend_assets.core.resources import Language, thresholds
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.findings import (
    communication,
    host_overhead,
    idle_causes,
    links,
    memory,
    model,
    model_code,
    slow_kernels,
    uneven_work,
)
from ascend_assets.profiling.findings.facts import (
    FACT_TABLES,
    Facts,
    UnclaimedTime,
    gather_facts,
)
from ascend_assets.profiling.findings.finding import Finding, applying
from ascend_assets.profiling.findings.plugin_rules import plugin_findings
from ascend_assets.profiling.findings.savings import Saving, ranked
from ascend_assets.profiling.findings.tables import RISKS
from ascend_assets.profiling.host.timelines import HostEvents
from ascend_assets.profiling.replay.replay import replay_of

# A rule that names a cause comes before one that only sees its symptom.
RULES = (
    communication.stragglers,
    uneven_work.data_imbalance,
    links.slow_links,
    communication.stage_imbalance,
    communication.fused_waiting,
    model_code.slow_modules,
    communication.exposed_communication,
    model.head_and_loss,
    model.slow_calls,
    model.slow_layers,
    model.fusable_sequences,
    slow_kernels.ai_cpu,
    slow_kernels.conversions,
    slow_kernels.unaligned_shapes,
    slow_kernels.few_blocks,
    slow_kernels.unaligned_attention,
    slow_kernels.slow_matmuls,
    slow_kernels.scalar_bound,
    slow_kernels.slow_memory,
    slow_kernels.unfused_passes,
    idle_causes.host_stalls,
    host_overhead.tiny_kernels,
    idle_causes.slow_dispatch,
    host_overhead.idle_gaps,
    memory.memory_risks,
)


FINDING_INPUTS = ("digest", "host_events", "options", "steps", "shapes", "operators", *FACT_TABLES)


def finding_table(
    digest: Digest, host: HostEvents, options: Options, *tables: pd.DataFrame
) -> pd.DataFrame:
    """One row per finding, the largest saving first. It takes the `FINDING_INPUTS`."""
    steps, shapes, operators, *others = tables
    named = dict(zip(FACT_TABLES, others, strict=True))
    facts = gather_facts(digest, steps, shapes, host, options, named)
    unclaimed = UnclaimedTime(facts)
    found = [
        model_code.with_origin(each, facts)
        for rule in RULES
        for each in rule(facts, unclaimed)
        if _is_reportable(each, facts)
    ]
    added = plugin_findings(facts, steps=steps, shapes=shapes, operators=operators)
    found += (model_code.with_origin(each, facts) for each in added)
    rows = ranked(found, replay_of(digest, steps, host))
    return pd.DataFrame([_row(*each, facts, options.lang) for each in rows], dtype=object)


def _is_reportable(finding: Finding, facts: Facts) -> bool:
    if finding.kind in RISKS:
        return True
    limits = thresholds("findings")["dropped"]
    of_compute = limits["compute_share"] * facts.ranks["kernel_us"][finding.rank]
    return not (finding.recoverable_us < limits["below_us"] or finding.recoverable_us < of_compute)


def _row(finding: Finding, saving: Saving, facts: Facts, lang: Language) -> dict[str, Any]:
    numbered, counted = (facts.ranks.at[finding.rank, name] for name in ("numbered", "counted"))
    largest_us = max(finding.recoverable_us, saving.saving_us or 0)
    notes = applying(
        no_steps=not (numbered or counted),
        counted_steps=counted,
        cut_steps=numbered and not facts.whole and not counted,
    )
    is_risk = finding.kind in RISKS
    step_us = facts.ranks["step_us"].max()  # The run's step is its slowest rank's.
    return {
        "kind": finding.kind,
        "op_type": finding.op_type,
        "input_shapes": finding.input_shapes,
        "rank": finding.rank,
        "ranks": numbers_text(finding.ranks),
        "recoverable_us": finding.recoverable_us,
        "share_of_step": min(finding.recoverable_us / step_us, 1) if step_us > 0 else None,
        "source_file": finding.source[0],
        "source_row": finding.source[1],
        "minor": not is_risk and largest_us < facts.minor_us[finding.rank],
        **saving._asdict(),
        **finding.worded(
            lang,
            () if is_risk else notes,
            facts.traits,
            has_steps=bool(numbered or counted or facts.whole),
        ),
        **{name: text or None for name, text in finding.origin.items()},
    }
