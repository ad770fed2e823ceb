"""How an encrypted embedder's response goes straight into the product with the documents.

A response is a polynomial m in a small ring, and slot j of it is the sum over k of
m_k cos(2 pi 5^j k / 4p), for a period p. That is linear, so the documents take the transform in
the clear, and the server weighs the response's coefficients as it would a client's vector.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fheformer import _native
from fheformer.ir.native import choose_kernel
from fheformer.ir.program import Code, Program
from fheformer.ir.recipe import Recipe
from fheformer.ir.wiring import Wiring
from fheformer.search.products import VECTOR_SCALE
from fheformer.storage.model_files import ClientModel, ServerModel, model_id

_LENGTH_ROOM = 3.0  # a query's embedding may be this many times the longest that was seen
_EXPANDED_NOISE = 2000.0  # a coefficient's deviation, after every level of the expansion
_LEAST_DEGREE = 1 << 9


class Feed:
    def __init__(self, recipe: Recipe, wiring: Wiring) -> None:
        self._recipe = recipe
        self._blocks, self._slots = np.divmod(wiring.results[0], wiring.slots)
        self.outputs: list[int] = np.unique(self._blocks).tolist()  # the ciphertexts that count
        self.periods = [wiring.shapes[block][0] for block in self.outputs]
        self.bound = wiring.shapes[self.outputs[0]][1]

    def ring(self, threads: int) -> _native.SmallRing:
        recipe = self._recipe
        degree = max(recipe.response_degree, 2 * max(self.periods), _LEAST_DEGREE)
        return _native.SmallRing(degree, recipe.low[0], recipe.insecure, choose_kernel(), threads)

    def transform(self) -> np.ndarray:
        """Return [features, coefficients]. Real slots make m_(2p - k) equal -m_k."""
        parts = []
        for block, period in zip(self.outputs, self.periods, strict=True):
            turns = np.array([pow(5, int(slot), 4 * period) for slot in self._slots])
            part = 2 * np.cos(np.outer(turns, np.arange(period)) * (np.pi / (2 * period)))
            part[:, 0] = 1
            parts.append(part * (self._blocks == block)[:, None])
        return np.hstack(parts).astype(np.float32)

    def best_gain(self) -> float:
        """Return the documents' scale at which their rounding and the noise cost a score alike."""
        spread, degree = math.sqrt(2 * max(self.periods)), self.ring(1).degree
        noise = 2 * _LENGTH_ROOM * math.sqrt(degree) * _EXPANDED_NOISE / self._recipe.low[0]
        return min(math.sqrt(12**-0.5 / noise), VECTOR_SCALE) / spread

    def unit(self, gain: float) -> float:
        """Return what a product of 1 decrypts to."""
        return float(gain * 2**_native.SEARCH_RESPONSE_BITS / (2 * self.bound))


def with_room(
    client: ClientModel, server: ServerModel, longest: float
) -> tuple[ClientModel, ServerModel, float]:
    """Scale a model's outputs down, so that their product with a document does not wrap.

    `longest` is the length of its longest embedding. Also return the documents' gain.
    """
    feed = Feed(client.info.recipe, client.wiring)
    shapes, gain = list(client.wiring.shapes), feed.best_gain()
    bound = max(gain * _LENGTH_ROOM * longest, *(shapes[block][1] for block in feed.outputs))
    for block in feed.outputs:
        shapes[block] = shapes[block][0], bound
    ((name, program),) = server.stages.programs.items()
    stages = replace(server.stages, programs={name: _bounded(program, feed.outputs, bound)})
    wiring = replace(client.wiring, shapes=shapes)
    identity = model_id(client.adapter, wiring, {}, stages)
    info = replace(client.info, model_id=identity, program_id="")
    client = replace(client, info=info, wiring=wiring).rounded().identified()
    return client, replace(server, info=client.info, stages=stages), gain


def _bounded(program: Program, outputs: list[int], bound: float) -> Program:
    registers = {program.outputs[number] for number in outputs}
    steps = [
        replace(step, attrs={**step.attrs, "bound": bound})
        if step.op is Code.SHRINK and step.outputs[0] in registers
        else step
        for step in program.instructions
    ]
    return replace(program, instructions=steps)
