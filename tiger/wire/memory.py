"""Settings of the interpreter that batches and streams need. Each would otherwise cost half."""

import atexit
import ctypes
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 100_000
"""More than a few batches hold at once, so that they are gone before the collector looks."""
_OBJECTS_IMPORTED = 500_000
"""More than the heaviest imports make, numba's among them."""
_START_S, _OBJECTS_AFTER_START = 5.0, 10_000
_BUFFER_BYTES = 16 * 2**20

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

_lock = threading.Lock()
_saved_thresholds: list[tuple[int, int, int]] = []


def settle_program() -> None:
    """Call before the heavy imports, which would cost half as much again to take apart at exit."""
    gc.set_threshold(_OBJECTS_IMPORTED)
    atexit.register(gc.freeze)
    # Idle BLAS threads spin for 2 to this power cycles. The default takes a core from the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    timer = threading.Timer(_START_S, _end_start)
    timer.daemon = True
    timer.start()


def _end_start() -> None:
    """A planner or a watcher runs for months, and a little of its garbage may hold large arrays."""
    with _lock:
        if gc.get_threshold()[0] == _OBJECTS_IMPORTED:
            gc.set_threshold(_OBJECTS_AFTER_START)


def settle_server() -> None:
    """Call once a server has started."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    keep_buffers()


def keep_buffers() -> None:
    """glibc gives large buffers back to the kernel, until it has seen a larger one freed."""
    bytes(_BUFFER_BYTES)


def keep_arrays() -> None:
    """For a command that makes large arrays over and over: glibc then reuses their memory."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # or a second thread's arrays would still be given back


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """For a batch in a user's process, whose own setting returns when the last batch ends."""
    with _lock:
        _saved_thresholds.append(gc.get_threshold())
        if 0 < gc.get_threshold()[0] < _OBJECTS_PER_COLLECTION:
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_saved_thresholds.pop())
