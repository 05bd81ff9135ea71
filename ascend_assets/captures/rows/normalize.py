"""Turning a block of cells, from any table or database, into the columns of kernel rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.captures.rows.kernel_rows import (
    CORE_COUNTERS,
    KIND_COLUMNS,
    KIND_SEPARATOR,
    NO_ID,
    NO_START,
    NO_STEP,
)
from ascend_assets.captures.rows.op_types import (
    Role,
    clean_text,
    given_type,
    is_collective_task,
    role_of,
    runs_on_ai_cpu,
    type_from_name,
)
from ascend_assets.captures.rows.table_layouts import SHARED_PIPES
from ascend_assets.core.pipe_ratios import RATIOS
from ascend_assets.formats.csv_blocks import START, Block
from ascend_assets.formats.numbers import is_total_label, plain_number

_LONGEST_KERNEL_US = 1e12  # Eleven days: more is a start time that slipped into the column.
SPREADSHEET_GRID_NS = 10_000
_LATEST_NS = 2**62
_SPREADSHEET_DIGITS = 15
NO_GRAPH = 2**32 - 1
"""The Model ID of a kernel that was launched by itself."""


@dataclass(frozen=True)
class RowBlock:
    """Some kernel rows in the order of their file, with their texts as the file spells them."""

    columns: dict[str, np.ndarray]
    """`ROW_COLUMNS`, apart from `kind`, `name` and `file`."""
    kinds: pa.DictionaryArray
    names: pa.DictionaryArray
    starts_rounded: bool
    placeholders: int
    op_type_bytes: int
    """The size of the longest operator type."""
    faults: dict[str, list[int]]


def _has(cells: pa.Table, name: str) -> bool:
    """`column_names` would make a new list of all the names, dozens of times a block."""
    return bool(cells.schema.get_field_index(name) >= 0)


def text_column(cells: pa.Table, name: str) -> pa.Array:
    if not _has(cells, name):
        return pa.nulls(cells.num_rows, pa.string())
    column = cells[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _number_column(cells: pa.Table, name: str) -> np.ndarray:
    if not _has(cells, name):
        return np.full(cells.num_rows, np.nan)
    return np.asarray(cells[name].to_numpy(), np.float64)


def id_column(cells: pa.Table, name: str, default: int) -> np.ndarray:
    values = _number_column(cells, name)
    return np.where((values >= 0) & (values < 2**53), values, default).astype(np.int64)


def _per_distinct(texts: pa.Array, function: Callable[[str], object]) -> np.ndarray:
    """`function` of each cleaned cell, called once per distinct one."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    values = np.array([function(clean_text(text)) for text in encoded.dictionary.to_pylist()])
    return values[encoded.indices.to_numpy()] if len(values) else np.zeros(0, bool)


def normalize_block(block: Block, default_device: int) -> RowBlock:
    """Rows that cannot be kernels are left out, and named in `faults`."""
    cells, rows, faults = _only_kernels(block)
    names = text_column(cells, "name")
    op_types, derived = _with_derived_types(text_column(cells, "op_type"), names)
    cores = _with_derived_cores(text_column(cells, "core"), names, derived)
    roles = _roles(op_types, cores, names)
    if placeholders := int(np.count_nonzero(roles == Role.PLACEHOLDER)):
        keep = roles != Role.PLACEHOLDER
        kernels = normalize_block(Block(cells.filter(keep), rows[keep], faults), default_device)
        return replace(kernels, placeholders=placeholders)
    start_ns, rounded = _starts(cells)
    graph = _text_id_column(cells, "graph")
    columns = {
        "row": rows,
        "role": roles,
        "type_derived": derived,
        "device": id_column(cells, "device", default_device),
        "step": id_column(cells, "step", NO_STEP),
        **{name: _text_id_column(cells, name) for name in ("stream", "task", "connection")},
        "in_graph": (graph >= 0) & (graph != NO_GRAPH),
        "start_ns": start_ns,
        "duration_us": _number_column(cells, "duration_us"),
        **_ratios(cells),
        **{name: _number_column(cells, name) for name in CORE_COUNTERS if _has(cells, name)},
    }
    return RowBlock(
        columns=columns,
        kinds=_kinds(op_types, cores, cells),
        names=names.fill_null("").dictionary_encode(),
        starts_rounded=rounded,
        placeholders=0,
        op_type_bytes=pc.max(pc.binary_length(op_types)).as_py() or 0,
        faults=faults,
    )


@lru_cache(maxsize=16_384)
def clean_kind(spelling: str) -> str:
    """A kind without padding, quotes or marks of a missing value."""
    # Split from the right: a separator inside a type's name must not shift the other texts.
    op_type, *others = spelling.rsplit(KIND_SEPARATOR, len(KIND_COLUMNS) - 1)
    cleaned = [given_type(op_type.replace(KIND_SEPARATOR, " ")), *map(_clean_cell, others)]
    return KIND_SEPARATOR.join(cleaned)


@lru_cache(maxsize=4096)
def _clean_cell(cell: str) -> str:
    return clean_text(clean_text(cell).strip('"'))


def _text_id_column(cells: pa.Table, name: str) -> np.ndarray:
    """Ids that no sum depends on. One that is not a number is unknown, and costs no row."""
    if not _has(cells, name):
        return np.full(cells.num_rows, NO_ID)
    texts = text_column(cells, name)
    try:
        return np.asarray(texts.cast(pa.int64()).fill_null(NO_ID).to_numpy())
    except pa.ArrowInvalid:
        return _per_distinct(texts, _parse_id).astype(np.int64)


def _parse_id(text: str) -> int:
    """A spreadsheet may have added a decimal part, or separators between the thousands."""
    for mark in (".", ","):
        number = float(plain_number(text, mark) or "nan")
        if 0 <= number < 2**53 and number.is_integer():
            return int(number)
    return NO_ID


def _only_kernels(block: Block) -> tuple[pa.Table, np.ndarray, dict[str, list[int]]]:
    cells = block.cells
    duration = _number_column(cells, "duration_us")
    timed = (duration >= 0) & (duration < _LONGEST_KERNEL_US)
    summary = timed & _is_total_row(cells)
    if timed.all() and not summary.any():
        return cells, block.rows, block.faults

    blank = np.logical_and.reduce([column.is_null().to_numpy() for column in cells.columns])
    faults = {
        **block.faults,
        "bad_durations": block.rows[~timed & ~blank].tolist(),
        "total_rows": block.rows[summary].tolist(),
    }
    for fault in {"unreadable_numbers", "unreadable_ids"} & {*faults}:
        lost = {*faults["bad_durations"], *faults["total_rows"]}
        faults[fault] = [row for row in faults[fault] if row not in lost]
    keep = timed & ~summary
    return cells.filter(keep), block.rows[keep], faults


def _is_total_row(cells: pa.Table) -> np.ndarray:
    """A sum that someone added below the kernels: it has a duration, and little else."""
    bare = np.ones(cells.num_rows, bool)
    for name in {START, "start_ns", "core", "input_shapes"} & {*cells.column_names}:
        if not cells[name].null_count:
            return np.zeros(cells.num_rows, bool)
        bare &= cells[name].is_null().to_numpy()
    for name in ("name", "op_type"):
        if bare.any():
            bare &= _per_distinct(text_column(cells, name), is_total_label)
    if bare.any():  # Sum is an operator too, and then it has a name besides its type.
        is_sum = _per_distinct(text_column(cells, "op_type"), lambda op_type: op_type == "Sum")
        bare &= ~(is_sum & _per_distinct(text_column(cells, "name"), bool))
    return bare


def _with_derived_types(types: pa.Array, names: pa.Array) -> tuple[pa.Array, np.ndarray]:
    untyped = _per_distinct(types, lambda text: not text)
    if not untyped.any():
        return types, untyped
    mask = pa.array(untyped)
    encoded = names.filter(mask).dictionary_encode(null_encoding="encode")
    derived = [type_from_name(clean_text(name)) for name in encoded.dictionary.to_pylist()]
    replacements = pa.array(derived, pa.string()).take(encoded.indices)
    return pc.replace_with_mask(types, mask, replacements), untyped


def _with_derived_cores(cores: pa.Array, names: pa.Array, untyped: np.ndarray) -> pa.Array:
    """Level0 records no core, but an AI CPU kernel has it in its name."""
    if not untyped.any():
        return cores
    on_ai_cpu = _per_distinct(names, runs_on_ai_cpu) & ~_per_distinct(cores, bool)
    return pc.if_else(pa.array(on_ai_cpu), "AI_CPU", cores)


def _kinds(op_types: pa.Array, cores: pa.Array, cells: pa.Table) -> pa.DictionaryArray:
    texts = [op_types, cores, *(text_column(cells, name) for name in KIND_COLUMNS[2:])]
    joined = pc.binary_join_element_wise(*texts, KIND_SEPARATOR, null_handling="replace")
    return joined.dictionary_encode()


def _roles(op_types: pa.Array, cores: pa.Array, names: pa.Array) -> np.ndarray:
    if not len(op_types):
        return np.zeros(0, np.int8)
    roles = np.maximum(
        _per_distinct(op_types, lambda op_type: role_of(op_type, "")),
        _per_distinct(cores, lambda core: role_of("", core)),
    )
    maybe_task = pc.ends_with(names, "Kernel")
    if maybe_task.true_count:
        positions = np.flatnonzero(maybe_task.fill_null(False))
        tasks = _per_distinct(names.take(positions), is_collective_task)
        roles[positions[tasks]] = Role.COLLECTIVE_TASK
    return np.asarray(roles)


def _starts(cells: pa.Table) -> tuple[np.ndarray, bool]:
    if _has(cells, "start_ns"):
        return cells["start_ns"].fill_null(NO_START).to_numpy(), False
    if _has(cells, START) or not _has(cells, "start_in_ns"):
        return _parse_starts(text_column(cells, START))
    return _parse_starts(text_column(cells, "start_in_ns"), in_ns=True)


def _ratios(cells: pa.Table) -> dict[str, np.ndarray]:
    """The ratio columns that the table has, each on the side that the kernel used."""
    columns = cells.column_names
    ratios = {name: _number_column(cells, name) for name in RATIOS if name in columns}
    for pipe in SHARED_PIPES:
        if f"{pipe}_ratio" in columns and f"aic_{pipe}_ratio" not in columns:
            shared = _number_column(cells, f"{pipe}_ratio")
            vector_only = _number_column(cells, "aic_mac_ratio") == 0
            ratios[f"aic_{pipe}_ratio"] = shared * ~vector_only
            ratios[f"aiv_{pipe}_ratio"] = shared * vector_only
    return ratios


def _parse_starts(cells: pa.Array, *, in_ns: bool = False) -> tuple[np.ndarray, bool]:
    """Nanoseconds, `NO_START` where unknown, and whether some were written like `5.42118E+14`.

    They are parsed as decimals, because their 19 digits do not fit a float.
    """
    decimals = 0 if in_ns else 3
    texts = pc.ascii_trim_whitespace(cells)
    if len(texts) and str(texts[0]).count(",") == 1:
        texts = pc.replace_substring(texts, ",", ".")
    if not _has_exponent(texts):
        with suppress(pa.ArrowInvalid):
            exact = texts.cast(pa.decimal128(19, decimals)).fill_null(NO_START)
            # The unscaled value of a decimal is its low 64-bit word.
            words = np.frombuffer(exact.buffers()[1], np.int64, 2 * len(exact), 16 * exact.offset)
            low = words[::2]
            return np.where((low < 0) | (low > _LATEST_NS), NO_START, low), False

    starts, rounded = np.full(len(texts), NO_START), False
    for position, cell in enumerate(texts.to_pylist()):
        # With 16 digits before it, no decimal mark can be taken for a thousands separator.
        if plain := plain_number(cell or "", ".") or plain_number(cell or "", ","):
            nanoseconds = Decimal(plain).scaleb(decimals)
            if 0 <= nanoseconds <= _LATEST_NS:
                starts[position] = round(nanoseconds)
                rounded = rounded or is_abridged(plain)
    return starts, rounded


def is_abridged(number: str) -> bool:
    """Whether it is written like `1.76425E+15`, which as a start time may be hours off."""
    if "e+" not in number.lower():
        return False
    return len(Decimal(number).as_tuple().digits) < _SPREADSHEET_DIGITS - 3


def _has_exponent(texts: pa.Array) -> bool:
    data = texts.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) > ord("9")).any())


def look_rounded(starts: np.ndarray, durations_us: np.ndarray) -> bool:
    """Whether sorted start times have been through a spreadsheet, which keeps 15 digits.

    Epoch microseconds have 16, so they come back on a grid of 10 us that durations are not on.
    """
    if len(starts) < 2 or starts[0] < 10 ** (_SPREADSHEET_DIGITS + 3):
        return False
    grid = SPREADSHEET_GRID_NS
    if (starts % grid).any() or not (to_ns(durations_us) % 1000).any():
        return False
    # Round times that someone made up lie on a coarser grid, and do not coincide.
    return bool((np.diff(starts) == 0).any() or np.gcd.reduce(starts) == grid)


def to_ns(durations_us: np.ndarray) -> np.ndarray:
    return np.asarray(np.rint(durations_us * 1000).astype(np.int64))
