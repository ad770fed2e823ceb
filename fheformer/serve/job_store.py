"""Jobs on the server's disk, from the upload of a request to the expiry of its result.

A job is a row in SQLite, and a file for its request or its result. The file changes first.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fheformer.errors import FHEFormerError, FormatError, ServiceError
from fheformer.runtime.remote.protocol import State
from fheformer.serve.folder import Name, StateFolder, require_quota
from fheformer.serve.limits import Limits
from fheformer.storage import container
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.messages import Request
from fheformer.storage.model_info import ModelInfo
from fheformer.system.database import execute
from fheformer.system.paths import file_size

_TABLE = """CREATE TABLE IF NOT EXISTS jobs (
    owner TEXT, id TEXT,
    stage TEXT,  -- its file's suffix
    crashes INTEGER,  -- evaluations that began and never ended, since it last advanced
    time INTEGER,  -- in nanoseconds: of its end, or of the last work it had kept when it began
    PRIMARY KEY (owner, id)
)"""
_NAMED = "WHERE owner = ? AND id = ?"
_MOST_CRASHES, _ABANDONED_SECONDS = 2, 3600
_DONE, _FAILED, _WAITING = _STAGES = "response", "failure", "request"
_CRASHED = {"started": 1, "restarted": 2}  # version 0.1 counted in the request's name
_INCOMING, _OUTGOING = _DRAFTS = "incoming", "outgoing"
_RESUME = "resume"  # a folder, beside a request that has begun
_NO_SUCH_JOB = (
    "you have no such job here: it was cancelled, deleted or has expired; submit it again"
)


@dataclass
class Job:
    """A job that is running."""

    name: Name
    request: Path
    resume: Path
    spent: bool  # it has brought the server down too often to be tried again
    progress: float = 0.0
    cancelled: bool = False


class JobStore:
    def __init__(self, root: Path, info: ModelInfo, limits: Limits) -> None:
        self._folder, self._info, self._limits = StateFolder(root), info, limits
        self._database = root.with_suffix(".sqlite")
        self._changed = threading.Condition()
        self._uploading: set[Name] = set()
        self._running: dict[Name, Job] = {}
        self._execute(_TABLE)
        for name in self._folder.names(*_STAGES, *_CRASHED, *_DRAFTS, _RESUME) + self._names():
            self._recover(name)

    def __len__(self) -> int:
        return len(self._names(_WAITING))

    def exists(self, name: Name) -> bool:
        return self._stage(name) is not None

    def status(self, name: Name) -> dict[str, Any]:
        status = {"id": name.id, "progress": 0.0, "ahead": 0, "error": None}
        with self._changed:
            if (job := self._running.get(name)) is not None and not job.cancelled:
                return {**status, "state": State.RUNNING, "progress": job.progress}
            if (stage := self._stage(name)) is None:
                raise ServiceError(_NO_SUCH_JOB, 404)
            if stage == _WAITING:
                return {**status, "state": State.QUEUED, "ahead": self._names(stage).index(name)}
            if stage == _DONE:
                return {**status, "state": State.DONE, "progress": 1.0}
            error = self._folder.path(name, _FAILED).read_text()
            return {**status, "state": State.FAILED, "error": error}

    def listing(self, owner: str) -> list[dict[str, Any]]:
        with self._changed:
            arriving = [name for name in self._folder.names(_INCOMING) if name.owner == owner]
            whole = [self.status(name) for name in self._names() if name.owner == owner]
        begun = {"state": State.UPLOADING, "progress": 0.0, "ahead": 0, "error": None}
        return whole + [{"id": name.id, **begun} for name in arriving]

    def open_result(self, name: Name) -> BinaryIO:
        with self._changed:
            return open(self.result_path(name), "rb")

    def result_path(self, name: Name) -> Path:
        with self._changed:
            if (state := self.status(name)["state"]) is not State.DONE:
                raise ServiceError(
                    f"the job is {state.value}, and has no result: see its status", 409
                )
            return self._folder.path(name, _DONE)

    @contextmanager
    def upload(self, name: Name, offset: int = 0) -> Iterator[Path]:
        """Hold a place in the queue, and yield the file to append to, which ends at `offset`.

        After an error only the earlier pieces stay, for the client to go on from.
        """
        path = self._folder.path(name, _INCOMING)
        with self._changed:
            if name in self._uploading or self.exists(name):
                raise ServiceError("this request is being uploaded already: try again soon", 429)
            if offset > file_size(path):
                raise ServiceError("the start of this request is missing: send all of it", 416)
            stored = {*self._uploading, *self._names(), *self._folder.names(_INCOMING)} - {name}
            require_quota(name.owner, stored, self._limits.max_jobs, "jobs and results", "jobs")
            if len(self._uploading.union(self._names(_WAITING))) >= self._limits.queue:
                raise ServiceError("the server's queue is full: try again later", 429)
            self._uploading.add(name)
        try:
            with suppress(FileNotFoundError):
                os.truncate(path, offset)
            yield path
        except BaseException as error:
            if not offset or isinstance(error, FormatError):
                self._folder.remove(name, _INCOMING)
            raise
        finally:
            with self._changed:
                self._uploading.remove(name)
                if not self.exists(name):  # there was no room for its row
                    self._folder.remove(name, _WAITING)

    def accept(self, name: Name, require_keys: Callable[[Name], object]) -> None:
        """Check an uploaded request, and queue it."""
        path = self._folder.path(name, _INCOMING)
        with container.outline(path, Request.kind, "the upload", verify=True) as found:
            Request.require_model(found.header.model_id, self._info.model_id)
            request = Request.without_ciphertexts(found.header)
            request.require_sizes(sum(found.sizes), self._info)
            request.require_batches(self._info.batch_size)
            if not is_id(request.key_id):
                raise ValueError("its key id is malformed")
        if found.checksum[:ID_DIGITS] != name.id:
            raise FormatError(
                f"a job's id is the first {ID_DIGITS} digits of its request's checksum"
            )
        require_keys(Name(name.owner, request.key_id))
        with self._changed:
            self._folder.move(name, _INCOMING, _WAITING)
            self._record(name, _WAITING)
            self._changed.notify()

    def delete(self, name: Name) -> None:
        """Cancel a job, or drop its result. Its files go first, which makes room on a full disk."""
        with self._changed:
            is_abandoned = name not in self._uploading and self._folder.stage(name, _INCOMING)
            if not (self.exists(name) or is_abandoned):
                raise ServiceError(_NO_SUCH_JOB, 404)
            self._folder.remove(name, *_STAGES, *[_INCOMING] * bool(is_abandoned))
            if name in self._running:
                self._running[name].cancelled = True
            self._execute(f"DELETE FROM jobs {_NAMED}", *name)
            if name not in self._running:
                self._release(name)

    def start(self, slots: int, timeout: float) -> Job | None:
        """Return the oldest job that waits, once a slot is free and the disk says it has begun."""

        def oldest() -> Name | None:
            waiting = (name for name in self._names(_WAITING) if name not in self._running)
            return next(waiting, None) if len(self._running) < slots else None

        with self._changed:
            if (name := self._changed.wait_for(oldest, timeout)) is None:
                return None
            crashes, advanced = self._attempts(name)
            crashes = min(crashes, 1) if advanced else crashes  # only the last crash counts
            self._record(name, _WAITING, crashes + 1, self._last_kept(name))
            paths = self._folder.path(name, _WAITING), self._folder.path(name, _RESUME)
            self._running[name] = Job(name, *paths, spent=crashes >= _MOST_CRASHES)
            return self._running[name]

    def put_back(self, job: Job) -> None:
        """Undo `start`, for a job that was stopped through no fault of its own."""
        with self._changed, suppress(OSError):  # the stop then counts as a crash
            try:
                if not job.cancelled:
                    crashes, advanced = self._attempts(job.name)
                    crashes = 0 if advanced else crashes - 1
                    self._record(job.name, _WAITING, crashes, self._last_kept(job.name))
            finally:
                self._release(job.name)

    def finish(self, job: Job, content: Iterable[bytes], failed: bool) -> None:
        """Store a response or a reason. After an OSError, the job is still running."""
        try:
            with open(self._folder.path(job.name, _OUTGOING), "wb") as stream:
                stream.writelines(content)
                stream.flush()
                os.fsync(stream.fileno())
            with self._changed:
                if not job.cancelled:
                    self._folder.move(job.name, _OUTGOING, stage := _FAILED if failed else _DONE)
                    self._record(job.name, stage, at=time.time_ns())
                    self._folder.remove(job.name, _WAITING)
                self._folder.remove(job.name, _OUTGOING)  # before it can be submitted again
                self._release(job.name)
        except OSError:
            self._folder.remove(job.name, _OUTGOING)
            raise

    def keys_in_use(self) -> set[Name]:
        used = set()
        for name in self._names(_WAITING):
            path = self._folder.path(name, _WAITING)
            with suppress(FHEFormerError), container.outline(path, Request.kind) as found:
                used.add(Name(name.owner, str(found.header.key_id)))
        return used

    def expire(self) -> None:
        oldest = (time.time() - self._limits.result_hours * 3600) * 1e9
        query = "SELECT owner, id FROM jobs WHERE stage != ? AND time < ?"
        with self._changed:
            self._folder.expire(_ABANDONED_SECONDS, _INCOMING, spared=self._uploading)
            for row in self._execute(query, _WAITING, oldest):
                self.delete(Name(*row))

    def _recover(self, name: Name) -> None:
        """Bring a job's row in line with its files, after a kill or from version 0.1."""
        if (found := self._folder.stage(name, *_STAGES, *_CRASHED)) is None:
            self._execute(f"DELETE FROM jobs {_NAMED}", *name)
        else:
            stage = _WAITING if found in _CRASHED else found
            if self._stage(name) != stage:
                stat = self._folder.path(name, found).stat()
                at = stat.st_ctime_ns if found in _CRASHED else stat.st_mtime_ns
                self._record(name, stage, _CRASHED.get(found, 0), at)
            if found != stage:
                self._folder.move(name, found, stage)
            self._folder.remove(name, *{_WAITING, *_CRASHED} - {stage})
        self._folder.remove(name, *_DRAFTS)
        self._release(name)

    def _record(self, name: Name, stage: str, crashes: int = 0, at: int = 0) -> None:
        """A job keeps its row, and so its place in the queue."""
        statement = """INSERT INTO jobs VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, id) DO UPDATE
            SET (stage, crashes, time) = (excluded.stage, excluded.crashes, excluded.time)"""
        self._execute(statement, *name, stage, crashes, at)

    def _names(self, stage: str = "%") -> list[Name]:
        """Oldest first."""
        rows = self._execute("SELECT owner, id FROM jobs WHERE stage LIKE ? ORDER BY rowid", stage)
        return [Name(*row) for row in rows]

    def _stage(self, name: Name) -> str | None:
        rows = self._execute(f"SELECT stage FROM jobs {_NAMED}", *name)
        return rows[0][0] if rows else None

    def _attempts(self, name: Name) -> tuple[int, bool]:
        """Return a job's crashes, and whether it has kept any work since it last began."""
        ((crashes, kept),) = self._execute(f"SELECT crashes, time FROM jobs {_NAMED}", *name)
        return crashes, self._last_kept(name) > kept

    def _last_kept(self, name: Name) -> int:
        kept = self._folder.path(name, _RESUME).glob("*.fhe")
        return max((path.stat().st_mtime_ns for path in kept), default=0)

    def _release(self, name: Name) -> None:
        """Free a job's slot, and drop its finished layers unless it is to run again."""
        with self._changed:
            self._running.pop(name, None)
            self._changed.notify()
            if self._stage(name) != _WAITING:
                shutil.rmtree(self._folder.path(name, _RESUME), ignore_errors=True)

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._changed:
            return execute(self._database, statement, *values)
