"""Settings for the processes that are ours alone. It imports nothing large."""

import atexit
import gc
import signal

_ALLOCATIONS_PER_COLLECTION = 200_000


def tune_gc() -> None:
    """Collect garbage rarely. Most objects live until exit, so collections free little.

    Call it before the large imports: it saves a fifth of their time.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def prepare_worker() -> None:
    """Ctrl-C is for the parent, which then ends its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_gc()
