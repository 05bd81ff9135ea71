"""The table of decoded shapes and their efficiency."""

from ascend_assets.model.pipes import BOUNDS, RATIOS, WEIGHTED_RATIOS
from ascend_assets.model.table import Column, Table

SHAPES = Table(
    "shapes",
    (
        Column("op_type", "text", required=True),
        Column("input_shapes", "text"),
        Column("output_shapes", "text"),
        Column("calls", "int", required=True, low=1),
        Column("total_us", "float", required=True, low=0),
        *(Column(size, "int", low=0) for size in ("batch", "m", "k", "n")),
        Column("flops", "int", low=0),
        Column("tflops", "float", low=0),
        Column("mfu", "float", low=0, high=1),
        Column("error", "text"),
        Column("family", "text", required=True),
        Column("label", "text"),
        Column("rule", "text"),
        Column("note", "text"),
        Column("input_dtypes", "text"),
        Column("core", "text"),
        Column("mean_us", "float", required=True, low=0),
        Column("share", "float", low=0, high=1),
        Column("flops_upper_bound", "bool"),
        Column("bytes", "int", low=0),
        Column("tbps", "float", low=0),
        Column("peak_tflops", "float", low=0),
        Column("peak_source", "text"),
        Column("bound", "text", choices=BOUNDS),
        Column("top_pipe", "text", choices=RATIOS),
        *(Column(ratio, "float", low=0, high=1) for ratio in WEIGHTED_RATIOS),
        Column("source_file", "text"),
        Column("source_row", "int", low=1),
    ),
)
