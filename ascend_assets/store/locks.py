"""Locks between processes. The system releases them when their holder dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ascend_assets.model.errors import WriteError, cannot_write

FOREVER = -1.0


@contextmanager
def locked(file: Path, wait_seconds: float = FOREVER) -> Iterator[bool]:
    """Hold the lock for the block. Yields False if another still holds it after `wait_seconds`."""
    lock = FileLock(file, thread_local=False)
    try:
        lock.acquire(wait_seconds)
    except Timeout:
        pass
    except OSError as error:
        raise cannot_write(file, error) from error
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(file: Path) -> bool:
    """Whether someone holds it now. A user who may not write the home cannot tell, and sees no."""
    try:
        if not file.exists():
            return False
        with locked(file, wait_seconds=0) as acquired:
            return not acquired
    except WriteError:
        return False
