"""The batches that wait for a worker, and what became of the others."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from fheformer.errors import ClusterError, FHEFormerError
from fheformer.runtime.execution.profile import Measurement
from fheformer.serve.cluster.transfers import KeySource
from fheformer.storage.messages import Request
from fheformer.storage.model_files import ServerModel

_MOST_DEATHS = 3


class Evaluation:
    """One request, as a request for each of its batches.

    Without keys and batches it is a trial, which only asks a worker whether it has room.
    """

    def __init__(
        self,
        model: ServerModel,
        keys: KeySource | None,
        batches: list[Request],
        done: dict[int, list[bytes]],
    ) -> None:
        self.model, self.keys, self.batches = model, keys, batches
        self.key_name = keys.name if keys else None
        self.shares = [float(batch in done) for batch in range(len(batches) or 1)]
        self.waiting = deque(batch for batch, share in enumerate(self.shares) if not share)
        self.answers = dict(done)
        self.deaths: Counter[int] = Counter()
        self.measurement: Measurement | None = None
        self.error: FHEFormerError | None = None
        self.ended = threading.Event()  # answered, failed or withdrawn

    @property
    def running(self) -> int:
        return len(self.shares) - len(self.waiting) - len(self.answers)


class BatchQueue:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._posted: list[Evaluation] = []

    @contextmanager
    def posted(self, evaluation: Evaluation) -> Iterator[None]:
        try:
            with self._changed:
                self._posted.append(evaluation)
                self._changed.notify_all()
            yield
        finally:
            evaluation.ended.set()
            with self._changed:
                self._posted = [other for other in self._posted if other is not evaluation]

    def take(self, loaded: Collection[Hashable], timeout: float) -> tuple[Evaluation, int] | None:
        """Share the workers evenly among the requests, and keep each with the keys it has."""
        with self._changed:
            found = self._changed.wait_for(
                lambda: [one for one in self._posted if one.waiting and not one.ended.is_set()],
                timeout,
            )
            if not found:
                return None
            chosen = min(found, key=lambda one: (one.running, one.key_name not in loaded))
            return chosen, chosen.waiting.popleft()

    def answer(self, evaluation: Evaluation, batch: int, answer: list[bytes]) -> None:
        with self._changed:
            evaluation.answers[batch], evaluation.shares[batch] = answer, 1.0
            if len(evaluation.answers) == len(evaluation.shares):
                evaluation.ended.set()

    def fail(self, evaluation: Evaluation, error: FHEFormerError) -> None:
        with self._changed:
            evaluation.error = evaluation.error or error
            evaluation.ended.set()

    def put_back(self, evaluation: Evaluation, batch: int, to_blame: bool) -> None:
        """Its worker died: at work on it, if `to_blame`."""
        with self._changed:
            evaluation.deaths[batch] += to_blame
            if evaluation.deaths[batch] >= _MOST_DEATHS:
                message = (
                    f"{_MOST_DEATHS} workers died on batch {batch + 1}, most likely for lack of "
                    "memory: give a lower `memory_limit`, or more `threads` for fewer workers"
                )
                self.fail(evaluation, ClusterError(message))
            evaluation.waiting.appendleft(batch)
            self._changed.notify_all()
