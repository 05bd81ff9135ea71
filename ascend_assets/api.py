"""The Python interface. Everything here can also be imported from `ascend_assets` itself."""

from ascend_assets.captures.profiler_schedule import ProfilerAction, Schedule
from ascend_assets.core.errors import (
    AscendAssetsError,
    InputError,
    SchemaError,
    UsageError,
    WriteError,
)
from ascend_assets.history.diff.diff import DiffResult, diff
from ascend_assets.history.diff.experiment import CompareResult, compare
from ascend_assets.history.diff.gates import Gate
from ascend_assets.history.edits import accept_baseline
from ascend_assets.history.kernel_diff.diff import KernelDiffResult, diff_kernels
from ascend_assets.history.query.query import list_columns, list_tables, query, stored_table
from ascend_assets.kernel_rows import iter_kernels, read_kernels
from ascend_assets.kernel_tools.analyze import KernelResult, analyze_kernel
from ascend_assets.kernel_tools.checker.run_npu_check import run_npu_check
from ascend_assets.profiling.analyze import Analysis, RunResult, analyze
from ascend_assets.profiling.replay.what_if import Prediction
from ascend_assets.service.what_if import what_if
from ascend_assets.store.config import read_config

__all__ = [
    "Analysis",
    "AscendAssetsError",
    "CompareResult",
    "DiffResult",
    "Gate",
    "InputError",
    "KernelDiffResult",
    "KernelResult",
    "Prediction",
    "ProfilerAction",
    "RunResult",
    "Schedule",
    "SchemaError",
    "UsageError",
    "WriteError",
    "accept_baseline",
    "analyze",
    "analyze_kernel",
    "compare",
    "diff",
    "diff_kernels",
    "iter_kernels",
    "list_columns",
    "list_tables",
    "query",
    "read_config",
    "read_kernels",
    "run_npu_check",
    "stored_table",
    "what_if",
]
