"""One batch's way through a program, with pauses to spill registers and to save its progress."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.ir.program import Program
from fheformer.runtime.execution.profile import numbered_layer
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.runtime.execution.spill_file import SpillFile
from fheformer.runtime.execution.spill_plan import Move, SpillPlan


def layer_ends(program: Program) -> list[int]:
    """Return how many instructions are done when each numbered layer is.

    A few of a layer's instructions wait for their first use, deep in the next. So a layer ends
    where its own instructions lead all the others by most.
    """
    layers = {path: numbered_layer(path) for path in {step.path for step in program.instructions}}
    counts: Counter[str] = Counter()
    best: dict[str, tuple[int, int]] = {}
    for done, step in enumerate(program.instructions, 1):
        if layer := layers[step.path]:
            counts[layer] += 1
            lead = 2 * counts[layer] - done, done
            best[layer] = max(best.get(layer, lead), lead)
    return sorted({done for _, done in best.values()} - {len(program.instructions)})


class Stepper:
    """`start` counts the instructions that `resume` found done."""

    def __init__(
        self,
        executor: _native.Executor,
        request: list[bytes],
        carried: list[bytes],
        plan: SpillPlan,
        room: int,
        spill: SpillFile,
    ) -> None:
        self._evaluation_from = partial(_native.Evaluation, executor, request, carried=carried)
        self._plan, self._room, self._spill = plan, room, spill
        self._spills = room < plan.peak
        self.evaluation, self.start = self._evaluation_from(0), 0

    def resume(self, folder: ProgressFolder, batch: Batch) -> bool:
        """Go on from the folder's registers, if they are this batch's and whole."""
        live: list[int] = []
        with suppress(FormatError, InputError):
            with folder.registers(batch) as (done, blobs):
                evaluation = self._evaluation_from(done)
                for register, blob in zip(live := evaluation.live(), blobs, strict=True):
                    evaluation.restore(register, blob)
                    if self._spills:
                        evaluation.drop(register)
                        self._spill.write(register, blob)
            self.evaluation, self.start = evaluation, done
            return True
        for register in live:
            self._spill.forget(register)
        return False

    def run(self, stops: list[int], progress: Callable[[int], None]) -> Iterator[int]:
        """Yield each of `stops` that is still ahead, once that many instructions are done."""
        ahead = [(stop, None) for stop in stops if stop > self.start]
        moves = self._plan.moves(self._room, self.start, self.evaluation.live())
        pauses = ((move.before, move) for move in (moves if self._spills else ()))
        for end, move in heapq.merge(ahead, pauses, key=lambda pause: pause[0]):
            self.evaluation.run(end, progress)
            if move is None:
                yield end
            else:
                self._move(move)

    def save(self, folder: ProgressFolder, batch: Batch, done: int) -> None:
        live = self.evaluation.live()
        sizes = list(map(self.evaluation.saved_size, live))
        folder.save_registers(batch, done, sizes, map(self.saved, live))

    def output(self, index: int, register: int) -> bytes:
        if register not in self._spill:
            return self.evaluation.output(index)
        self.evaluation.restore(register, self._spill.read(register))
        blob = self.evaluation.output(index)
        self.evaluation.drop(register)
        return blob

    def close(self) -> None:
        """Free the registers now, since a traceback may keep this alive beside the next batch."""
        for register in self.evaluation.live():
            self.evaluation.drop(register)

    def saved(self, register: int) -> bytes:
        on_disk = register in self._spill
        return self._spill.read(register) if on_disk else self.evaluation.save(register)

    def _move(self, move: Move) -> None:
        for register in move.dead:
            self._spill.forget(register)
        for register in move.out:
            if register not in self._spill:  # a register never changes, so one copy serves
                self._spill.write(register, self.evaluation.save(register))
            self.evaluation.drop(register)
        for register in move.back:
            self.evaluation.restore(register, self._spill.read(register))
