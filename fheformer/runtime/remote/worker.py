"""The thread that evaluates jobs, one at a time on all the cores."""

from __future__ import annotations

import logging
import threading
import time

from fheformer.errors import FHEFormerError, FormatError, InputError
from fheformer.runtime.keys import EvaluationKeys
from fheformer.runtime.messages import Request, Response
from fheformer.runtime.model_files import ServerModel
from fheformer.runtime.remote.folder import Name
from fheformer.runtime.remote.job_store import Job, JobStore
from fheformer.runtime.remote.key_store import KeyStore
from fheformer.runtime.remote.limits import Limits
from fheformer.runtime.remote.metrics import Metrics
from fheformer.runtime.server import Server

_PAUSE_SECONDS = 0.5  # between two looks at an empty queue or a full disk
_log = logging.getLogger("fheformer.serve")


class _Stopped(Exception):
    """The job was cancelled, or the server is shutting down."""


class Worker(threading.Thread):
    def __init__(
        self,
        model: ServerModel,
        keys: KeyStore,
        jobs: JobStore,
        metrics: Metrics,
        limits: Limits,
        threads: int | None,
    ) -> None:
        super().__init__(name="fheformer-worker", daemon=True)
        self._model, self._keys, self._jobs, self._metrics = model, keys, jobs, metrics
        self._threads, self._stopping = threads, threading.Event()
        one_set = model.info.forecast.key_memory_bytes / 2**30
        self.capacity = int(limits.key_memory_gib / one_set)
        if not self.capacity:
            raise InputError(f"one client's keys take {one_set:.2g} GiB: raise --key-memory-gib")
        self._loaded: dict[Name, EvaluationKeys] = {}  # the last one used comes last
        self.disk_error: str | None = None

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._keep_loaded([name for name in self._loaded if self._keys.has(name)])
            try:
                if (job := self._jobs.start(_PAUSE_SECONDS)) is not None:
                    self._work_on(job)
                self.disk_error = None
            except OSError as error:
                self._wait_for_disk(error)

    def _work_on(self, job: Job) -> None:
        start = time.monotonic()
        try:
            content, failed = self._outcome(job)
            while True:
                try:
                    self._jobs.finish(job, content, failed)
                    break
                except OSError as error:
                    self._wait_for_disk(error)
                    self._report(job, job.progress)
        except _Stopped:
            self._jobs.put_back(job)
            if not job.cancelled:
                return
        outcome = "cancelled" if job.cancelled else "failed" if failed else "done"
        seconds = time.monotonic() - start
        self._metrics.jobs.labels(outcome).inc()
        self._metrics.seconds.observe(seconds)
        _log.info("A job ended after %.1f s", seconds)

    def _outcome(self, job: Job) -> tuple[list[bytes], bool]:
        """Return the bytes to store, and whether they are a reason for failure."""
        if job.spent:
            reason = "the server went down twice while it ran this job: tell its operator"
            return [reason.encode()], True
        try:
            return list(self._evaluate(job).encode()), False
        except _Stopped:
            raise
        except FHEFormerError as error:
            reason = str(error)
        except Exception as error:  # one job must not end the thread that all the others need
            reason = f"the server failed with {type(error).__name__}: tell its operator"
        return [reason.encode()], True

    def _evaluate(self, job: Job) -> Response:
        request = Request.load(job.request, "the stored request")
        Request.require_model(request.model_id, self._model.info.model_id)
        name = Name(job.name.owner, request.key_id)
        path = self._keys.use(name)
        keys = self._loaded.pop(name, None)
        # Room is made first, so that the limit holds while the next set loads.
        self._keep_loaded(list(self._loaded)[max(len(self._loaded) + 1 - self.capacity, 0) :])
        try:
            self._loaded[name] = keys or EvaluationKeys.load(path, "the stored set of keys")
        except FormatError as error:
            self._keys.delete(name)
            raise FormatError("the server's copy of your keys was damaged: ask again") from error
        self._keep_loaded(list(self._loaded))
        server = Server(self._model, self._loaded[name], threads=self._threads)
        return server.evaluate(request, progress=lambda share: self._report(job, share))

    def _keep_loaded(self, names: list[Name]) -> None:
        self._loaded = {name: self._loaded[name] for name in names}
        self._metrics.key_memory.set(len(names) * self._model.info.forecast.key_memory_bytes)

    def _report(self, job: Job, share: float) -> None:
        job.progress = share
        if job.cancelled or self._stopping.is_set():
            raise _Stopped

    def _wait_for_disk(self, error: OSError) -> None:
        if self.disk_error is None:
            _log.error("Cannot write to the state folder, and will keep trying: %s", error.strerror)
        self.disk_error = str(error.strerror)
        self._stopping.wait(_PAUSE_SECONDS)
