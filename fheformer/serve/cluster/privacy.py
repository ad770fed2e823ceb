"""Keeping what this process knows of a query out of a Ray cluster's records and logs."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

_TITLE = "fheformer"
_ARGUMENT_BOUNDS = slice(45, 47)  # fields 48 and 49 of proc_pid_stat(5), counted from the third


@contextmanager
def withheld(ray: Any) -> Iterator[None]:
    """Join a cluster inside this. Ray has no options for any of it."""
    if sys.platform == "linux":  # the only system on which Ray spans machines
        _erase_command_line()
    internals, hook = ray._private, sys.excepthook
    if hook is internals.worker.custom_excepthook:
        hook = internals.worker.normal_excepthook
    with (
        # The job's record would hold the command line.
        patch.object(internals.utils, "get_entrypoint_name", lambda: _TITLE),
        # Under `uv run`, Ray would upload the working folder, with its texts and keys.
        patch.object(internals.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray's own hook stores a traceback, which shows lines of the program and what failed.
        patch.object(sys, "excepthook", hook),
    ):
        yield


def _erase_command_line() -> None:
    """A node reads it for the dashboard, and logs it when memory runs out. `sys.argv` is a copy.

    setproctitle would leave a zero for each byte, and so show a text's length. With a last byte
    that is not zero, Linux shows no more than the title.
    """
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = map(int, fields[_ARGUMENT_BOUNDS])
    if (size := end - start) > 1:  # some sandboxes give no bounds
        ctypes.memmove(start, _TITLE.encode()[: size - 2].ljust(size - 1, b"\0") + b" ", size)
