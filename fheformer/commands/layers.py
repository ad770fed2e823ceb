"""`run --compare`: one input, layer by layer, plain against simulated against decrypted.

Only this process can do that, since it holds both the secret key and the server's registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fheformer.convert.options import ConversionOptions
from fheformer.convert.probes import OUTPUT_PROBE, probe_names
from fheformer.errors import InputError
from fheformer.inputs.adapter import Prepared
from fheformer.ir.program import Code, Instruction
from fheformer.ir.tasks import GENERATION
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.model import FHEModel
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.execution.stepper import Taps
from fheformer.runtime.simulator import Simulator
from fheformer.sources import Source
from fheformer.storage.record import relative_error, root_mean_square
from fheformer.system.packages import require_converter

_LOUD_GUARD = 2.0  # a guard is at most 1 inside its domain
_ADVICE = {
    "range": "The input to a polynomial here leaves its domain: convert again with texts like this "
    "one in `calibration`.",
    "approximation": "The simulation is off too, so the cause is a polynomial, a table or the "
    "modelled noise, here or just before: lower `tolerance`, or check your own approximation.",
    "encryption": "The simulation is right here and the ciphertext is not: please report it, with "
    "what `fheformer env` prints.",
}
_Slots = dict[int, np.ndarray]  # by register


class LayerComparison:
    """Runs the plain model and the simulation at once. `taps` then collects what is decrypted."""

    def __init__(self, model: FHEModel, tokens: Prepared, reference: Source | None) -> None:
        self._model, self._program = model, model.server_half.stages.start
        if not self._program.probes:
            raise InputError(
                "this model was converted without what `compare=True` reads: convert it again"
            )
        self._wanted = {register for probe in self._program.probes.values() for register in probe}
        self._plain = self._plain_values(tokens, reference)
        self._simulated: _Slots = {}
        self._decrypted: _Slots = {}
        self._escape: Instruction | None = None  # the first polynomial whose guard went off
        slots, entries = model.client_half.input_slots(tokens), model.client_half.entries(tokens)
        self._simulated.update(enumerate(slots))
        simulated = Simulator(self._program).run(slots[None], entries, self._observe)
        self._flagged = (
            model.client_half.wiring.gather(simulated[:, : self._program.answers])[0] is None
        )
        self._text_rows = np.flatnonzero(tokens.attention_mask[0])

    def taps(self, client: BaseClient) -> Taps:
        def keep(register: int, saved: bytes) -> None:
            self._decrypted[register] = client.read_register(saved)

        taps: dict[int, dict[int, Callable[[bytes], None]]] = defaultdict(dict)
        for done, step in enumerate(self._program.instructions, 1):
            for register in self._wanted.intersection(step.outputs):
                taps[done][register] = partial(keep, register)
        return taps

    def report(self) -> dict[str, Any]:
        layers = [
            {
                "name": name,
                "plain_size": root_mean_square(plain),
                "simulated_error": self._error(self._simulated, name),
                "decrypted_error": self._error(self._decrypted, name),
            }
            for name, plain in self._plain.items()
        ]
        return {"layers": layers, "first_wrong": self._first_wrong(layers)}

    def _plain_values(self, tokens: Prepared, reference: Source | None) -> dict[str, np.ndarray]:
        require_converter("`compare=True`")
        from fheformer.convert.converter import TRACE  # these import torch
        from fheformer.convert.recording import text_values
        from fheformer.convert.state import Conversion

        info, probes = self._model.info, self._program.probes
        checkpoint = self._model.plain_model(reference)
        fresh = Conversion(checkpoint, ConversionOptions(activation=info.activation))
        traced = fresh.after(TRACE, max_length=info.max_length)
        graph = traced.graph
        nodes = {name: node for node, name in probe_names(graph).items()}
        nodes[OUTPUT_PROBE] = graph.output
        columns = self._program.slots // graph.tokens
        if any(
            name not in nodes or len(probe) != -(-nodes[name].shape[1] // columns)
            for name, probe in probes.items()
        ):
            raise InputError(
                f"the layers of {checkpoint.source} are not this conversion's: give `reference` "
                "the model that was converted"
            )
        inputs = traced.padded(traced.adapter.embed(tokens), tokens.attention_mask)
        values = text_values(graph, set(nodes.values()), *inputs)
        if info.task == GENERATION:
            values[graph.output] = values[graph.output][-1:]
        return {name: values[node] for name, node in nodes.items() if name in probes}

    def _observe(self, step: Instruction, values: list[np.ndarray]) -> None:
        for register, value in zip(step.outputs, values, strict=True):
            if register in self._wanted:
                self._simulated[register] = value[0].real.copy()
        if step.op is Code.POLYNOMIAL and self._escape is None and values[1].max() > _LOUD_GUARD:
            self._escape = step

    def _tensor(self, slots: Mapping[int, np.ndarray], name: str) -> np.ndarray:
        rows, (count, features) = self._model.client_half.wiring.rows, self._plain[name].shape
        grid = np.hstack([slots[block].reshape(rows, -1) for block in self._program.probes[name]])
        return grid[self._text_rows[:count], :features]

    def _error(self, slots: _Slots, name: str) -> float | None:
        if not slots.keys() >= set(self._program.probes[name]):
            return None
        return relative_error(self._tensor(slots, name), self._plain[name])

    def _first_wrong(self, layers: list[dict[str, Any]]) -> dict[str, str] | None:
        """Nothing is wrong if the output meets the tolerance. Otherwise the first layer whose
        error is over the tolerance as a share of its size, or over half of the worst layer's.
        """
        if self._flagged and self._escape is not None:
            return {"name": self._escape.path, "cause": "range", "advice": _ADVICE["range"]}
        tolerance = self._model.info.self_check.tolerance or NOMINAL_TOLERANCE
        side = "simulated_error" if layers[-1]["decrypted_error"] is None else "decrypted_error"
        slots = self._simulated if side == "simulated_error" else self._decrypted
        if np.abs(self._tensor(slots, OUTPUT_PROBE) - self._plain[OUTPUT_PROBE]).max() <= tolerance:
            return None
        limit = min(tolerance, max(layer[side] for layer in layers) / 2)
        first = next(layer for layer in layers if layer[side] >= limit)
        cause = "encryption" if first[side] > 4 * first["simulated_error"] else "approximation"
        return {"name": first["name"], "cause": cause, "advice": _ADVICE[cause]}
