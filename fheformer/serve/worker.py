"""The threads that see jobs through, as many at once as the evaluator takes."""

from __future__ import annotations

import logging
import threading
import time

from fheformer.errors import FHEFormerError
from fheformer.serve.cluster.driver import NoWorkers
from fheformer.serve.evaluators import ClusterEvaluator, LocalEvaluator
from fheformer.serve.job_store import Job, JobStore
from fheformer.serve.metrics import Metrics
from fheformer.storage.messages import Request

_PAUSE_SECONDS = 0.5  # between two looks at an empty queue or a full disk
_log = logging.getLogger("fheformer.serve")


class _Stopped(Exception):
    """The job was cancelled, the server is shutting down, or it has lost its workers."""


class Worker(threading.Thread):
    def __init__(
        self,
        model_id: str,
        evaluator: LocalEvaluator | ClusterEvaluator,
        jobs: JobStore,
        metrics: Metrics,
    ) -> None:
        super().__init__(name="fheformer-worker", daemon=True)
        self._model_id, self._evaluator, self._jobs = model_id, evaluator, jobs
        self._metrics, self._stopping = metrics, threading.Event()
        self._disk_errors: dict[int, str] = {}  # by the thread that is waiting for the disk

    @property
    def problem(self) -> str | None:
        if not self.is_alive():
            return "the worker has stopped"
        if not self._evaluator.slots:
            return "the cluster has no workers"
        return min(self._disk_errors.copy().values(), default=None)

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()

    def run(self) -> None:
        busy: list[threading.Thread] = []
        while not self._stopping.is_set():
            if not (busy := [thread for thread in busy if thread.is_alive()]):
                self._evaluator.tidy()
            try:
                if (job := self._jobs.start(self._evaluator.slots, _PAUSE_SECONDS)) is not None:
                    busy.append(threading.Thread(target=self._work_on, args=(job,), daemon=True))
                    busy[-1].start()
                self._disk_errors.pop(threading.get_ident(), None)
            except OSError as error:
                self._wait_for_disk(error)
        for thread in busy:
            thread.join()

    def _work_on(self, job: Job) -> None:
        start = time.monotonic()
        if (outcome := self._complete(job)) is None:
            self._jobs.put_back(job)
        if job.cancelled or outcome is not None:
            seconds = time.monotonic() - start
            self._metrics.jobs.labels("cancelled" if job.cancelled else outcome).inc()
            self._metrics.seconds.observe(seconds)
            _log.info("A job ended after %.1f s", seconds)

    def _complete(self, job: Job) -> str | None:
        """Return "done" or "failed" once that is stored, or None if the job was stopped."""
        try:
            content, failed = self._outcome(job)
            while True:
                try:
                    self._jobs.finish(job, content, failed)
                    return "failed" if failed else "done"
                except OSError as error:
                    self._wait_for_disk(error)
                    self._report(job, job.progress)
        except _Stopped:
            return None
        finally:
            self._disk_errors.pop(threading.get_ident(), None)

    def _outcome(self, job: Job) -> tuple[list[bytes], bool]:
        """Return the bytes to store, and whether they are a reason for failure."""
        if job.spent:
            reason = "the server went down twice at one point of this job: tell its operator"
            return [reason.encode()], True
        try:
            request = Request.load(job.request, "the stored request")
            Request.require_model(request.model_id, self._model_id)
            done = self._evaluator.evaluate(job, request, lambda share: self._report(job, share))
            return list(done.encode()), False
        except (_Stopped, NoWorkers):
            raise _Stopped from None
        except FHEFormerError as error:
            reason = str(error)
        except Exception as error:  # every job must end in an answer or a reason
            reason = f"the server failed with {type(error).__name__}: tell its operator"
        return [reason.encode()], True

    def _report(self, job: Job, share: float) -> None:
        job.progress = share
        if job.cancelled or self._stopping.is_set():
            raise _Stopped

    def _wait_for_disk(self, error: OSError) -> None:
        if not self._disk_errors:
            _log.error("Cannot write to the state folder, and will keep trying: %s", error.strerror)
        self._disk_errors[threading.get_ident()] = str(error.strerror)
        self._stopping.wait(_PAUSE_SECONDS)
