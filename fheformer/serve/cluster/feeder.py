"""The driver's thread for one worker: it starts it, feeds it batches, and replaces it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from fheformer.errors import ClusterError, FHEFormerError, FormatError
from fheformer.serve.cluster.batch_queue import BatchQueue, Evaluation
from fheformer.serve.cluster.transfers import DamagedKeys, split_model
from fheformer.serve.cluster.worker import Worker

POLL_SECONDS = 0.2
_START_SECONDS = 60
_MOST_SENDERS = 4  # each holds a piece in memory, and they share one network
_log = logging.getLogger("fheformer.cluster")


class Unavailable(ClusterError):
    """A node is gone or busy, which leaves the others usable."""


class _Withdrawn(Exception):
    """Nobody waits for the outcome any more."""


@dataclass
class SharedState:
    """What the feeders of one cluster have in common."""

    ray: Any
    memory_limit: int | str | None
    device: str
    key_sets: int = 1  # that a worker may hold
    is_wanted: Callable[[Any], bool] = lambda name: True  # false once those keys are deleted
    queue: BatchQueue = field(default_factory=BatchQueue)
    closing: threading.Event = field(default_factory=threading.Event)
    senders: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MOST_SENDERS))


class Feeder(threading.Thread):
    def __init__(
        self, shared: SharedState, node: dict[str, Any], threads: int, gpus: float
    ) -> None:
        super().__init__(name="fheformer-feeder", daemon=True)
        self._shared, self._ray, self._queue = shared, shared.ray, shared.queue
        self._node_id, self._host = node["NodeID"], node["NodeManagerAddress"]
        self._actor: Any = None
        self._model_id: str | None = None
        self._serial = 0
        self._threads, self._gpus, self.ready = threads, gpus, False
        self.machine: dict[str, Any] = {}  # as a report describes it
        self.note: str | None = None  # why its GPU is not used
        self.keys: list[Hashable] = []  # that the worker holds; the last one used comes last
        self.problem: FHEFormerError | None = None  # why this thread ended

    def run(self) -> None:
        try:
            while True:
                try:
                    self._start_worker()
                    self._feed()
                finally:
                    self.ready, self.keys, self._model_id = False, [], None
                    if self._actor is not None:
                        self._ray.kill(self._actor)
                        self._actor = None
                _log.warning("The worker on %s died, and its work goes to another", self._host)
        except FHEFormerError as error:
            self.problem = error
        except _Withdrawn:
            pass

    def _start_worker(self) -> None:
        def installed() -> str:  # nested, so that Ray sends its code and not its name
            try:
                return f"fheformer {__import__('fheformer').__version__}"
            except ImportError:
                return "no fheformer that it can import"

        ray, deadline = self._ray, time.monotonic() + _START_SECONDS
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(self._node_id, False)

        def in_time() -> None:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"no worker started on {self._host} in {_START_SECONDS} s: see with "
                    "`ray status` what holds its CPUs or GPUs"
                )

        try:
            check = ray.remote(num_cpus=0, scheduling_strategy=here)(installed)
            if (found := self._wait(check.remote(), in_time)) != installed():
                raise ClusterError(
                    f"the node {self._host} has {found}: install {installed()} in the Python that "
                    "runs its Ray"
                )
            share = {"num_cpus": self._threads, "num_gpus": self._gpus}
            actor = ray.remote(**share, max_concurrency=2, scheduling_strategy=here)
            self._actor = actor(Worker).remote(self._threads, self._shared.memory_limit)
            self._call("open", self._shared.device, meanwhile=in_time)
            self.machine, self.note = self._call("describe")
        except ray.exceptions.RayError as error:
            raise Unavailable(
                f"the node {self._host} is down, or cannot start a worker "
                f"({type(error).__name__}): start Ray on it again"
            ) from error
        self.ready = True

    def _feed(self) -> None:
        """Return when the worker has died."""
        while True:
            taken, begun = self._queue.take(self.keys, POLL_SECONDS), False
            needed, is_wanted = taken and taken[0].key_name, self._shared.is_wanted
            try:
                # Even when idle, so that a worker's death is seen and blamed on no batch.
                self._keep([name for name in self.keys if name == needed or is_wanted(name)])
                if taken is not None:
                    begun = True
                    self._work_on(*taken)
            except self._ray.exceptions.RayError:
                if taken is not None:
                    self._queue.put_back(*taken, to_blame=begun)
                return

    def _work_on(self, evaluation: Evaluation, batch: int) -> None:
        def poll() -> None:
            asked = self._actor.poll.remote(self._serial, evaluation.ended.is_set())
            evaluation.shares[batch] = max(evaluation.shares[batch], self._wait(asked))

        try:
            self._load(evaluation)
            if evaluation.keys is None:
                self._call("require_room", self._shared.key_sets, self._gpus or 1.0)
                self._queue.answer(evaluation, batch, [])
                return
            self._serial += 1
            work = self._serial, evaluation.key_name, evaluation.batches[batch]
            response, evaluation.measurement = self._call("evaluate", *work, meanwhile=poll)
            self.machine, self.note = self._call("describe")
            response.require_answer_to(evaluation.batches[batch])
            (answer,) = response.ciphertexts
            self._queue.answer(evaluation, batch, answer)
        except self._ray.exceptions.RayError:
            raise
        except _Withdrawn:
            pass
        except FHEFormerError as error:
            self._queue.fail(evaluation, error)
        except Exception as error:  # or the request would wait for ever
            failure = f"sending a batch failed with {type(error).__name__}: free some memory"
            self._queue.fail(evaluation, ClusterError(failure))

    def _load(self, evaluation: Evaluation) -> None:
        model, keys = evaluation.model, evaluation.keys
        others = [name for name in self.keys if name != evaluation.key_name]
        if missing := evaluation.key_name not in self.keys:
            # Room is made first, so that the limit holds while the next set loads.
            self._keep(others := others[max(len(others) + 1 - self._shared.key_sets, 0) :])
        if self._model_id != model.info.model_id:
            self._model_id = None
            outline, sizes, pieces = split_model(model)
            self._call("begin_model", outline, sizes)
            self._send(pieces, evaluation)
            self._call("end_model")
            self._model_id = model.info.model_id
            _log.info("The worker on %s loaded the model", self._host)
        if keys is None:
            return
        if missing:
            try:
                self._call("begin_keys", keys.described)
                self._send(keys.blobs(), evaluation)
            except FormatError as error:
                raise DamagedKeys(str(error)) from error
            self._call("end_keys", keys.name)
            _log.info("The worker on %s loaded a set of keys", self._host)
        self.keys = [*others, keys.name]

    def _send(self, pieces: Iterable[bytes], evaluation: Evaluation) -> None:
        with self._shared.senders:
            for piece in pieces:
                if evaluation.ended.is_set():
                    raise _Withdrawn
                self._call("add", piece)

    def _keep(self, names: list[Hashable]) -> None:
        self._call("keep_keys", names)
        self.keys = names

    def _call(self, *arguments: Any, meanwhile: Callable[[], None] | None = None) -> Any:
        result = self._wait(self._actor.call.remote(*arguments), meanwhile)
        if isinstance(result, FHEFormerError):
            raise result
        return result

    def _wait(self, future: Any, meanwhile: Callable[[], None] | None = None) -> Any:
        while not self._shared.closing.is_set():
            if self._ray.wait([future], timeout=POLL_SECONDS)[0]:
                return self._ray.get(future)
            if meanwhile is not None:
                meanwhile()
        raise _Withdrawn
