"""The Python interface. Everything here can also be imported from `ascend_assets` itself."""

from ascend_assets.model.errors import (
    AscendAssetsError,
    InputError,
    SchemaError,
    UsageError,
    WriteError,
)
from ascend_assets.model.profiler_schedule import ProfilerAction, Schedule
from ascend_assets.workflows.analysis import Analysis, RunResult, analyze
from ascend_assets.workflows.history.diff import DiffResult, diff
from ascend_assets.workflows.history.query import list_columns, list_tables, query, stored_table
from ascend_assets.workflows.history.refresh import accept_baseline
from ascend_assets.workflows.kernel.analysis import KernelResult, analyze_kernel
from ascend_assets.workflows.kernel.npu_check import run_npu_check

__all__ = [
    "Analysis",
    "AscendAssetsError",
    "DiffResult",
    "InputError",
    "KernelResult",
    "ProfilerAction",
    "RunResult",
    "Schedule",
    "SchemaError",
    "UsageError",
    "WriteError",
    "accept_baseline",
    "analyze",
    "analyze_kernel",
    "diff",
    "list_columns",
    "list_tables",
    "query",
    "run_npu_check",
    "stored_table",
]
