"""Pools of processes for heavy work."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

from tiger.wire.memory import settle_program


def process_pool(size: int, niceness: int = 0) -> ProcessPoolExecutor:
    """Its processes end with this one, even if it is killed."""
    # Spawned, since polars' threads do not survive a fork.
    return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _prepare, (niceness,))


def _prepare(niceness: int) -> None:
    settle_program()
    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's policy may print
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
