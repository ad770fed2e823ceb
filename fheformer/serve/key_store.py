"""Clients' evaluation keys on the server's disk, and their uploads."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from fheformer.errors import FHEFormerError, FormatError, ServiceError
from fheformer.serve.folder import Name, StateFolder, require_quota
from fheformer.serve.limits import Limits
from fheformer.storage.container import MAX_HEADER
from fheformer.storage.keys import KeyFile
from fheformer.storage.model_info import ModelInfo
from fheformer.system.paths import file_size

_PARTIAL, _WHOLE = _STAGES = "partial", "keys"


class KeyStore:
    def __init__(self, root: Path, info: ModelInfo, limits: Limits) -> None:
        self._folder, self._info, self._limits = StateFolder(root), info, limits
        self._lock = threading.RLock()
        self._uploading: set[Name] = set()
        self.largest = info.forecast.key_bytes + MAX_HEADER

    def __len__(self) -> int:
        return len(self._folder.names(_WHOLE))

    def status(self, name: Name) -> dict[str, Any]:
        """Keys that an earlier model left behind count only if they fit this one."""
        with suppress(ServiceError):
            return {"complete": True, "received": file_size(self.use(name))}
        return {"complete": False, "received": file_size(self._folder.path(name, _PARTIAL))}

    def listing(self, owner: str) -> list[dict[str, Any]]:
        """Looking at them does not count as a use."""
        found = []
        for name in filter(lambda name: name.owner == owner, self._folder.names(*_STAGES)):
            stage = self._folder.stage(name, _WHOLE) or _PARTIAL
            with suppress(FileNotFoundError):
                stat = self._folder.path(name, stage).stat()
                used = datetime.fromtimestamp(int(stat.st_mtime), timezone.utc).isoformat()
                sizes = {"complete": stage == _WHOLE, "received": stat.st_size}
                found.append({"id": name.id, **sizes, "last_used": used})
        return found

    def adopt(self, root: Path) -> None:
        """Link to those sets in another model's store that fit this one. That takes no space."""
        with suppress(OSError):
            for name in (other := StateFolder(root)).names(_WHOLE):
                with suppress(FHEFormerError, OSError):
                    if KeyFile.read(other.path(name, _WHOLE)).fits(self._info):
                        os.link(other.path(name, _WHOLE), self._folder.path(name, _WHOLE))

    def use(self, name: Name) -> Path:
        """Return the file of a whole set, whose time to expire starts again."""
        path = self._folder.path(name, _WHOLE)
        with self._lock, suppress(FormatError):
            if path.exists() and KeyFile.read(path).fits(self._info):
                with suppress(OSError):
                    path.touch()
                return path
        raise ServiceError("the server has no keys for this request: upload them first", 409)

    @contextmanager
    def upload(self, name: Name, offset: int, size: int) -> Iterator[Path]:
        """Yield the file to append to. `size` is that of the whole."""
        if size > self.largest:
            raise ServiceError(
                f"this model's keys have at most {self.largest} bytes, not {size}: make them again "
                "for this model",
                413,
            )
        with self._lock:
            status = self.status(name)
            if name in self._uploading or status["complete"] or offset != status["received"]:
                raise ServiceError("that is not where this upload stands: ask for its status", 409)
            stored = {*self._folder.names(*_STAGES), *self._uploading} - {name}
            require_quota(name.owner, stored, self._limits.max_keys, "sets of keys", "keys")
            self._uploading.add(name)
        try:
            yield self._folder.path(name, _PARTIAL)
        finally:
            with self._lock:
                self._uploading.remove(name)

    def complete(self, name: Name) -> None:
        """Check an upload that has all its bytes. One that fails the check is dropped."""
        try:
            keys = KeyFile.read(self._folder.path(name, _PARTIAL), "the upload", verify=True)
            keys.require_fit(self._info)
            if keys.key_id != name.id:
                raise FormatError("the keys have another id than their route: use their own")
        except FormatError:
            self._folder.remove(name, _PARTIAL)
            raise
        self._folder.move(name, _PARTIAL, _WHOLE)

    def delete(self, name: Name) -> None:
        with self._lock:
            if name in self._uploading:
                raise ServiceError("these keys are being uploaded: stop that first", 409)
            if self._folder.stage(name, *_STAGES) is None:
                raise ServiceError("you have no such keys here: check their id", 404)
            self._folder.remove(name, *_STAGES)

    def has(self, name: Name) -> bool:
        return self._folder.stage(name, _WHOLE) is not None

    def expire(self, in_use: Collection[Name]) -> None:
        with self._lock:
            spared = self._uploading.union(in_use)
            self._folder.expire(self._limits.key_days * 86400, *_STAGES, spared=spared)
