"""Work that goes on at its own pace, whatever its consumer does meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

_Item = TypeVar("_Item")
_thread = threading.local()


def run_ahead(items: Iterable[_Item]) -> Generator[_Item, None, None]:
    """Yield what another thread takes from `items`. It takes them all, even after this is closed.

    Only Ctrl-C stops it, at its next `sleep`.
    """
    ready, interrupted = SimpleQueue[list[_Item]](), threading.Event()

    def take_all() -> None:
        _thread.interrupted = interrupted
        try:
            for item in items:
                ready.put([item])
        finally:
            ready.put([])

    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(take_all)
        try:
            with suppress(GeneratorExit):
                while found := ready.get():
                    yield found[0]
                taking.result()
            taking.exception()  # waits, if this was closed
        except KeyboardInterrupt:
            interrupted.set()
            raise


def sleep(seconds: float) -> None:
    """As `time.sleep`, which Ctrl-C also interrupts in the thread of `run_ahead`."""
    if getattr(_thread, "interrupted", threading.Event()).wait(seconds):
        raise KeyboardInterrupt
