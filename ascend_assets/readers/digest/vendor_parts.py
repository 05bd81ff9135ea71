"""The parts of a digest that the vendor measured: step times, and the split of collectives."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from ascend_assets.model.capture import Capture
from ascend_assets.model.digest import NO_STEP, SCHEMAS, CaptureDigest
from ascend_assets.model.errors import InputError
from ascend_assets.model.message import Problem
from ascend_assets.model.options import Filter
from ascend_assets.readers.digest.origins import name_of, only_device
from ascend_assets.readers.tables.faults import as_warnings
from ascend_assets.readers.tables.small_tables import Record, read_database_steps, read_step_trace
from ascend_assets.readers.tables.transfers import read_communication_json, read_database_transfers


def vendor_parts(
    capture: Capture, kernels: CaptureDigest, row_filter: Filter
) -> tuple[dict[str, pa.Table], list[Problem]]:
    """Their files are optional, so a fault is a warning."""
    problems: list[Problem] = []
    device = _first_device(capture, kernels)
    steps = _read_steps(capture, device, problems)
    wanted = row_filter.steps
    transfers = [
        row | {"device": device}
        for row in _read_transfers(capture, problems)
        if row_filter.keeps_name(row["name"]) and (not wanted or row["step"] in wanted)
    ]
    if len({row["step"] for row in steps}) == 1 and _lacks_step_ids(kernels):
        # MindSpore calls its one step 0, where the kernel rows have no id.
        steps = [row | {"step": NO_STEP} for row in steps]
        transfers = [row | {"step": NO_STEP} for row in transfers]
    records = {"step_trace": steps, "transfers": transfers}
    parts = {
        name: pa.Table.from_pylist(rows, SCHEMAS[name]) for name, rows in records.items() if rows
    }
    return parts, problems


def _read_steps(capture: Capture, device: int, problems: list[Problem]) -> list[Record]:
    steps: list[Record] = []
    for path, read in (
        (capture.files.step_trace, read_step_trace),
        (capture.files.analysis_database, read_database_steps),
    ):
        if path and not steps:
            with _optional(problems):
                steps, row_problems = read(path, name_of(capture, path), device)
                problems += as_warnings(row_problems)
    return steps


def _read_transfers(capture: Capture, problems: list[Problem]) -> list[Record]:
    transfers: list[Record] = []
    for path, read in (
        (capture.files.communication, read_communication_json),
        (capture.files.analysis_database, read_database_transfers),
    ):
        if path and not transfers:
            with _optional(problems):
                transfers = read(path, name_of(capture, path))
    return transfers


@contextmanager
def _optional(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(Problem("unreadable_extra", "warning", error.message))


def _first_device(capture: Capture, kernels: CaptureDigest) -> int:
    if part := kernels.parts.get("timeline", kernels.parts.get("totals")):
        return int(part["device"][0].as_py())
    return only_device(capture)


def _lacks_step_ids(kernels: CaptureDigest) -> bool:
    timeline = kernels.parts.get("timeline")
    return timeline is not None and set(timeline["step"].to_pylist()) == {NO_STEP}
