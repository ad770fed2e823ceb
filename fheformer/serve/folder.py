"""A folder of what a server keeps for its clients.

A rename is atomic and needs no space, so each change of state survives a kill or a full disk.
"""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fheformer.errors import ServiceError
from fheformer.storage.ids import is_id


class Name(NamedTuple):
    """Everything stored belongs to one client, and is found only with that client's id."""

    owner: str
    id: str


class StateFolder:
    """Holds files called OWNER-ID.STAGE."""

    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(0o700, exist_ok=True)

    def path(self, name: Name, stage: str) -> Path:
        return self._root / f"{name.owner}-{name.id}.{stage}"

    def names(self, *stages: str) -> list[Name]:
        """Return what is at any of these stages, oldest first."""
        return list(dict.fromkeys(name for _, name, _ in sorted(self._files(stages))))

    def stage(self, name: Name, *stages: str) -> str | None:
        """Return the first of these stages that has a file."""
        return next((stage for stage in stages if self.path(name, stage).exists()), None)

    def move(self, name: Name, old: str, new: str) -> None:
        self.path(name, old).replace(self.path(name, new))
        descriptor = os.open(self._root, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def remove(self, name: Name, *stages: str) -> None:
        for stage in stages:
            self.path(name, stage).unlink(missing_ok=True)

    def expire(self, seconds: float, *stages: str, spared: Container[Name] = ()) -> None:
        for changed, name, path in self._files(stages):
            if changed < time.time_ns() - seconds * 1e9 and name not in spared:
                path.unlink(missing_ok=True)

    def _files(self, stages: Container[str]) -> Iterator[tuple[int, Name, Path]]:
        for path in self._root.iterdir():
            parts = path.stem.split("-")
            if path.suffix[1:] in stages and len(parts) == 2 and all(map(is_id, parts)):
                with suppress(FileNotFoundError):
                    yield path.stat().st_mtime_ns, Name(*parts), path


def require_quota(
    owner: str, stored: Iterable[Name], limit: int, things: str, command: str
) -> None:
    if sum(name.owner == owner for name in stored) >= limit:
        remedy = f"list them with `fheformer {command} URL`, and delete one with its --delete"
        raise ServiceError(f"you have {limit} {things} stored, which is the limit: {remedy}", 403)
