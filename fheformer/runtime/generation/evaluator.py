"""A decoder's server: each turn goes on from the encrypted keys and values of the one before."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Protocol

from fheformer import _native
from fheformer.errors import FHEFormerError, FormatError
from fheformer.ir.native import native_parameters
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.generation.stages import run_turn, stage_names
from fheformer.storage.messages import Request, Turn
from fheformer.storage.model_files import ServerModel
from fheformer.system.progress import Progress, progress_bar

_KEPT_CONVERSATIONS = 2


class Caches(Protocol):
    """Each conversation's keys and values, as they stood after a turn."""

    def load(self, conversation: str, turn: int) -> dict[str, bytes] | None: ...

    def store(self, conversation: str, turn: int, cache: dict[str, bytes]) -> None: ...


class LatestCaches:
    """The last turn of the latest conversations, in memory."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, dict[str, bytes]]] = {}

    def load(self, conversation: str, turn: int) -> dict[str, bytes] | None:
        number, cache = self._kept.get(conversation, (None, {}))
        return dict(cache) if number == turn else None

    def store(self, conversation: str, turn: int, cache: dict[str, bytes]) -> None:
        others = [entry for entry in self._kept.items() if entry[0] != conversation]
        self._kept = dict([*others, (conversation, (turn, cache))][-_KEPT_CONVERSATIONS:])


class TurnEvaluator:
    def __init__(
        self, model: ServerModel, executors: Mapping[str, _native.Executor], threads: int
    ) -> None:
        self._programs, self._info = model.programs, model.info
        self._executors, self._threads = executors, threads
        self.measurements: dict[str, Measurement] = {}  # of each program's last run

    def answer(self, request: Request, caches: Caches, progress: Progress) -> list[list[bytes]]:
        """Return a group of ciphertexts for each token. A request with no turn leaves no cache."""
        turn, groups = request.turn or Turn("", 0, False), request.ciphertexts
        if request.turn is None:
            return [self._answer(turn, [group], {}, progress)[0] for group in groups]
        request.require_turn(self._info.max_length)
        cache = caches.load(turn.conversation, turn.number - 1) if turn.number else {}
        if cache is None:
            raise FormatError("the server no longer holds this conversation: send its prompt again")
        answers = self._answer(turn, groups, cache, progress)
        caches.store(turn.conversation, turn.number, cache)
        return answers

    def _answer(
        self, turn: Turn, groups: list[list[bytes]], cache: dict[str, bytes], progress: Progress
    ) -> list[list[bytes]]:
        firsts = (not cache and not number for number in range(len(groups)))
        names = [name for first in firsts for name in stage_names(first, turn.picks)]
        work = [step.work for name in names for step in self._programs[name].instructions]
        done = 0

        def run(name: str, inputs: Sequence[bytes], kept: list[bytes | None]) -> list[bytes]:
            nonlocal done
            program = self._programs[name]
            levels = program.input_levels[len(program.input_levels) - len(kept) :]
            carried = [blob or self._zero(level) for blob, level in zip(kept, levels, strict=True)]
            evaluation = _native.Evaluation(self._executors[name], list(inputs), 0, carried)
            evaluation.run(len(program.instructions), lambda steps: advance(done + steps))
            done += len(program.instructions)
            seconds, key_switches, loops = evaluation.measurement()
            self.measurements[name] = Measurement(seconds, key_switches, self._threads, loops)
            sent = len(program.outputs) - len(program.kept)
            return [
                *map(evaluation.output, range(sent)),
                *map(evaluation.save, program.outputs[sent:]),
            ]

        with progress_bar("Evaluating", work, progress) as advance:
            try:
                return list(run_turn(self._programs, run, groups, cache, turn.picks))
            except FHEFormerError:
                raise
            except ValueError as error:
                raise FormatError(f"the request is damaged ({error}): encrypt again") from error

    def _zero(self, level: int) -> bytes:
        """A saved register, in place of the token that the server has not picked."""
        chain = native_parameters(self._info.recipe)
        size = chain.ciphertext_bytes(self._info.recipe.base_primes + level, False)
        return struct.pack("=d", chain.scale(level)) + bytes(size)
