"""From inputs to answers on any back end: encrypt, evaluate, decrypt, for batches and for turns."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fheformer.inputs.adapter import Prepared
from fheformer.inputs.windows import Windows
from fheformer.ir.features import features_of
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.simulate import SimulateBackend
from fheformer.runtime.generation.conversation import continuation
from fheformer.runtime.generation.prompts import PromptIds
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.outputs import OnOutOfRange, Outputs, check_policy
from fheformer.runtime.readings import Reading, as_outputs, read
from fheformer.runtime.recovery import Answer, recover
from fheformer.storage.messages import MOST_INPUTS, Turn
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.system.background import run_ahead
from fheformer.system.progress import QUIET_SECONDS, Progress, share_bar
from fheformer.system.stopwatch import Stopwatch

_Heard = Callable[[float], None]


class NewText(NamedTuple):
    """A continuation so far, without its prompt."""

    token_ids: list[int]
    text: str


class Session(Stopwatch):
    """Drives one back end for one model. It makes keys on first use, and times each step.

    `server_half` is None where only a remote server has it. `retry_spoiled` sends a spoiled batch
    again even to a server that thereby sees which inputs were flagged.
    """

    def __init__(
        self,
        backend: Backend,
        client_half: ClientModel,
        server_half: ServerModel | None = None,
        retry_spoiled: bool = False,
    ) -> None:
        super().__init__()
        backend.require(features_of(vars(client_half.info)))
        self.backend, backend.client_half = backend, client_half
        self.recovers = retry_spoiled or not backend.watched
        self.has_recovered = False
        self.round_seconds: list[float] = []  # of the last conversation
        self._server_half, self._is_open = server_half, False

    def open(self, batches: int = 1) -> None:
        if not self._is_open:
            with self.timed("keygen"):
                self.backend.open(self._server_half, batches)
            self._is_open = True

    def outputs(self, inputs: Windows, on_out_of_range: OnOutOfRange = "raise") -> Outputs:
        check_policy(on_out_of_range)
        return as_outputs(self.backend.client_half, self.readings(inputs), on_out_of_range)

    def readings(self, inputs: Windows, heard: _Heard | None = None) -> Iterator[Reading]:
        """Yield each input's answer.

        With `heard`, which hears the share done and shows the progress, each comes as soon as it
        can be had.
        """
        rows = inputs.padded() if self.backend.watched else inputs.rows
        is_shown = heard is None and self.backend.progress and self.backend.simulated
        with share_bar("Simulating", is_shown, delay=QUIET_SECONDS) as own:
            answers = self._answers(rows, heard is not None, heard or own)
            try:
                yield from read(self.backend.client_half.info, inputs, answers)
                self.backend.settle(answered=True)
            finally:
                self.backend.settle(answered=False)

    def _answers(self, inputs: Prepared, streamed: bool, heard: _Heard) -> Iterator[Answer]:
        size, done = self.backend.client_half.info.batch_size, 0

        def ask(part: Prepared) -> Outputs:
            self.open(-(-len(part) // size))
            progress: Progress = self.backend.progress and (size > 1 or not streamed)
            if isinstance(self.backend, SimulateBackend):
                progress = partial(_within, heard, done / len(inputs), len(part) / len(inputs))
            return self._exchange(partial(self.backend.encrypt, part), progress)

        for part in inputs.batches(min(self.backend.batches_at_once(streamed) * size, MOST_INPUTS)):
            outputs = ask(part)
            heard((done := done + len(part)) / len(inputs))
            for number, batch in enumerate(part.batches(size)):
                rows = slice(number * size, (number + 1) * size)
                if self.recovers and any(outputs.spoiled[rows]):
                    self.has_recovered = True
                    yield from map(Answer, recover(batch, ask, self._simulation()))
                else:
                    yield from map(Answer, outputs.results[rows], outputs.spoiled[rows])

    def stream(self, prompt: PromptIds, decoding: Decoding) -> Generator[str, None, None]:
        """Yield the new text so far to a user's code.

        A server would see the time that it spends on each token, and so where they end.
        """
        texts = (new.text for new in self.generate(prompt, decoding))
        return run_ahead(texts) if self.backend.watched and not decoding.stop_early else texts

    def generate(self, prompt: PromptIds, decoding: Decoding) -> Generator[NewText, None, None]:
        """Yield the continuation after each new token."""
        self.open()
        conversation, new = secrets.token_hex(16), list[int]()
        seconds = self.round_seconds = []
        following = 0

        def take_turn(ids: Sequence[int], first: bool, picks: int) -> list[np.ndarray | None]:
            nonlocal following
            turn, start = Turn(conversation, 0 if first else following, picks > 0), time.monotonic()
            encrypt = partial(self.backend.encrypt_turn, ids, turn, picks or 1, prompt.source)
            results = self._exchange(encrypt, self.backend.progress).results
            following = turn.number + 1
            seconds.append(time.monotonic() - start)
            return results

        half, watched = self.backend.client_half, self.backend.watched
        try:
            with closing(continuation(half, take_turn, prompt.ids, decoding, watched)) as tokens:
                for token in tokens:
                    new = [*new, token]
                    yield NewText(new, half.embedder.decode_after(prompt.ids, new))
        finally:
            self.backend.forget(conversation)

    def _exchange(self, encrypt: Callable[[], Any], progress: Any) -> Outputs:
        with self.timed("encrypt"):
            request = encrypt()
        with self.timed("evaluate"):
            response = self.backend.evaluate(request, progress)
        with self.timed("decrypt"):
            return self.backend.decrypt(response, request)

    def _simulation(self) -> Callable[[Prepared], Outputs] | None:
        if self._server_half is None:
            return None
        simulation = Session(SimulateBackend(), self.backend.client_half, self._server_half)
        return lambda rows: simulation.outputs(Windows(rows))


def _within(heard: _Heard, start: float, width: float, share: float) -> None:
    heard(start + width * share)
