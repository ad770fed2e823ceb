"""OpenFHE as a session's back end."""

from __future__ import annotations

from typing import Any

from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature, compatible_with
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.openfhe.arithmetic import Ciphertext
from fheformer.runtime.backends.openfhe.library import load
from fheformer.runtime.backends.openfhe.sides import BothSides
from fheformer.runtime.outputs import Outputs
from fheformer.storage.model_files import ServerModel


class OpenFHEBackend(Backend):
    name, feature, supports = "openfhe", Feature.OPENFHE, compatible_with(Feature.OPENFHE)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        load(self.threads)

    def open(self, server_half: ServerModel | None, batches: int) -> None:
        assert server_half is not None
        self._sides = BothSides(server_half.stages.start, self.threads, self.progress)

    def encrypt(self, inputs: Prepared) -> list[Ciphertext]:
        return self._sides.encrypt(self.client_half.input_slots(inputs))

    def evaluate(self, request: list[Ciphertext], progress: bool) -> list[Ciphertext]:
        response = self._sides.evaluate(request, progress)
        self.facts.update(self._sides.facts())
        return response

    def decrypt(self, response: list[Ciphertext], request: object) -> Outputs:
        wiring, info = self.client_half.wiring, self.client_half.info
        results = wiring.gather(self._sides.decrypt(response)[None])
        return Outputs(results, wiring.results.shape, info=info)
