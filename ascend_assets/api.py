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

__all__ = [
    "Analysis",
    "AscendAssetsError",
    "InputError",
    "ProfilerAction",
    "RunResult",
    "Schedule",
    "SchemaError",
    "UsageError",
    "WriteError",
    "analyze",
]
