"""How much memory this process may still take, and how much it has taken."""

from __future__ import annotations

import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fheformer.errors import InputError, MemoryLimitError
from fheformer.system import cgroups

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) *(?:([kmgt])(?:i?b)?|(b))?", re.ASCII)
_SMALLER_MODEL = "use a smaller model or `max_length`, or try `backend='simulate'`"


def parse_size(value: int | str) -> int:
    """Return bytes. Every unit is binary, and a bare number under 2^20 counts GiB."""
    if found := _SIZE.fullmatch(str(value).strip().lower()):
        number = float(found[1])
        unit = found[2] or found[3] or ("g" if number < 2**20 else "b")
        if size := int(number * 1024 ** "bkmgt".index(unit)):
            return size
    raise InputError(
        f"`memory_limit` must be a size above zero, such as 16GiB or 512MiB, but is {value!r:.40}"
    )


def format_size(count: float) -> str:
    if count < 2**20:
        return f"{count / 2**10:.0f} KiB"
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def free_memory() -> int:
    return min(_headrooms())


def require_memory(needed: int, purpose: str, remedy: str = _SMALLER_MODEL) -> None:
    """Refuse at once what the system would otherwise kill minutes later."""
    free = free_memory()
    if needed > free:
        raise MemoryLimitError(
            f"{purpose} needs about {needed / 2**30:.1f} GiB of memory, but only "
            f"{max(free, 0) / 2**30:.1f} GiB is free: close other programs, or {remedy}"
        )


def resident_memory() -> int:
    return int(psutil.Process().memory_info().rss)


def peak_memory() -> int:
    """Return the most bytes that this process has had in memory."""
    # Linux's other figure starts from the peak of the process that started this one.
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _headrooms() -> Iterator[int]:
    yield psutil.virtual_memory().available
    used = psutil.Process().memory_info()
    for kind, counted in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - getattr(used, counted, 0)
    yield from cgroups.memory_headrooms(used.rss)
