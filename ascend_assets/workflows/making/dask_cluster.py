"""A dask.distributed cluster as a `concurrent.futures` executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.util import find_spec

from ascend_assets.data import thresholds
from ascend_assets.model.errors import InputError, UsageError


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise UsageError("operation.missing_extra", setting="dask_scheduler", extra="dask")


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """The scheduler gives a dead worker's tasks to the others."""
    require_dask()
    from distributed import Client

    patience = thresholds("operation")["dask_patience_seconds"]
    try:
        client = Client(address, timeout=patience, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError:
        raise InputError("operation.dask.unreachable", address=address, seconds=patience) from None
    except ValueError as error:
        raise UsageError("operation.dask.bad_address", address=address, cause=str(error)) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=patience)
        except TimeoutError:
            raise InputError(
                "operation.dask.no_worker", address=address, seconds=patience
            ) from None
        # Not pure: the same capture may be read again after its files have changed.
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
