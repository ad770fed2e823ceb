"""Jobs on the server's disk, from the upload of a request to the expiry of its result."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fheformer.errors import FHEFormerError, FormatError, ServiceError
from fheformer.runtime.remote.protocol import State
from fheformer.serve.folder import Name, StateFolder
from fheformer.serve.limits import Limits
from fheformer.storage import container
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.messages import MOST_INPUTS, Request
from fheformer.storage.model_info import ModelInfo

# A request's stage counts the evaluations that began and never ended, since it last advanced.
_WAITING = ("request", "started", "restarted")
_DONE, _FAILED = _FINISHED = "response", "failure"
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
        self._changed = threading.Condition()
        self._uploading: set[Name] = set()
        self._running: dict[Name, Job] = {}
        for name in self._folder.names(*_DRAFTS):
            self._folder.remove(name, *_DRAFTS)
        for name in self._folder.names(*_FINISHED):
            self._folder.remove(name, *_WAITING)
        self._queue = self._folder.names(*_WAITING)  # with the running jobs
        for name in set(self._folder.names(_RESUME)) - set(self._queue):
            self._release(name)

    def __len__(self) -> int:
        return len(self._queue)

    def exists(self, name: Name) -> bool:
        with self._changed:
            return name in self._queue or self._folder.stage(name, *_FINISHED) is not None

    def status(self, name: Name) -> dict[str, Any]:
        status = {"id": name.id, "progress": 0.0, "ahead": 0, "error": None}
        with self._changed:
            if (job := self._running.get(name)) is not None and not job.cancelled:
                return {**status, "state": State.RUNNING, "progress": job.progress}
            if name in self._queue:
                return {**status, "state": State.QUEUED, "ahead": self._queue.index(name)}
            if (stage := self._folder.stage(name, *_FINISHED)) is None:
                raise ServiceError(_NO_SUCH_JOB, 404)
            if stage == _DONE:
                return {**status, "state": State.DONE, "progress": 1.0}
            error = self._folder.path(name, _FAILED).read_text()
            return {**status, "state": State.FAILED, "error": error}

    def open_result(self, name: Name) -> BinaryIO:
        with self._changed:
            if (state := self.status(name)["state"]) is not State.DONE:
                raise ServiceError(
                    f"the job is {state.value}, and has no result: see its status", 409
                )
            return open(self._folder.path(name, _DONE), "rb")

    @contextmanager
    def upload(self, name: Name) -> Iterator[Path]:
        """Hold a place in the queue, and yield the file to write the request to."""
        with self._changed:
            if name in self._uploading or self.exists(name):
                raise ServiceError("this request is being uploaded already: try again soon", 429)
            taken = {*self._queue, *self._uploading}
            stored = taken.union(self._folder.names(*_FINISHED))
            if sum(other.owner == name.owner for other in stored) >= self._limits.max_jobs:
                raise ServiceError(
                    f"you have {self._limits.max_jobs} jobs and results stored, which is the "
                    "limit: delete one, or wait until it expires",
                    403,
                )
            if len(taken) >= self._limits.queue:
                raise ServiceError("the server's queue is full: try again later", 429)
            self._uploading.add(name)
        try:
            yield self._folder.path(name, _INCOMING)
        finally:
            with self._changed:
                self._folder.remove(name, _INCOMING)
                self._uploading.remove(name)

    def accept(self, name: Name, require_keys: Callable[[Name], object]) -> None:
        """Check an uploaded request, and queue it."""
        path = self._folder.path(name, _INCOMING)
        with container.outline(path, Request.kind, "the upload", verify=True) as found:
            Request.require_model(found.header.model_id, self._info.model_id)
            batches = len(found.header.fields["counts"])
            if not batches or sum(found.sizes) != self._request_bytes(found.header, batches):
                raise ValueError("its ciphertexts have the wrong sizes")
            inputs, size = found.header.fields.get("inputs", batches), self._info.batch_size
            most = min(batches * size, MOST_INPUTS)
            if type(inputs) is not int or not (batches - 1) * size < inputs <= most:
                raise ValueError("it misstates its number of inputs")
            if not is_id(found.header.key_id):
                raise ValueError("its key id is malformed")
        if found.checksum[:ID_DIGITS] != name.id:
            raise FormatError(
                f"a job's id is the first {ID_DIGITS} digits of its request's checksum"
            )
        require_keys(Name(name.owner, str(found.header.key_id)))
        with self._changed:
            self._folder.move(name, _INCOMING, _WAITING[0])
            self._queue.append(name)
            self._changed.notify()

    def _request_bytes(self, header: container.Header, batches: int) -> int:
        forecast, turn = self._info.forecast, header.fields.get("turn")
        prompts = batches if turn is None else int(turn["number"] == 0)
        return prompts * forecast.request_bytes + (batches - prompts) * forecast.step_request_bytes

    def delete(self, name: Name) -> None:
        """Cancel a job, or drop its result."""
        with self._changed:
            if not self.exists(name):
                raise ServiceError(_NO_SUCH_JOB, 404)
            self._folder.remove(name, *_WAITING, *_FINISHED)
            self._queue = [other for other in self._queue if other != name]
            if name in self._running:
                self._running[name].cancelled = True
            else:
                self._release(name)

    def start(self, slots: int, timeout: float) -> Job | None:
        """Return the oldest job that waits, once a slot is free and the disk says it has begun."""

        def oldest() -> Name | None:
            waiting = (name for name in self._queue if name not in self._running)
            return next(waiting, None) if len(self._running) < slots else None

        with self._changed:
            if (name := self._changed.wait_for(oldest, timeout)) is None:
                return None
            if (stage := self._folder.stage(name, *_WAITING)) is None:  # removed by hand
                self._queue.remove(name)
                self._release(name)
                return None
            if stage == _WAITING[2] and self._advanced(name, stage):
                self._folder.move(name, stage, stage := _WAITING[1])  # only the last crash counts
            later = _WAITING[min(_WAITING.index(stage) + 1, len(_WAITING) - 1)]
            self._folder.move(name, stage, later)
            paths = self._folder.path(name, later), self._folder.path(name, _RESUME)
            self._running[name] = Job(name, *paths, spent=stage == later)
            return self._running[name]

    def put_back(self, job: Job) -> None:
        """Undo `start`, for a job that was stopped through no fault of its own."""
        with self._changed:
            stage = job.request.suffix[1:]
            if not job.cancelled and not job.spent:
                with suppress(OSError):  # the stop then counts as a crash
                    crashes = 0 if self._advanced(job.name, stage) else _WAITING.index(stage) - 1
                    self._folder.move(job.name, stage, _WAITING[crashes])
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
                    self._folder.move(job.name, _OUTGOING, _FAILED if failed else _DONE)
                    self._folder.remove(job.name, *_WAITING)
                    self._queue.remove(job.name)
                self._folder.remove(job.name, _OUTGOING)  # before it can be submitted again
                self._release(job.name)
        except OSError:
            self._folder.remove(job.name, _OUTGOING)
            raise

    def _advanced(self, name: Name, stage: str) -> bool:
        """Say whether a job has kept any work since it began, which was its request's last move."""
        began = self._folder.path(name, stage).stat().st_ctime_ns
        kept = self._folder.path(name, _RESUME).glob("*.fhe")
        return any(path.stat().st_mtime_ns > began for path in kept)

    def _release(self, name: Name) -> None:
        """Free a job's slot, and drop its finished layers unless it is to run again."""
        with self._changed:
            if name not in self._queue:
                shutil.rmtree(self._folder.path(name, _RESUME), ignore_errors=True)
            self._running.pop(name, None)
            self._changed.notify()

    def keys_in_use(self) -> set[Name]:
        used = set()
        with self._changed:
            for name in self._queue:
                path = self._folder.path(name, self._folder.stage(name, *_WAITING) or _WAITING[0])
                with suppress(FHEFormerError), container.outline(path, Request.kind) as found:
                    used.add(Name(name.owner, str(found.header.key_id)))
        return used

    def expire(self) -> None:
        with self._changed:
            for name in self._folder.names(*_FINISHED):
                if self._folder.is_older(name, self._limits.result_hours * 3600, *_FINISHED):
                    self._folder.remove(name, *_FINISHED)
