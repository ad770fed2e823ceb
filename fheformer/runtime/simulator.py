"""The `simulate` back end: a program's own instructions on plain slots, with modelled noise."""

from __future__ import annotations

import math

import numpy as np

from fheformer import _native
from fheformer.ir.chebyshev import chebyshev_series
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.wiring import Wiring
from fheformer.runtime.native import native_parameters

# EvalMod's measured noise on values in [-1, 1], in rescales' worth at a scale of 2^40.
_BOOTSTRAP_NOISE = 45.0
_BATCH_SLOTS = 1 << 17  # slots of all the inputs that run together
_NOISE_POOL = 1 << 19


class Simulator:
    def __init__(self, program: Program, noise: bool = True, seed: int = 0) -> None:
        self._program = program
        self.batch_size = max(1, _BATCH_SLOTS // program.slots)
        self._dying = program.last_uses()
        self._random = np.random.default_rng(seed)
        # Drawing fresh normal numbers would take longer than the arithmetic.
        self._pool = self._random.standard_normal(_NOISE_POOL)

        parameters = native_parameters(program.parameters)
        # Rounding adds a uniform term per secret coefficient. A ciphertext that repeats has
        # independent noise in each copy, and decryption averages them.
        coefficient = math.sqrt((1 + 2 * parameters.degree / 3) / 12)
        slot = coefficient * math.sqrt(program.slots) * noise
        self._rounding = slot / parameters.scale(0)
        self._bootstrap_noise = _BOOTSTRAP_NOISE * slot / 2**40

    def infer(
        self, wiring: Wiring, hidden: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray | None]:
        """Return each input's result, or None where it is out of range."""
        step, results = self.batch_size, []
        for start in range(0, len(mask), step):
            inputs = wiring.scatter(hidden[start : start + step], mask[start : start + step])
            results += wiring.gather(self.run(inputs))
        return results

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """From [batch, input ciphertexts, slots] to [batch, output ciphertexts, slots]."""
        registers = dict(enumerate(inputs.swapaxes(0, 1)))
        # An input out of range overflows here as it does under encryption, and is flagged alike.
        with np.errstate(all="ignore"):
            for instruction, dying in zip(self._program.instructions, self._dying, strict=True):
                values = self._execute(instruction, [registers[r] for r in instruction.inputs])
                registers.update(zip(instruction.outputs, values, strict=True))
                for register in dying:
                    del registers[register]
        return np.stack([registers[register] for register in self._program.outputs], axis=1)

    def _execute(self, instruction: Instruction, inputs: list[np.ndarray]) -> list[np.ndarray]:
        attrs, x = instruction.attrs, inputs[0]
        match instruction.op:
            case Code.ADD:
                return [x + inputs[1]]
            case Code.ADD_PLAIN:
                return [x + self._repeated(attrs["constant"][0])]
            case Code.BOOTSTRAP:
                return [self._bootstrap(one, attrs["period"], attrs["bound"]) for one in inputs]
            case Code.ROTATE:
                exact = [np.roll(x, -attrs["steps"], axis=1)]
            case Code.LOWER:
                exact = [x]
            case Code.MULTIPLY:
                exact = [np.sum([a * b for a, b in zip(inputs[::2], inputs[1::2], strict=True)], 0)]
            case Code.TRANSFORM:
                exact = [np.zeros_like(x) for _ in instruction.outputs]
                for (to, source, steps), row in zip(
                    attrs["terms"], attrs["diagonals"], strict=True
                ):
                    exact[to] += np.roll(inputs[source], -steps, axis=1) * self._repeated(row)
            case Code.DENSE:
                exact = _dense(inputs, attrs["weights"], attrs["columns"])
            case Code.POLYNOMIAL:
                exact = self._polynomial(x, attrs["coefficients"], attrs["guard_depth"])
        return [self._noisy(value, self._rounding) for value in exact]

    def _repeated(self, row: np.ndarray) -> np.ndarray:
        return np.tile(row, self._program.slots // len(row))

    def _noisy(self, value: np.ndarray, deviation: float) -> np.ndarray:
        start = self._random.integers(max(_NOISE_POOL - value.size, 1))
        return value + deviation * np.resize(self._pool[start : start + value.size], value.shape)

    def _polynomial(self, x: np.ndarray, table: np.ndarray, guard_depth: int) -> list[np.ndarray]:
        """The series is even(T_2) + x * odd(T_2). Noise in T_2 is the most amplified by far."""
        square = self._noisy(2 * x * x - 1, self._rounding)
        odd = np.zeros((len(table) // 2 + 1, table.shape[1]))
        for k in reversed(range(len(table) // 2)):  # from 2 x T_2k = T_(2k+1) + T_(2k-1)
            odd[k] = (2 * table[2 * k + 1] - odd[k + 1]) / (1 if k else 2)
        periodic = square.reshape(len(x), -1, table.shape[1])
        even_part, odd_part = (chebyshev_series(periodic, c) for c in (table[::2], odd[:-1]))
        for _ in range(guard_depth - 1):
            square = 2 * square * square - 1
        return [even_part.reshape(x.shape) + x * odd_part.reshape(x.shape), square]

    def _bootstrap(self, x: np.ndarray, period: int, bound: float) -> np.ndarray:
        """A value far past its bound wraps around, as the sine in EvalMod makes it."""
        angle = 2 * math.pi / _native.MESSAGE_RATIO
        mean = x.reshape(len(x), -1, period).mean(axis=1)
        bent = np.sin(mean * (angle / bound)) * (bound / angle * (1 + angle**2 / 8))
        return self._noisy(np.tile(bent, x.shape[1] // period), bound * self._bootstrap_noise)


def _dense(inputs: list[np.ndarray], weights: np.ndarray, columns: int) -> list[np.ndarray]:
    rows = np.hstack([block.reshape(-1, columns) for block in inputs])
    product = rows[:, : weights.shape[1]] @ weights.T
    padded = np.pad(product, ((0, 0), (0, -len(weights) % columns)))
    return [
        block.reshape(inputs[0].shape) for block in np.hsplit(padded, padded.shape[1] // columns)
    ]
