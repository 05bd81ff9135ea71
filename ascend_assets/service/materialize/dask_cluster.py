"""A dask.distributed cluster as a `concurrent.futures` executor."""

import contextlib
import importlib
import importlib.metadata
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from ascend_assets.captures.rows.kernel_rows import PARSER_VERSION
from ascend_assets.core.errors import InputError, UsageError
from ascend_assets.core.resources import thresholds
from ascend_assets.profiling.digest.digest import DIGEST_VERSION

T = TypeVar("T")

_SECONDS_BETWEEN_CHECKS = 1


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise UsageError("operation.missing_extra", setting="dask_scheduler", extra="dask")


@contextlib.contextmanager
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
    with client, _DaskExecutor(client, address, patience) as executor:
        yield executor


class _DaskExecutor(Executor):
    """Unlike Dask's own, it does not wait for ever, and it refuses a worker with other code.

    A task that keeps killing its workers fails with `BrokenExecutor`, as in a local pool.
    """

    def __init__(self, client: Any, address: str, patience: float) -> None:
        self._client, self._address, self._patience = client, address, patience
        self._tasks: dict[Future[Any], Any] = {}
        self._closed = threading.Event()
        self._failure: InputError | None = self._wait_for_a_worker()
        if self._failure:
            raise self._failure
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._failure:
            raise self._failure
        call = pickle.dumps(partial(fn, *args, **kwargs))
        future: Future[T] = Future()
        # Not pure: the same capture may be read again after its files have changed.
        task = self._client.submit(_checked_call(), call, pure=False)
        self._tasks[future] = task
        # All clients share one callback thread, and a result of a closed client never comes.
        finish = threading.Thread(target=self._finish, args=(future,), daemon=True)
        task.add_done_callback(lambda _: None if self._closed.is_set() else finish.start())
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()

    def _finish(self, future: Future[Any]) -> None:
        from distributed import KilledWorker

        with contextlib.suppress(InvalidStateError):  # It was cancelled, or has failed already.
            try:
                future.set_result(self._tasks.pop(future).result())
            except KilledWorker:
                future.set_exception(BrokenExecutor())
            except ImportError as error:
                version = "{} (readers {}.{})".format(*_own_version())
                values = {"worker": str(error.args[0]), "version": version}
                future.set_exception(InputError("operation.dask.other_code", **values))
            except BaseException as error:
                values = {"address": self._address, "cause": repr(error)[:300]}
                future.set_exception(InputError("operation.dask.lost", **values))

    def _watch(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_CHECKS):
            self._failure = self._failure or self._wait_for_a_worker()
            for future in list(self._tasks) if self._failure else ():
                with contextlib.suppress(InvalidStateError):
                    future.set_exception(self._failure)

    def _wait_for_a_worker(self) -> InputError | None:
        try:
            self._client.wait_for_workers(1, timeout=self._patience)
        except TimeoutError:
            return InputError(
                "operation.dask.no_worker", address=self._address, seconds=self._patience
            )
        except Exception as error:  # Dask has many for a scheduler that has gone.
            return InputError("operation.dask.lost", address=self._address, cause=repr(error)[:300])
        return None


def _own_version() -> tuple[str, int, int]:
    return importlib.metadata.version("ascend-assets"), PARSER_VERSION, DIGEST_VERSION


def _checked_call() -> Callable[[bytes], Any]:
    """A function that runs a pickled call, on a worker that has the same version as we do.

    Being nested, it is sent whole. So the scheduler needs none of our code, and a worker with an
    older version runs this check too.
    """
    expected = _own_version()

    def read_captures(call: bytes) -> Any:
        from distributed import get_worker

        try:
            digest = importlib.import_module("ascend_assets.profiling.digest.digest")
            rows = importlib.import_module("ascend_assets.captures.rows.kernel_rows")
            package = importlib.metadata.version("ascend-assets")
            found = package, rows.PARSER_VERSION, digest.DIGEST_VERSION
        except ImportError:
            found = None
        if found != expected:
            raise ImportError(get_worker().address)
        return pickle.loads(call)()

    return read_captures
