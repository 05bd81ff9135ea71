"""What the name of a file says about the kernel evidence in it."""

import re

_SUB_CORE = r"(?P<sub_core>core\d{1,4}(?:\.[a-z]+core\d{1,2})?)"
_STAMP = r"(?:_\d{14,17})?"

SUB_CORE_FOLDER = re.compile(_SUB_CORE)
INSTRUCTION_LOG = re.compile(
    rf"{_SUB_CORE}[._]instr_(?P<popped>popped_)?log(?:\.\d+\.dump|\.dump(?:\.\d+)?)"
)
QUEUE_LOG = re.compile(rf"{_SUB_CORE}\.ccu\.(?P<queue>vec|cube|mte[123]|fixp)_issque\.dump")
INSTRUCTION_TABLE = re.compile(rf"(?:{_SUB_CORE}_)?instr_exe{_STAMP}\.csv")
LINE_TABLE = re.compile(rf"(?:{_SUB_CORE}_)?code_exe(?:_prof)?{_STAMP}\.csv")
TRACE = "trace.json"
OBJECT_DUMP = "object_dump.txt"

ONBOARD_TABLE = re.compile(
    r"(?P<table>OpBasicInfo|PipeUtilization|ArithmeticUtilization|Memory|MemoryL0|MemoryUB"
    rf"|L2Cache|ResourceConflictRatio){_STAMP}\.csv"
)
VISUALIZE_DATA = "visualize_data.bin"

PRINTF_DUMP = re.compile(r"asc_kernel_data_[a-z]+_\d+\.bin")


def natural_order(name: str) -> list[str]:
    """A sort key that puts `core2` before `core10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
