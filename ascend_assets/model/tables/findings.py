"""The tables that say what to fix."""

from ascend_assets.model.table import Column, Table

COMMUNICATION = Table(
    "communication",
    (
        Column("rank", "int", required=True, low=0, sources=("steps.rank",)),
        Column("op_type", "text", required=True),
        Column("calls", "int", required=True, low=1),
        Column("total_us", "float", required=True, low=0),
        Column("transfer_us", "float", low=0),
        Column("waiting_us", "float", low=0),
        Column("per_step_us", "float", low=0),
        Column("split_source", "text"),
    ),
)

STRAGGLERS = Table(
    "stragglers",
    (
        Column("rank", "int", required=True, low=0, sources=("steps.rank",)),
        Column("host", "text", sources=("steps.host",)),
        Column("device", "int", low=0, sources=("steps.device",)),
        Column("excess_us", "float", required=True, low=0, sources=("steps.computing_us",)),
        Column("op_type", "text"),
        Column("excess_share", "float", required=True, low=0),
        Column("stage", "int", required=True, low=0, sources=("steps.stage",)),
    ),
    unique=("rank",),
)

FINDINGS = Table(
    "findings",
    (
        Column("kind", "text", required=True),
        Column("op_type", "text"),
        Column("input_shapes", "text"),
        Column("rank", "int", low=0),
        Column("recoverable_us", "float", required=True, low=0),
        Column("share_of_step", "float", low=0),
        Column("title", "text", required=True),
        Column("evidence", "text", required=True),
        Column("assumption", "text", required=True),
        Column("advice", "text", required=True),
        Column("source_file", "text"),
        Column("source_row", "int", low=1),
        Column("minor", "bool", required=True),
    ),
)
