"""A decoder's encrypted keys and values on the server's disk, between a client's turns."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fheformer.errors import FHEFormerError, ServiceError
from fheformer.serve.folder import Name, StateFolder
from fheformer.serve.limits import Limits
from fheformer.storage import container
from fheformer.storage.messages import Request

_KIND = "key-value cache"
# By the turn's number. A job that is killed after it has stored its own still finds the one before.
_STAGES = "even", "odd"


class CacheStore:
    def __init__(self, root: Path, limits: Limits) -> None:
        self._folder, self._limits, self._lock = StateFolder(root), limits, threading.Lock()
        for draft in root.glob(".*.part"):
            draft.unlink()

    def load(self, name: Name, turn: int, request: Request) -> dict[str, bytes] | None:
        path = self._folder.path(name, _STAGES[turn % 2])
        with suppress(FHEFormerError):
            with container.read(path, _KIND) as (header, blobs):
                cache = dict(zip(header.fields["names"], blobs, strict=True))
            if header == _header(request, turn, cache):
                return cache
        return None

    def store(self, name: Name, turn: int, request: Request, cache: dict[str, bytes]) -> None:
        """A client's oldest conversations make room."""
        with self._lock:
            others = [
                n for n in self._folder.names(*_STAGES) if n.owner == name.owner and n != name
            ]
            for old in others[: max(len(others) + 1 - self._limits.max_conversations, 0)]:
                self._folder.remove(old, *_STAGES)
            path, sizes = self._folder.path(name, _STAGES[turn % 2]), list(map(len, cache.values()))
            try:
                container.write(path, _header(request, turn, cache), sizes, cache.values())
            except FHEFormerError as error:  # whose message holds the server's path
                raise ServiceError("the server's disk failed: try again later") from error

    def delete(self, name: Name) -> None:
        with self._lock:
            if self._folder.stage(name, *_STAGES) is None:
                raise ServiceError("you have no such conversation here: check its id", 404)
            self._folder.remove(name, *_STAGES)

    def expire(self) -> None:
        with self._lock:
            self._folder.expire(self._limits.result_hours * 3600, *_STAGES)


@dataclass
class OwnCaches:
    """What one request can reach: its client's conversations under its key."""

    caches: CacheStore
    owner: str
    request: Request

    def load(self, conversation: str, turn: int) -> dict[str, bytes] | None:
        return self.caches.load(Name(self.owner, conversation), turn, self.request)

    def store(self, conversation: str, turn: int, cache: dict[str, bytes]) -> None:
        self.caches.store(Name(self.owner, conversation), turn, self.request, cache)


def _header(request: Request, turn: int, cache: dict[str, bytes]) -> container.Header:
    ids = request.parameter_hash, request.key_id, request.model_id
    return container.Header(_KIND, *ids, {"turn": turn, "names": list(cache)})
