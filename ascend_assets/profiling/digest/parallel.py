"""Reading many captures: on this machine's cores, or on any `concurrent.futures` executor."""

import contextlib
import io
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import loky
import pyarrow as pa

from ascend_assets.captures.capture import Capture
from ascend_assets.captures.discovery.archives import unpacked
from ascend_assets.captures.rows.parse_capture import OnBytes, ParsedCapture, parse_capture
from ascend_assets.core.messages import problem
from ascend_assets.core.options import Filter, OnProgress
from ascend_assets.core.resources import Thresholds, custom_thresholds, using_thresholds
from ascend_assets.profiling.digest.derive import derive_digest
from ascend_assets.profiling.digest.digest import CaptureDigest

# Starting a worker process costs about as much as reading this much.
_BYTES_PER_PROCESS = 200 << 20
_MOST_THREADS = 8
_LARGEST_BATCH = 16
_IDLE_SECONDS = 10
# By default, glibc returns each capture's buffers to the system, and getting them back costs 10%.
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


@dataclass(frozen=True)
class Reading:
    """What reading one capture gives."""

    digest: CaptureDigest
    rows_file: bytes | None = None
    """Its encoded rows, if they were asked for and the reader did not fail."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling Arrow tables costs five times as much as Arrow's own stream format.
        parts = {name: to_stream(table) for name, table in self.digest.parts.items()}
        return _unpickled, (replace(self.digest, parts={}), parts, self.rows_file)


EncodeRows = Callable[[Capture, ParsedCapture], bytes]
_ReadBatch = Callable[[Sequence[Capture]], list[Reading]]


def read_captures(
    captures: Sequence[Capture],
    row_filter: Filter,
    *,
    encode_rows: EncodeRows | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    scratch: Path | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[tuple[int, Reading]]:
    """Each capture's position and reading, as they are finished.

    Archives are unpacked into `scratch`, which the workers of an `executor` must be able to read.
    """
    workers = workers or loky.cpu_count()
    # Afterwards, a capture's problems are only those of unpacking it.
    with unpacked([replace(capture, problems=()) for capture in captures], scratch) as readable:
        sizes = [_size(capture) for capture in readable]
        done, total = 0, sum(sizes) or 1

        def advance(size: int) -> None:
            nonlocal done
            done += size
            if on_progress:
                on_progress(min(done / total, 1))

        if executor is None and len(captures) < 2 * workers:
            threads = min(workers, _MOST_THREADS)
            for position, capture in enumerate(readable):
                yield position, _read(capture, row_filter, encode_rows, threads, advance)
            return

        read_batch = partial(_read_batch, row_filter, encode_rows, custom_thresholds())
        readings = _in_parallel(readable, read_batch, executor, workers, total)
        with contextlib.closing(readings):
            for position, reading in readings:
                advance(sizes[position])
                yield position, reading


def _in_parallel(
    captures: Sequence[Capture],
    read_batch: _ReadBatch,
    given: Executor | None,
    workers: int,
    total_bytes: int,
) -> Generator[tuple[int, Reading], None, None]:
    """A capture whose reading kills its process is named, and the others are still read."""
    size = max(1, min(_LARGEST_BATCH, len(captures) // (4 * workers)))
    positions = range(len(captures))
    batches = [positions[first : first + size] for first in positions[::size]]
    while batches:
        executor = contextlib.nullcontext(given) if given else _local_executor(total_bytes, workers)
        with executor as pool:
            lost = yield from _submitted(pool, captures, batches, read_batch)
        # A local pool that loses a process fails all its batches, but had begun only the first.
        suspects, batches = (lost, []) if given else (lost[:workers], lost[workers:])
        for position in chain.from_iterable(suspects):
            # Alone, a capture has all the memory. A cluster has already retried a batch of one.
            if not (given and size == 1):
                single = given or loky.get_reusable_executor(1, timeout=_IDLE_SECONDS)
                alone = [range(position, position + 1)]
                if not (yield from _submitted(single, captures, alone, read_batch)):
                    continue
            yield position, _crashed("reader_killed", captures[position])


def _submitted(
    executor: Executor, captures: Sequence[Capture], batches: list[range], read_batch: _ReadBatch
) -> Generator[tuple[int, Reading], None, list[range]]:
    """Yields the readings as they are finished, and returns the batches that lost their process."""
    futures, lost = {}, set(batches)
    try:
        with contextlib.suppress(BrokenExecutor):
            for batch in batches:
                futures[executor.submit(read_batch, [captures[at] for at in batch])] = batch
        for future in as_completed(futures):
            batch = futures.pop(future)  # Or the rows of all captures would stay in memory.
            if not isinstance(future.exception(), BrokenExecutor):
                lost.remove(batch)
                yield from zip(batch, future.result(), strict=True)
    finally:
        for future in futures:
            future.cancel()
    return [batch for batch in batches if batch in lost]


def _local_executor(total_bytes: int, workers: int) -> Executor:
    """Threads share the interpreter lock, which limits them to about two cores' worth."""
    processes = min(workers, total_bytes // _BYTES_PER_PROCESS)
    if processes < 2:
        return ThreadPoolExecutor(min(workers, 2))
    # loky needs no `__main__` guard in the caller's script, and idle workers end by themselves.
    executor: Executor = loky.ProcessPoolExecutor(
        processes, timeout=_IDLE_SECONDS, env=_KEEP_BUFFERS
    )
    return executor


def _unpickled(digest: CaptureDigest, streams: dict[str, bytes], rows: bytes | None) -> Reading:
    parts = {name: pa.ipc.open_stream(part).read_all() for name, part in streams.items()}
    return Reading(replace(digest, parts=parts), rows)


def to_stream(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _read_batch(
    row_filter: Filter,
    encode_rows: EncodeRows | None,
    custom: Thresholds,
    captures: Sequence[Capture],
) -> list[Reading]:
    with using_thresholds(custom):
        return [_read(capture, row_filter, encode_rows) for capture in captures]


def _read(
    capture: Capture,
    row_filter: Filter,
    encode_rows: EncodeRows | None,
    threads: int = 1,
    on_bytes: OnBytes | None = None,
) -> Reading:
    if capture.copy_of is not None:
        return Reading(CaptureDigest())
    try:
        parsed = parse_capture(capture, threads, on_bytes)
        rows = replace(parsed.rows, problems=(*capture.problems, *parsed.rows.problems))
        parsed = parsed._replace(rows=rows)
        digest = derive_digest(parsed, row_filter, threads)
        return Reading(digest, encode_rows(capture, parsed) if encode_rows else None)
    except Exception as error:  # Even a fault of ours in one rank must spare the other thousand.
        return _crashed("reader_failed", capture, cause=repr(error)[:300])


def _crashed(check: str, capture: Capture, **values: str) -> Reading:
    found = problem(check, "error", "reader_crashed", capture=capture.name, **values)
    return Reading(CaptureDigest(problems=(found,)))


def _size(capture: Capture) -> int:
    files = capture.files
    with contextlib.suppress(OSError):
        return sum(path.stat().st_size for path in files.kernels or filter(None, [files.database]))
    return 0
