"""Kernel rows as DataFrames, with texts in place of their ids."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.captures.capture import Run
from ascend_assets.captures.discovery.archives import unpacked
from ascend_assets.captures.rows.column_store import BATCH_ROWS, ColumnStore, batches
from ascend_assets.captures.rows.kernel_rows import (
    KIND_COLUMNS,
    KIND_SEPARATOR,
    NO_DEVICE,
    ROW_COLUMNS,
    KernelRows,
    RowsOf,
)
from ascend_assets.captures.rows.op_types import Role
from ascend_assets.captures.rows.parse_capture import parse_capture
from ascend_assets.core.pipe_ratios import RATIOS
from ascend_assets.profiling.structure.labels import Component, Phase
from ascend_assets.profiling.structure.structure import Structure, find_structure

_KIND_TEXTS = [name for name in KIND_COLUMNS if name not in ("hf32", "blocks")]


def row_frames(
    rows_of: RowsOf,
    run: str,
    ranks: pd.DataFrame,
    batch_size: int = BATCH_ROWS,
    step_marker: str | None = None,
) -> Iterator[pd.DataFrame]:
    """The rows of each of `ranks` (as `Digest.ranks`), in batches. Unknown values are missing."""
    for capture, own in ranks.groupby("capture", sort=False):
        if not (rows := rows_of(str(capture))):
            continue
        texts = _texts(rows)
        for rank, device in own["device"].fillna(NO_DEVICE).items():
            if device not in rows.devices:
                continue
            span, labels = rows.devices[device], _labels(find_structure(rows, device, step_marker))
            for batch in batches(span, batch_size):
                place = {"run": run, "capture": capture, "rank": rank}
                part = slice(batch.start - span.start, batch.stop - span.start)
                labelled = {name: values[part] for name, values in labels.items()}
                yield pd.DataFrame(place | _columns(rows, texts, batch, labelled))


def parsed_rows(run: Run, name: str) -> KernelRows:
    """A capture's rows, parsed again, where no home has stored them."""
    with unpacked([next(each for each in run.captures if each.name == name)], None) as (capture,):
        return parse_capture(capture).rows


def joined_rows(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """The batches as one DataFrame. Without a batch, it still has the columns."""
    if found := list(frames):
        return pd.concat(found, ignore_index=True)
    rows = KernelRows(ColumnStore(ROW_COLUMNS))
    labels = dict.fromkeys(("step", "phase", "layer", "component"), np.zeros(0, np.int64))
    columns = _columns(rows, _texts(rows), range(0), labels)
    return pd.DataFrame({"run": "", "capture": "", "rank": 0} | columns)


def _labels(structure: Structure) -> dict[str, np.ndarray]:
    """Negative where a label is unknown."""
    return {
        "step": structure.step_ids(),
        "phase": np.where(structure.phase.any(), structure.phase, -1),
        "layer": structure.layer,
        "component": np.where(structure.rows.computes, structure.component, -1),
    }


def _texts(rows: KernelRows) -> dict[str, tuple[str, pa.Array]]:
    """Each text column: the column of ids that selects its value, and the values."""
    kinds = pc.split_pattern(pa.array(rows.kinds, pa.string()), KIND_SEPARATOR)
    texts = {
        "name": ("name", pa.array(rows.names, pa.string())),
        **{
            name: ("kind", pc.list_element(kinds, KIND_COLUMNS.index(name))) for name in _KIND_TEXTS
        },
        "role": ("role", pa.array([role.name.lower() for role in Role])),
        "source_file": ("file", pa.array(rows.files, pa.string())),
    }
    return {
        name: (ids, pc.if_else(pc.equal(values, ""), None, values))
        for name, (ids, values) in texts.items()
    }


def _columns(
    rows: KernelRows,
    texts: dict[str, tuple[str, pa.Array]],
    batch: range,
    labels: dict[str, np.ndarray],
) -> dict[str, object]:
    def read(name: str) -> np.ndarray:
        return rows.columns.read(name, batch)

    def optional(name: str) -> pd.arrays.IntegerArray:
        values = labels[name].astype(np.int64) if name in labels else read(name)
        return pd.arrays.IntegerArray(values, values < 0)

    def named(name: str, choices: Iterable[Phase | Component]) -> object:
        codes = pa.array(labels[name], mask=labels[name] < 0)
        return pa.array([each.label for each in choices]).take(codes).to_pandas()

    return {
        **{name: optional(name) for name in ("device", "step", "stream", "task", "start_ns")},
        "duration_us": read("duration_us"),
        "is_communication": read("role") != Role.COMPUTE,
        **{name: values.take(read(ids)).to_pandas() for name, (ids, values) in texts.items()},
        "source_row": read("row"),
        "phase": named("phase", Phase),
        "layer": optional("layer"),
        "component": named("component", Component),
        **{name: read(name) for name in RATIOS},
    }
