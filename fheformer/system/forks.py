"""What a forked child must not share with its parent. csrc/ring/forks.hpp is the C++ half."""

from __future__ import annotations

import os
import threading

from tqdm.std import TqdmDefaultWriteLock  # type: ignore[attr-defined]  # the stubs omit it

from fheformer.errors import BackendError


class ProcessLock:
    """A lock between threads, which a forked child finds free."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def here(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())


def require_process(owner: int) -> None:
    """Stop a child that has returned into its parent's evaluation, whose files it would spoil."""
    if os.getpid() != owner:
        raise BackendError(
            "a forked child cannot finish its parent's evaluation: call evaluate in the child"
        )


# Every progress bar takes this lock, even a hidden one, and tqdm does not free it in a child.
if (_bars := TqdmDefaultWriteLock.th_lock) is not None:
    os.register_at_fork(
        before=_bars.acquire, after_in_parent=_bars.release, after_in_child=_bars.release
    )
