"""The table of links. It is empty for a run without a link matrix."""

import pandas as pd

from ascend_assets.core.table import Column, Table, with_capture_lineage

LINKS = Table(
    "links",
    with_capture_lineage(
        Column("src_rank", "int", required=True, low=0, sources=("steps.rank",)),
        Column("dst_rank", "int", low=0, sources=("steps.rank",)),
        Column("transport", "text", required=True),
        Column("op_type", "text", required=True),
        Column("bytes", "int", required=True, low=0),
        Column("gb_per_s", "float", low=0),
        Column("slow", "bool", required=True),
        Column("usual_gb_per_s", "float", low=0),
        Column("similar_links", "int", low=1),
        Column("lost_us", "float", low=0, sources=("steps.whole",)),
        Column("transit_us", "float", required=True, low=0),
        Column("group", "text"),
        Column("dst_in_group", "int", low=0),
        *(
            column
            for end in ("src", "dst")
            for column in (
                Column(f"{end}_host", "text", sources=("steps.host",)),
                Column(f"{end}_device", "int", low=0, sources=("steps.device",)),
                Column(f"{end}_host_id", "text"),
            )
        ),
        Column("source_file", "text", required=True),
    ),
)


def link_count(rows: pd.DataFrame) -> int:
    """A link has a row for each transport and collective type."""
    return len(rows.drop_duplicates(["src_rank", "dst_rank", "group", "dst_in_group"]))
