"""Locks that end with their process, and that a forked child does not inherit.

They are on the folder or the file itself. filelock would leave a file of its own in users'
folders, would need to write to them, and has no shared lock to probe with.
"""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_held: set[int] = set()


@contextmanager
def held(descriptor: int) -> Iterator[int]:
    """Unlock and close `descriptor` at the end. A child forked meanwhile has no part in it."""
    _held.add(descriptor)
    try:
        yield descriptor
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # the child may not have run yet
        _held.discard(descriptor)
        os.close(descriptor)


def lock(descriptor: int, wait: bool = True, shared: bool = False) -> None:
    """Without `wait`, raises BlockingIOError if another has the lock."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)


@contextmanager
def locked_folder(path: Path, wait: bool) -> Iterator[None]:
    """Make the folder if it is missing, for its owner alone."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    with held(os.open(path, os.O_RDONLY)) as descriptor:
        lock(descriptor, wait)
        # The last owner may have removed the folder between the opening and the lock.
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise BlockingIOError(errno.EAGAIN, "it has just been replaced")
        yield


def _let_go() -> None:
    # The numbers stay taken, since the thread that forked may yet close them.
    for descriptor in _held:
        os.dup2(nothing := os.open(os.devnull, os.O_RDWR), descriptor, inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=_let_go)
