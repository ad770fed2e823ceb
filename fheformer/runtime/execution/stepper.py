"""One batch's way through a program, with pauses to spill registers and to save its progress."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.runtime.execution.caches import State
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.runtime.execution.routes import Route
from fheformer.runtime.execution.spill_file import SpillFile
from fheformer.runtime.execution.spill_plan import Move, limb_bytes
from fheformer.system.progress import Advance

Inputs = tuple[list[bytes], list[bytes]]  # the request's, and the carried ones
# For a comparison: so many instructions into a batch, a function gets its register.
Taps = Mapping[int, Mapping[int, Callable[[bytes], None]]]


class Stepper:
    """`start` counts the instructions that were found done in `folder`."""

    def __init__(
        self,
        executor: _native.Executor,
        route: Route,
        inputs: Inputs,
        room: int,
        folder: ProgressFolder | None,
    ) -> None:
        request, carried = inputs
        self._evaluation_from = partial(_native.Evaluation, executor, request, carried=carried)
        self._route, self._room, self._folder = route, room, folder
        self._spills, page = room < route.plan.peak, limb_bytes(route.program.recipe.log_degree)
        self._spare_limbs = max(min(room, route.plan.most) - route.plan.peak, 0) // page
        self.spill = SpillFile(folder.path if folder else None, page)
        self.evaluation, self.start = self._evaluation_from(0), 0

    def run(
        self, batch: Batch, taps: Taps, report: Advance, waits: bool
    ) -> tuple[list[bytes], State]:
        """Return the batch's answer, and what it keeps. It `waits` after each step, if asked."""
        route, folder, steps = self._route, self._folder, len(self._route.work)
        if folder and self._resume(folder, batch):
            report(self.start, skipped=True)
        stops = sorted({*(route.layer_ends if folder else ()), *taps, *range(steps * waits), steps})
        ahead = [(stop, None) for stop in stops if stop > self.start]
        moves = route.plan.moves(self._room, self.start, self.evaluation.live())
        pauses = ((move.before, move) for move in (moves if self._spills else ()))
        for done, move in heapq.merge(ahead, pauses, key=lambda pause: pause[0]):
            self.evaluation.run(done, report, self._spare_limbs)
            if move is not None:
                self._move(move)
                continue
            for register, tap in taps.get(done, {}).items():
                tap(self._saved(register))
            if folder and done < steps:
                live = self.evaluation.live()
                sizes = list(map(self.evaluation.saved_size, live))
                folder.save_registers(batch, done, sizes, map(self._saved, live))
        program = route.program
        answer = list(map(self._output, range(program.answers)))
        kept = map(self._saved, program.outputs[program.answers :])
        return answer, dict(zip(program.kept, kept, strict=True))

    def close(self) -> None:
        """Free the registers now, since a traceback may keep this alive beside the next batch."""
        self.spill.close()
        for register in self.evaluation.live():
            self.evaluation.drop(register)

    def _resume(self, folder: ProgressFolder, batch: Batch) -> bool:
        """Go on from the folder's registers, if they are this batch's and whole."""
        live: list[int] = []
        with suppress(FormatError, InputError):
            with folder.registers(batch) as (done, blobs):
                evaluation = self._evaluation_from(done)
                for register, blob in zip(live := evaluation.live(), blobs, strict=True):
                    evaluation.restore(register, blob)
                    if self._spills:
                        evaluation.drop(register)
                        self.spill.write(register, blob)
            self.evaluation, self.start = evaluation, done
            return True
        for register in live:
            self.spill.forget(register)
        return False

    def _output(self, index: int) -> bytes:
        if (register := self._route.program.outputs[index]) not in self.spill:
            return self.evaluation.output(index)
        self.evaluation.restore(register, self.spill.read(register))
        blob = self.evaluation.output(index)
        self.evaluation.drop(register)
        return blob

    def _saved(self, register: int) -> bytes:
        on_disk = register in self.spill
        return self.spill.read(register) if on_disk else self.evaluation.save(register)

    def _move(self, move: Move) -> None:
        for register in move.dead:
            self.spill.forget(register)
        for register in move.out:
            if register not in self.spill:  # a register never changes, so one copy serves
                self.spill.write(register, self.evaluation.save(register))
            self.evaluation.drop(register)
        for register in move.back:
            self.evaluation.restore(register, self.spill.read(register))
