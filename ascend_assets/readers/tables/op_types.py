"""What a row's names say: whether it computes or communicates, and its type when none is given."""

import re
from enum import IntEnum
from functools import lru_cache

from ascend_assets.readers.tables.numbers import MISSING

UNKNOWN_TYPE = "(unknown)"

_COLLECTIVE_WORDS = r"hccl|hcom|reduce|gather|scatter|all_?to_?all|broadcast|send|recv|receive"
_TOTAL_LABEL = re.compile(
    r"(sum|avg|(.* )?(totals?|subtotal|average)|.*(合计|总计|汇总|小计|总和|平均值?))?[:：]?",
    re.IGNORECASE,
)
_TYPE = r"[A-Z][A-Za-z0-9]*"
_NAME_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(hcom_[A-Za-z]+_)_\d.*",  # hcom_allReduce__586_0_1
        rf"aclnn\w*_({_TYPE})(?:_[a-z]+)?",  # aclnnMatmul_MatMulCommon_MatMulV2
        rf"trans_({_TYPE})_\d+",  # trans_TransData_0
        r"\w+_(MemSet)",  # Conv2D1_MemSet, which clears that kernel's output
        rf"({_TYPE})-op\d+",  # MindSpore: MatMul-op123
        rf"({_TYPE})_[0-9a-f]{{32}}(?:_\w*)?",  # a compiled kernel and its hash
        r"([A-Z][A-Za-z0-9]*V\d)\d*",  # MatMulV2, numbered or not
        r"([A-Z][A-Za-z0-9]*?[A-Za-z])\d+",  # Conv2D1
    )
)


class Role(IntEnum):
    COMPUTE = 0
    COLLECTIVE = 1
    COLLECTIVE_TASK = 2
    """The task that carries out a collective, which already has a row of its own."""
    PLACEHOLDER = 3


def clean_text(cell: str | None) -> str:
    """A cell without padding or our own CSV guard against formulas; empty if it is missing."""
    cell = (cell or "").strip()
    if cell.startswith("'") and re.match(r"'+[=+\-@\t\r]", cell):
        cell = cell[1:]
    return "" if cell in MISSING else cell


@lru_cache(maxsize=65_536)
def type_from_name(name: str) -> str:
    """The operator type that a kernel's name ends in; else the name itself."""
    last_part = name.rpartition("/")[2]
    for pattern in _NAME_PATTERNS:
        if found := pattern.fullmatch(last_part):
            return found[1]
    if last_part != name and re.fullmatch(_TYPE, last_part):
        return last_part
    return name or UNKNOWN_TYPE


@lru_cache(maxsize=65_536)
def role_of(op_type: str, core: str) -> Role:
    core = core.upper()
    if core == "PLACE_HOLDER_SQE":
        return Role.PLACEHOLDER
    if is_collective_task(op_type):
        return Role.COLLECTIVE_TASK
    if core in ("HCCL", "COMMUNICATION") or re.match(r"hcom_|Hcom[A-Z]", op_type):
        return Role.COLLECTIVE
    return Role.COMPUTE


def is_collective_task(name: str) -> bool:
    if name.endswith("AicpuKernel"):
        return re.search(_COLLECTIVE_WORDS, name, re.IGNORECASE) is not None
    return name.endswith("AivKernel")


def is_total_label(text: str) -> bool:
    """Whether a person would put this before a sum that they added below the rows."""
    return _TOTAL_LABEL.fullmatch(text) is not None
