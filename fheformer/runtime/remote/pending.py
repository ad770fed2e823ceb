"""The jobs of a query that has not ended, so that the same query can pick them up.

They lie in the key folder, each under a hash of what was asked. A record stays locked while its
query runs: if two queries shared a job, the server would see that they ask the same.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from fheformer.errors import FHEFormerError
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.messages import Response
from fheformer.system.locks import held, lock

_KEPT_SECONDS = 7 * 86400


class Record:
    """Failing to keep one costs only the chance to resume."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._response = path.with_suffix(".response")

    @property
    def job(self) -> str | None:
        found = os.pread(self._descriptor, ID_DIGITS, 0).decode(errors="replace")
        return found if is_id(found) else None

    def note(self, job: str) -> None:
        with suppress(OSError):
            os.pwrite(self._descriptor, job.encode(), 0)

    def response(self) -> Response | None:
        with suppress(FHEFormerError):
            found = Response.load(self._response)
            return found if found.request_digest == self.job else None
        return None

    def keep(self, response: Response) -> None:
        with suppress(FHEFormerError):
            response.save(self._response)

    def remove(self) -> None:
        for path in (self._response, self._path):
            with suppress(OSError):
                path.unlink()


class PendingJobs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._held, self._records = folder, ExitStack(), list[Record]()
        for path in folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()

    def claim(self, asked: Iterable[bytes]) -> Record | None:
        """Return None if a query that is running has asked the same."""
        digest = hashlib.sha256()
        for part in asked:
            digest.update(part)
        path = self._folder / digest.hexdigest()[:ID_DIGITS]
        with suppress(OSError), ExitStack() as stack:
            self._folder.mkdir(0o700, exist_ok=True)
            descriptor = stack.enter_context(held(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)))
            lock(descriptor, wait=False)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # or its query has just ended
                self._held.enter_context(stack.pop_all())
                self._records.append(Record(path, descriptor))
                return self._records[-1]
        return None

    def release(self, answered: bool) -> None:
        for record in self._records if answered else ():
            record.remove()
        self._records.clear()
        self._held.close()
