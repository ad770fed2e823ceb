"""A container's limits, which the machine's own figures do not show.

The kernel's Documentation/admin-guide describes the files, in cgroup-v1/ and cgroup-v2.rst. A limit
on any group above this process's holds for it too.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")
# In each version: the limit, the use, and the entries of memory.stat for the page cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def core_quotas() -> Iterator[int]:
    """Yield the cores that each group's quota keeps busy, rounded up."""
    for group in _groups("cpu"):
        for names in _CPU_FILES:
            with suppress(OSError, ValueError):  # no quota is "max", or -1
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def memory_headrooms(own_use: int) -> Iterator[int]:
    """Yield each group's limit, less what its processes hold and the kernel cannot take back."""
    for group in _groups("memory"):
        for limit, usage, reclaimable in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # no limit is "max"
                most, used = int((group / limit).read_text()), own_use
                with suppress(OSError, ValueError):  # a sandbox may show the limit alone
                    stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                    cached = sum(int(stat.get(name, 0)) for name in reclaimable)
                    used = max(int((group / usage).read_text()) - cached, 0)
                yield most - used


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's group, and each above it that is mounted."""
    with suppress(OSError, ValueError):
        mounts = list(_mounts())
        for line in _lines("cgroup"):
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for kind, options, root, point in mounts:
                if controller in options if controllers else kind == "cgroup2":
                    # A container mounts its own group as the top, whatever the host calls it.
                    inside = Path(group).is_relative_to(root) and ".." not in Path(group).parts
                    own = Path(group).relative_to(root) if inside else Path()
                    yield from (point / part for part in (own, *own.parents))


def _mounts() -> Iterator[tuple[str, list[str], Path, Path]]:
    """Yield each hierarchy's kind, its options, the group at its top, and where that lies."""
    for line in _lines("mountinfo"):
        place, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] in ("cgroup", "cgroup2"):
            root, point = (
                Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path))
                for path in place[3:5]
            )
            yield system[0], system[-1].split(","), root, point


def _lines(name: str) -> list[str]:
    return (PROCESS / name).read_text(errors="surrogateescape").splitlines()
