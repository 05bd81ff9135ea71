"""The tables that come from the host's timeline. They are empty for a run without one."""

from ascend_assets.captures.host.timeline import CAUSES
from ascend_assets.core.table import Column, Table, with_capture_lineage

LANES = ("host", "compute", "communication", "gap")
RECORDED_BY = {
    "gc": "has_gc",
    **dict.fromkeys(("synchronisation", "allocation", "compile_path"), "has_cann_calls"),
}
"""The causes that only some settings record, each with its column of `host_timelines`."""

HOST_TIMELINES = Table(
    "host_timelines",
    with_capture_lineage(
        Column("rank", "int", required=True, low=0, sources=("captures.analysed_as_rank",)),
        Column("source", "text", required=True, choices=("database", "trace")),
        Column("source_file", "text", required=True),
        Column("kernels", "int", required=True, low=0),
        Column("linked_kernels", "int", required=True, low=0),
        *(
            Column(f"has_{name}", "bool", required=True)
            for name in ("stacks", "modules", "cann_calls", "gc")
        ),
    ),
    unique=("rank",),
)

_KERNEL_TIME = (
    Column("kernels", "int", required=True, low=1),
    Column("total_us", "float", required=True, low=0),
    Column("share", "float", low=0, high=1),
)

FRAMEWORK_OPS = Table(
    "framework_ops",
    with_capture_lineage(
        Column("op", "text"),
        *_KERNEL_TIME,
        Column("op_type", "text"),
        Column("source_line", "text"),
    ),
)

MODULES = Table(
    "modules",
    with_capture_lineage(
        Column("module", "text"),
        *_KERNEL_TIME,
        Column("forward_us", "float", required=True, low=0),
        Column("backward_us", "float", required=True, low=0),
        Column("source_line", "text"),
    ),
)

IDLE_CAUSES = Table(
    "idle_causes",
    with_capture_lineage(
        Column("rank", "int", required=True, low=0, sources=("steps.rank",)),
        Column("cause", "text", required=True, choices=CAUSES),
        Column("place", "text"),
        Column("total_us", "float", required=True, low=0),
        Column("before_first_kernel", "bool", required=True),
        # Over the rank's whole steps. It is empty for the time before the first kernel.
        Column("per_step_us", "float", low=0, sources=("steps.whole",)),
        Column("gaps", "int", required=True, low=0),
        Column("longest_us", "float", required=True, low=0),
        Column("after_sync_us", "float", low=0, sources=("steps.whole",)),
        Column("following_us", "float", low=0, sources=("steps.whole",)),
        Column("op", "text"),
        Column("call", "text"),
        Column("source_line", "text"),
    ),
)

STEP_LANES = Table(
    "step_lanes",
    with_capture_lineage(
        Column("rank", "int", required=True, low=0, sources=("steps.rank",)),
        Column("step", "int", low=0, sources=("steps.step",)),
        Column("lane", "text", required=True, choices=LANES),
        Column("start_us", "float", required=True),
        Column("duration_us", "float", required=True, low=0),
        Column("share", "float", low=0, high=1),
        Column("cause", "text", choices=CAUSES),
        Column("place", "text"),
    ),
)
