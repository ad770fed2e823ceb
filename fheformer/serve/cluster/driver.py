"""The side that hands a request's batches to the workers, and gathers their answers."""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

from fheformer.errors import ClusterError, InputError
from fheformer.ir.features import GPU_KINDS
from fheformer.runtime.devices.choice import check_device
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.serve.cluster.batch_queue import Evaluation
from fheformer.serve.cluster.connection import connected
from fheformer.serve.cluster.feeder import POLL_SECONDS, Feeder, SharedState, Unavailable
from fheformer.serve.cluster.transfers import KeySource
from fheformer.storage.keys import EvaluationKeys
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ServerModel
from fheformer.system.paths import PathLike
from fheformer.system.progress import Progress, progress_bar

_RECRUIT_SECONDS, _PROGRESS_STEPS = 2.0, 1000
_log = logging.getLogger("fheformer.cluster")


class NoWorkers(ClusterError):
    """Every worker is gone, through no fault of the request's."""


class Cluster:
    """Workers on a running Ray cluster: one to a node, or as many as fit with `threads` each.

    `memory_limit` and `device` are each worker's. Nodes that join later get workers too.
    """

    def __init__(
        self,
        address: str,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        device: str = "auto",
    ) -> None:
        check_device(device)
        device = "cpu" if device == "auto" else device  # a cluster's GPUs may be other jobs'
        self._threads = threads
        self._feeders: list[Feeder] = []
        self._nodes: set[str] = set()
        with ExitStack() as stack:
            self._shared = SharedState(
                stack.enter_context(connected(address)), memory_limit, device
            )
            stack.callback(self._stop_feeders)
            self._recruit()
            self._first = self._await_workers()
            watcher = threading.Thread(target=self._watch, name="fheformer-nodes", daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            self._held = stack.pop_all()
        atexit.register(self.close)  # before Ray's own, after which a call would start a new Ray

    @property
    def workers(self) -> int:
        """How many are running now."""
        return sum(feeder.ready for feeder in self._feeders)

    @property
    def machine(self) -> dict[str, Any]:
        """Of one worker, for reports. One that has had to leave its GPU comes first."""
        return next((each for each in self._feeders if each.note), self._first).machine

    @property
    def notes(self) -> list[str]:
        return sorted({feeder.note for feeder in self._feeders if feeder.note})

    def require_room(self, model: ServerModel) -> None:
        """Refuse too little memory before there are keys. Only a worker knows its size."""
        if self._shared.memory_limit is not None or self._shared.device in GPU_KINDS:
            self.complete(Evaluation(model, None, [], {}), lambda share: None)

    def server(self, model: ServerModel, keys: EvaluationKeys) -> ClusterServer:
        """A worker is sent the model and the keys with its first batch."""
        if not isinstance(keys, EvaluationKeys):
            raise InputError(f"expected EvaluationKeys, but got {type(keys).__name__}")
        name = keys.key_id, keys.recipe, tuple(keys.specs)
        return ClusterServer(self, model, KeySource(name, keys.described, keys.blobs))

    def close(self) -> None:
        """Stop the workers. The cluster's nodes stay up."""
        atexit.unregister(self.close)
        self._shared.closing.set()
        self._held.close()

    def hold_keys(self, sets: int, is_wanted: Callable[[Any], bool]) -> None:
        """Let each worker keep that many sets of keys, for as long as their names are wanted."""
        self._shared.key_sets, self._shared.is_wanted = sets, is_wanted

    @property
    def key_sets(self) -> int:
        """The most that any worker holds now."""
        return max(len(feeder.keys) for feeder in self._feeders)

    def complete(self, evaluation: Evaluation, report: Callable[[float], None]) -> None:
        """Wait for the workers, and pass the share done to `report` meanwhile."""
        with self._shared.queue.posted(evaluation):
            while not evaluation.ended.wait(POLL_SECONDS):
                report(sum(evaluation.shares) / len(evaluation.shares))
                if self._shared.closing.is_set():
                    raise ClusterError("this Cluster is closed: open another")
                if not any(feeder.is_alive() for feeder in self._feeders):
                    raise NoWorkers(f"every worker is lost; {self._feeders[-1].problem}")
        if evaluation.error is not None:
            raise evaluation.error
        report(1.0)

    def _recruit(self) -> None:
        nodes = [node for node in self._shared.ray.nodes() if node["Alive"]]
        if self._shared.device in GPU_KINDS:
            # Ray does not see every OpenCL device, so with none in sight each node is asked.
            nodes = [node for node in nodes if node["Resources"].get("GPU")] or nodes
        for node in nodes:
            cpus = int(node["Resources"].get("CPU", 0))
            if cpus and node["NodeID"] not in self._nodes:
                self._nodes.add(node["NodeID"])
                workers = cpus // (threads := self._threads or cpus)
                for _ in range(workers):
                    feeder = Feeder(self._shared, node, threads, self._gpu_share(node, workers))
                    feeder.start()
                    self._feeders.append(feeder)

    def _gpu_share(self, node: dict[str, Any], workers: int) -> float:
        gpus = int(node["Resources"].get("GPU", 0)) if self._shared.device in GPU_KINDS else 0
        return 1 / -(-workers // gpus) if gpus else 0

    def _await_workers(self) -> Feeder:
        if not self._feeders:
            raise ClusterError(
                f"no node of the cluster has {self._threads} CPUs: give fewer `threads`"
                if self._nodes
                else "no node of the cluster has CPUs: add one with `ray start --address ADDRESS`"
            )
        while any(feeder.is_alive() and not feeder.ready for feeder in self._feeders):
            time.sleep(0.02)
        for feeder in self._feeders:
            if feeder.problem and not (self.workers and isinstance(feeder.problem, Unavailable)):
                raise feeder.problem
        return max(self._feeders, key=lambda feeder: feeder.ready)

    def _watch(self) -> None:
        told: set[Feeder] = set()
        while not self._shared.closing.wait(_RECRUIT_SECONDS):
            with suppress(self._shared.ray.exceptions.RayError):  # the next round tries again
                self._recruit()
            for feeder in self._feeders:
                if feeder.problem and feeder not in told:
                    told.add(feeder)
                    _log.warning("Going on without a worker, since %s", feeder.problem)

    def _stop_feeders(self) -> None:
        self._shared.closing.set()
        for feeder in self._feeders:
            feeder.join()


class ClusterServer:
    """Like a Server, from `Cluster.server`. Several threads may evaluate at once."""

    def __init__(self, cluster: Cluster, model: ServerModel, keys: KeySource) -> None:
        keys.described.require_fit(model.info)
        self.info = model.info
        self.last_measurement: Measurement | None = None
        self._cluster, self._model, self._keys = cluster, model, keys

    def evaluate(
        self, request: Request, *, progress: Progress = True, resume: PathLike | None = None
    ) -> Response:
        """Spread the batches over the workers. Ctrl-C, or an error from `progress`, stops them.

        `resume` is a folder that keeps each finished batch, and a later call goes on from them.
        """
        Request.require(request, self.info.model_id, self._keys.described.key_id)
        request.require_batches(size := self.info.batch_size)
        batches = [
            replace(request, ciphertexts=[group], inputs=min(size, request.inputs - index * size))
            for index, group in enumerate(request.ciphertexts)
        ]
        with nullcontext() if resume is None else ProgressFolder.locked(resume) as folder:
            names = [Batch.of(n, group, request) for n, group in enumerate(request.ciphertexts)]
            kept = {each.number: x for each in names if folder and (x := folder.answer(each))}
            evaluation = Evaluation(self._model, self._keys, batches, kept)
            if evaluation.waiting:
                with progress_bar("Evaluating", [1] * _PROGRESS_STEPS, progress) as advance:

                    def report(share: float) -> None:
                        for number, answer in evaluation.answers.copy().items():
                            if folder and number not in kept:
                                folder.save_answer(names[number], answer)
                                kept[number] = answer
                        advance(int(share * _PROGRESS_STEPS))

                    self._cluster.complete(evaluation, report)
                self.last_measurement = evaluation.measurement
        return Response.to(request, [evaluation.answers[i] for i in range(len(batches))])
