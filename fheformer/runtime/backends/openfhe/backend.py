"""OpenFHE as a session's back end: a secret key here, and an executor that is not given it."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from typing import Any

import numpy as np

from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature, compatible_with
from fheformer.ir.program import Code, Program
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.openfhe.arithmetic import Arithmetic, Ciphertext
from fheformer.runtime.backends.openfhe.chain import Chain
from fheformer.runtime.backends.openfhe.executor import execute, input_levels
from fheformer.runtime.backends.openfhe.library import load
from fheformer.runtime.backends.openfhe.routes import Routes
from fheformer.runtime.outputs import Outputs
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import require_memory
from fheformer.system.progress import progress_bar

_SHORTCUTS = 4
_KEYS_PER_SLOT_BIT = 2.2  # measured, with the bootstrap's own
_WORKING_KEYS = 12  # ciphertexts, a bootstrap's scratch and the allocator's slack, in keys
_live: set[str] = set()  # the tags of keys in use


class OpenFHEBackend(Backend):
    name, feature, supports = "openfhe", Feature.OPENFHE, compatible_with(Feature.OPENFHE)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._library = load(self.threads)

    def open(self, server_half: ServerModel | None, batches: int) -> None:
        assert server_half is not None
        self.make_keys(server_half.stages.start)

    def make_keys(self, program: Program) -> None:
        self._program, self._levels = program, input_levels(program)
        self._chain = chain = Chain.choose(self._library, program)
        keys = int(_KEYS_PER_SLOT_BIT * (chain.slots.bit_length() - 1)) + _SHORTCUTS
        needed = (keys + _WORKING_KEYS) * chain.key_bytes + chain.table_bytes
        require_memory(needed, "running this model on OpenFHE")
        if self.progress:
            print("Making OpenFHE's keys; at 128 bits that takes minutes.", file=sys.stderr)
        self._context = context = chain.make_context(self._library)
        self._secret = context.KeyGen().secretKey
        tag = self._secret.GetKeyTag()
        _live.add(tag)
        weakref.finalize(self, _release, self._library, context, tag).atexit = False
        self._arithmetic = Arithmetic(context, chain, tag, self._evaluation_keys(tag))

    def encrypt(self, inputs: Prepared) -> list[Ciphertext]:
        return self.encrypt_slots(self.client_half.input_slots(inputs))

    def encrypt_slots(self, slots: np.ndarray) -> list[Ciphertext]:
        """`slots` is [input ciphertexts, slots]."""
        plaintexts = map(self._arithmetic.encode, slots, self._levels)
        return [self._context.Encrypt(self._secret, plaintext) for plaintext in plaintexts]

    def evaluate(self, request: list[Ciphertext], progress: bool) -> list[Ciphertext]:
        steps, self._arithmetic.key_switches = self._program.instructions, 0
        work = [step.work * (step.op is not Code.EXPAND) for step in steps]
        with progress_bar("Evaluating", work, progress) as advance:
            response = execute(self._program, self._arithmetic, request, advance)
        self.facts.update(self._own_facts())
        return response

    def decrypt(self, response: list[Ciphertext], request: object) -> Outputs:
        wiring, info = self.client_half.wiring, self.client_half.info
        results = wiring.gather(self.decrypt_slots(response)[None])
        return Outputs(results, wiring.output_shape, info=info)

    def decrypt_slots(self, outputs: list[Ciphertext]) -> np.ndarray:
        """Return [output ciphertexts, slots]."""
        plaintexts = (self._context.Decrypt(self._secret, output) for output in outputs)
        return np.real([plaintext.GetCKKSPackedValue() for plaintext in plaintexts])

    def _own_facts(self) -> dict[str, Any]:
        """What a report says differently of this back end. The sizes are those in memory."""
        chain, program = self._chain, self._program
        return {
            "kernel": "OpenFHE's",
            "ring_degree": chain.degree,
            "log_qp": chain.log_qp,
            "bootstraps": sum(step.op is Code.BOOTSTRAP for step in program.instructions),
            "key_switches": self._arithmetic.key_switches,
            "bytes": {
                "evaluation_keys": (len(self._arithmetic.routes.keyed) + 2) * chain.key_bytes,
                "request": 2 * sum(map(chain.polynomial_bytes, self._levels)),
                "response": 2 * len(program.outputs) * chain.polynomial_bytes(0),
            },
        }

    def _evaluation_keys(self, tag: str) -> Routes:
        context, secret, slots = self._context, self._secret, self._chain.slots
        order = 2 * self._chain.degree
        context.EvalMultKeyGen(secret)
        if self._chain.stages:
            context.EvalBootstrapKeyGen(secret, slots)
        else:
            context.EvalAutomorphismKeyGen(secret, [order - 1])
            context.EvalRotateKeyGen(secret, [1 << bit for bit in range(slots.bit_length() - 1)])
        made = set(context.GetExistingEvalAutomorphismKeyIndices(tag))
        keyed = [steps for steps in range(order // 4) if pow(5, steps, order) in made]
        rotations = (step for step in self._program.instructions if step.op is Code.ROTATE)
        uses = Counter(step.attrs["steps"] % slots for step in rotations)
        shortcuts = Routes(keyed, slots).shortcuts(uses, _SHORTCUTS)
        context.EvalRotateKeyGen(secret, shortcuts)
        return Routes(keyed + shortcuts, slots)


def _release(library: Any, context: Any, tag: str) -> None:
    """OpenFHE keeps all keys in global tables, which Python can only clear whole."""
    _live.remove(tag)
    if not _live:
        library.ClearEvalMultKeys()
        context.ClearEvalAutomorphismKeys()
        library.ReleaseAllContexts()
