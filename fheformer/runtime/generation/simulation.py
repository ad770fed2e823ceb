"""A decoder's programs on plain slots, with modelled noise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fheformer.ir.program import Code, Program
from fheformer.ir.wiring import Wiring
from fheformer.runtime.generation.inputs import answer_wiring, turn_slots
from fheformer.runtime.generation.stages import run_turn
from fheformer.runtime.simulator import Simulator
from fheformer.storage.model_files import ClientModel


class SimulatedConversation:
    watched = False

    def __init__(self, model: ClientModel, programs: Mapping[str, Program], seed: int = 0) -> None:
        self._model, self._programs = model, programs
        self._simulators = {name: Simulator(each, seed=seed) for name, each in programs.items()}
        self._cache: dict[str, np.ndarray] = {}

    def turn(self, ids: Sequence[int], first: bool, picks: int) -> list[np.ndarray | None]:
        if first:
            self._cache = {}
        groups = [list(slots) for _, slots in turn_slots(self._model, ids, first, picks or 1)]
        answers = run_turn(self._programs, self._run, groups, self._cache, picks > 0)
        return answer_wiring(self._model, picks > 0).gather(np.array(list(answers)))

    def _run(
        self, name: str, inputs: Sequence[np.ndarray], kept: list[np.ndarray | None]
    ) -> list[np.ndarray]:
        zero = np.zeros(self._programs[name].slots)
        slots = np.stack([*inputs, *(zero if value is None else value for value in kept)])
        return list(self._simulators[name].run(slots[None])[0])


def logits_at_every_position(
    programs: Mapping[str, Program], wiring: Wiring, hidden: np.ndarray, mask: np.ndarray
) -> Iterator[np.ndarray | None]:
    """Yield [tokens, vocabulary] for each text, or None if it is out of range.

    A prompt's program computes all its rows, and the head treats each as it would the last.
    """
    prefill, head = programs["prefill"], programs["head"]
    shrinks = [step for step in head.instructions if step.op is Code.SHRINK]
    whole = replace(
        head,
        instructions=head.instructions[: -len(shrinks)],
        outputs=[s.inputs[0] for s in shrinks],
    )
    first, second = Simulator(prefill), Simulator(whole)
    rows = [1 + index for index, name in enumerate(prefill.kept) if name.startswith("rows/")]
    for text, keep in zip(hidden, mask, strict=True):
        outputs = first.run(wiring.scatter(text[None], keep[None]))
        if not abs(outputs[0, 0, 0]) <= wiring.health_limit:
            yield None
            continue
        blocks = second.run(outputs[:, rows])[0].reshape(len(shrinks), wiring.rows, -1)
        logits = np.hstack(list(blocks[:, : keep.sum()]), dtype=np.float32)
        yield wiring.on_grid(logits[:, : wiring.results.size])
