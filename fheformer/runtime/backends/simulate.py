"""The model's own programs on plain slots, with modelled noise. Nothing is encrypted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature, compatible_with
from fheformer.ir.stages import START, route_name
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.generation.inputs import answer_wiring, turn_slots
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.simulator import Simulator
from fheformer.storage.messages import Turn
from fheformer.storage.model_files import ServerModel
from fheformer.system.progress import Progress

_TOKENS_AT_ONCE = 1 << 14
_Results = list[np.ndarray | None]


class _TurnRequest(NamedTuple):
    turn: Turn
    groups: list[np.ndarray]


class SimulateBackend(Backend):
    name, feature, simulated = "simulate", Feature.SIMULATE, True
    supports = compatible_with(Feature.SIMULATE)

    seed = 0

    def batches_at_once(self, streamed: bool) -> int:
        info = self.client_half.info
        return max(_TOKENS_AT_ONCE // info.max_length // info.batch_size, 2)

    def open(self, server_half: ServerModel | None, batches: int) -> None:
        assert server_half is not None
        self.client_half.require_every_label()
        self._stages, self._cache = server_half.stages, dict[str, np.ndarray]()
        routes = self._stages.linked.items()
        self._simulators = {name: Simulator(program, seed=self.seed) for name, program in routes}

    def encrypt(self, inputs: Prepared) -> Prepared:
        return inputs

    def encrypt_turn(
        self, ids: Sequence[int], turn: Turn, count: int, source: Sequence[int]
    ) -> _TurnRequest:
        groups = turn_slots(self.client_half, ids, not turn.number, count, source)
        return _TurnRequest(turn, [slots for _, slots in groups])

    def evaluate(self, request: Prepared | _TurnRequest, progress: Progress) -> _Results:
        if isinstance(request, _TurnRequest):
            return self._take_turn(*request)
        half, mask = self.client_half, request.attention_mask
        hidden, entries = half.adapter.embed(request), half.entries(request)
        simulator, heard = self._simulators[START], progress if callable(progress) else None
        return simulator.infer(half.wiring, hidden, mask, self.threads, entries, heard)

    def decrypt(self, response: _Results, request: object) -> Outputs:
        return Outputs(response, self.client_half.wiring.output_shape, info=self.client_half.info)

    def _take_turn(self, turn: Turn, groups: list[np.ndarray]) -> _Results:
        state, answers = dict(self._cache) if turn.number else {}, []
        for group in groups:
            program = self._stages.linked[route := route_name(not state, turn.picks)]
            carried = (state.get(name, np.zeros(program.slots)) for name in program.carried)
            (outputs,) = self._simulators[route].run(np.stack([*group, *carried])[None])
            answers.append(outputs[: program.answers])
            state.update(zip(program.kept, outputs[program.answers :], strict=True))
        self._cache = {name: state[name] for name in self._stages.cached}
        return answer_wiring(self.client_half, turn.picks).gather(np.array(answers))
