"""The `simulate` back end: a program's own instructions on plain slots, with modelled noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from fheformer import _native
from fheformer.ir.chebyshev import chebyshev_series
from fheformer.ir.embeddings import entry_count, looked_up
from fheformer.ir.native import choose_threads, native_parameters
from fheformer.ir.overflow import wrapped_slots
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.tables import look_up
from fheformer.ir.wiring import Wiring

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# EvalMod's measured noise on values in [-1, 1], in rescales' worth at the scale of its own primes.
# It grows with the message ratio and with the square of the range.
_EVAL_MOD_NOISE = 0.407
# A folded product's real part doubles its rescale's noise, and the conjugation adds its own.
_FOLDED_NOISE = math.sqrt(5)
_BATCH_SLOTS = 1 << 16  # slots of all the inputs that run together
_NOISE_POOL = 1 << 19
# Far past any health limit. Guards stop here, so that one input of a batch is flagged alone.
_OVERFLOW = 1e15


class Simulator:
    def __init__(self, program: Program, noise: bool = True, seed: int = 0) -> None:
        self._program = program
        self._dying = program.last_uses()
        self._random = np.random.default_rng(seed)
        # Drawing fresh normal numbers would take longer than the arithmetic.
        self._pool = self._random.standard_normal(_NOISE_POOL)

        recipe, parameters = program.recipe, native_parameters(program.recipe)
        # Rounding adds a uniform term per secret coefficient. A ciphertext that repeats has
        # independent noise in each copy, and decryption averages them.
        coefficient = math.sqrt((1 + 2 * parameters.degree / 3) / 12)
        slot = coefficient * math.sqrt(program.slots) * noise
        self._unit = slot / parameters.scale(0)
        self._pool *= self._unit
        amplified = _EVAL_MOD_NOISE * recipe.message_ratio * recipe.eval_mod_range**2
        self._eval_mod_noise = amplified * slot / recipe.high[0] if recipe.high else 0.0
        # As `sine_gain` in csrc/ckks/bootstrap.cpp, for a bound of 1.
        self._angle = 2 * math.pi / recipe.message_ratio
        self._sine_gain = (1 + self._angle**2 / 8) / self._angle
        # In the pool's units, for a period and a bound of 1.
        self._shrink_noise = 2 * parameters.scale(0) / recipe.low[0] / math.sqrt(program.slots)
        # A key's own noise, of deviation 3.2, counts where q0 is no smaller than the special prime.
        self._shrink_noise *= math.hypot(1, 3.2 * 1.5**0.5 * recipe.low[0] / recipe.special[0])
        self._table_noise = 0.0  # in turns
        if noise and any(step.op is Code.LOOK_UP for step in program.instructions):
            self._table_noise = _native.TableParameters(parameters).input_noise / _native.TABLE_SIZE
        self._parameters, self._noisy = parameters, noise
        self._health = _sums_of_guards(program)
        bits = np.cumsum(np.log2(np.array(recipe.low, float)))[recipe.base_primes - 1 :]
        self._capacities = 2 ** np.minimum(bits - 1, 200) / parameters.scale(0)  # by level
        self._entries: np.ndarray = np.zeros((0, 0), np.int64)
        self._matrices: dict[tuple[int, bytes, bytes], csr_array] = {}

    def infer(
        self,
        wiring: Wiring,
        hidden: np.ndarray,
        mask: np.ndarray,
        threads: int | None = None,
        entries: np.ndarray | None = None,
        heard: Callable[[float], None] | None = None,
    ) -> list[np.ndarray | None]:
        """Return each input's result, or None where it is out of range.

        `entries` are the tokens' places in the program's embeddings, if it has any. `heard` hears
        the share done.
        """
        step = max(1, _BATCH_SLOTS // self._program.slots // wiring.batch) * wiring.batch
        batches = [slice(start, start + step) for start in range(0, len(mask), step)]

        def answer(batch: slice, random: np.random.Generator) -> list[np.ndarray | None]:
            worker = copy(self)
            worker.draw_from(random)  # so that the noise does not depend on the threads' order
            slots = wiring.scatter(hidden[batch], mask[batch])
            outputs = worker.run(slots, None if entries is None else entries[batch])
            return wiring.gather(outputs[:, : self._program.answers])

        threads = choose_threads(threads)
        # Most of the time is in steps that BLAS's own threads would sit out.
        with (
            threadpool_limits(max(1, threads // max(len(batches), 1)), "blas"),
            ThreadPoolExecutor(threads) as pool,
        ):
            results: list[np.ndarray | None] = []
            for batch in pool.map(answer, batches, self._random.spawn(len(batches))):
                results += batch
                if heard is not None:
                    heard(min(len(results) / len(mask), 1))
            return results[: len(mask)]

    def draw_from(self, random: np.random.Generator) -> None:
        self._random = random

    def run(
        self,
        inputs: np.ndarray,
        entries: np.ndarray | None = None,
        observe: Callable[[Instruction, list[np.ndarray]], None] | None = None,
    ) -> np.ndarray:
        """From [batch, input ciphertexts, slots] to [batch, output ciphertexts, slots].

        `observe` sees each instruction with its outputs.
        """
        self._entries = self._entries if entries is None else entries
        registers = dict(enumerate(inputs.swapaxes(0, 1)))
        with np.errstate(all="ignore"):
            for instruction, dying in zip(self._program.instructions, self._dying, strict=True):
                values = self._execute(instruction, [registers[r] for r in instruction.inputs])
                registers.update(zip(instruction.outputs, values, strict=True))
                if observe is not None:
                    observe(instruction, values)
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
            case Code.JOIN:
                return [x + 1j * inputs[1]]
            case Code.BOOTSTRAP:
                return [self._bootstrap(one, attrs["period"], attrs["bound"]) for one in inputs]
            case Code.LOOK_UP:
                return [self._look_up(one, attrs["period"], attrs["table"]) for one in inputs]
            case Code.EXPAND:
                if "words" in attrs:
                    inputs = list(map(np.add, inputs, self._embeddings(attrs)))
                return list(map(self._expand, inputs, attrs["bounds"]))
            case Code.SHRINK:
                wraps = instruction.inputs[0] not in self._health
                return [self._shrink(x, attrs["period"], attrs["bound"], wraps)]
            case Code.DECIDE:
                return [self._decide(inputs, attrs)]
            case Code.ROTATE:
                exact = [np.roll(x, -attrs["steps"], axis=1)]
            case Code.TWICE_REAL:
                exact = [2 * x.real]
            case Code.TWICE_IMAGINARY:
                exact = [2 * x.imag]
            case Code.LOWER:
                exact = [x.copy()]
            case Code.MULTIPLY:
                exact = [x * inputs[1]]
                for left, right in zip(inputs[2::2], inputs[3::2], strict=True):
                    exact[0] += left * right
                self._overflow(exact[0], instruction.level)
            case Code.TRANSFORM:
                exact = self._transform(inputs, attrs["terms"], attrs["diagonals"])
            case Code.DENSE:
                roundings = _FOLDED_NOISE if attrs["folded"] else 1
                if (copies := attrs.get("copies", 1)) > 1:  # each is rotated from the one before
                    inputs = [self._add_noise(one.copy(), (copies / 2) ** 0.5) for one in inputs]
                products = _dense(inputs, attrs["weights"], attrs["columns"])
                return [self._add_noise(value, roundings) for value in products]
            case Code.POLYNOMIAL:
                exact = self._polynomial(x, attrs["coefficients"], attrs["guard_depth"])
        return list(map(self._add_noise, exact))

    def _repeated(self, row: np.ndarray) -> np.ndarray:
        return np.tile(row, self._program.slots // len(row))

    def _add_noise(self, value: np.ndarray, roundings: float = 1) -> np.ndarray:
        """Overwrites `value`, unless it must first be made contiguous."""
        value = np.ascontiguousarray(value)
        parts = value.reshape(-1).view(np.float64)
        for part in np.split(parts, range(_NOISE_POOL // 2, len(parts), _NOISE_POOL // 2)):
            noise = self._pool[self._random.integers(_NOISE_POOL // 2) :][: len(part)]
            part += noise if roundings == 1 else roundings * noise
        return value

    def _overflow(self, x: np.ndarray, level: int) -> None:
        """A product past the modulus leaves noise of that size in every slot."""
        capacity, parts = self._capacities[level], x.view(np.float64)
        if (lost := np.maximum(parts.max(axis=1), -parts.min(axis=1)) > capacity).any():
            x[lost] = self._random.uniform(-capacity, capacity, x[lost].shape)

    def _transform(
        self, inputs: list[np.ndarray], terms: np.ndarray, diagonals: np.ndarray
    ) -> list[np.ndarray]:
        if len(terms) == 1 and not terms.any():
            # Its rounding counts where a tiny factor scales a huge value down.
            rounding = math.sqrt(diagonals.shape[1] / 12) / self._parameters.scale(0) * self._noisy
            factor = diagonals[0] + self._random.normal(0, rounding, diagonals.shape[1])
            return [inputs[0] * self._repeated(factor)]
        # The diagonals are mostly zero, and every layer has much the same ones.
        key = (len(inputs), terms.tobytes(), diagonals.tobytes())
        if key not in self._matrices:
            self._matrices[key] = _matrix(terms, diagonals, len(inputs), self._program.slots)
        products = [self._matrices[key] @ one for one in np.hstack(inputs)]
        by_output = [product.reshape(-1, self._program.slots) for product in products]
        return list(np.stack(by_output, axis=1))

    def _polynomial(self, x: np.ndarray, table: np.ndarray, guard_depth: int) -> list[np.ndarray]:
        """The series is even(T_2) + x * odd(T_2). Noise in T_2 is the most amplified by far."""
        square = self._add_noise(2 * x * x - 1)
        odd = np.zeros((len(table) // 2 + 1, table.shape[1]))
        for k in reversed(range(len(table) // 2)):  # from 2 x T_2k = T_(2k+1) + T_(2k-1)
            odd[k] = (2 * table[2 * k + 1] - odd[k + 1]) / (1 if k else 2)
        periodic = square.reshape(len(x), -1, table.shape[1])
        even_part, odd_part = (chebyshev_series(periodic, c) for c in (table[::2], odd[:-1]))
        for _ in range(guard_depth - 1):
            square *= 2 * square
            square -= 1
        result = even_part.reshape(x.shape) + x * odd_part.reshape(x.shape)
        if (lost := ~(square < _OVERFLOW)).any():
            result[lost], square[lost] = 0, _OVERFLOW
        return [result, square]

    def _bootstrap(self, x: np.ndarray, period: int, bound: float) -> np.ndarray:
        """A value far past its bound wraps around, as the sine in EvalMod makes it."""
        lowered = _period_mean(x, period)
        variance = np.zeros_like(lowered)
        for span, noise in self._parameters.bootstrap_rounding(period, bound)[1]:
            squares = np.square(lowered).reshape(len(x), -1, span).mean(axis=2)
            variance += np.repeat(squares * noise**2, span, axis=1)
        if self._noisy:
            lowered += np.sqrt(variance) * self._add_noise(np.zeros_like(lowered), 1 / self._unit)
        bent = np.sin(lowered * (self._angle / bound)) * (self._sine_gain * bound)
        return self._raised(bent, bound)

    def _raised(self, x: np.ndarray, bound: float) -> np.ndarray:
        """Repeat one period, with the noise of a bootstrap's second half."""
        period = x.shape[1]
        if not self._noisy:
            return np.tile(x, self._program.slots // period)
        rounding = bound * self._parameters.bootstrap_rounding(period, bound)[0]
        x = np.tile(self._add_noise(x, rounding / self._unit), self._program.slots // period)
        return self._add_noise(x, math.hypot(bound * self._eval_mod_noise / self._unit, 1))

    def _look_up(self, x: np.ndarray, period: int, table: np.ndarray) -> np.ndarray:
        turns = _period_mean(x, period)
        turns += self._random.normal(0, self._table_noise, turns.shape)
        return self._raised(look_up(turns, table), _native.TABLE_AMPLITUDE / self._sine_gain)

    def _expand(self, x: np.ndarray, bound: float) -> np.ndarray:
        return self._raised(x.clip(-self._sine_gain * bound, self._sine_gain * bound), bound)

    def _embeddings(self, attrs: dict[str, Any]) -> list[np.ndarray]:
        """Each bit adds noise, and so does each token whose row shares TFHE's ring."""
        shared = self._parameters.tfhe_degree * attrs["rows"] * attrs["batch"] / 2 / attrs["period"]
        steps = (entry_count(attrs) - 1).bit_length() + shared
        angle = 2 * math.pi * self._parameters.selection_noise * steps**0.5 * self._noisy
        rows = zip(
            looked_up(attrs, self._entries, self._program.slots), attrs["bounds"], strict=True
        )
        return [self._random.normal(x, angle * self._sine_gain * bound) for x, bound in rows]

    def _decide(self, inputs: list[np.ndarray], attrs: dict[str, Any]) -> np.ndarray:
        def read(period: int, places: np.ndarray) -> np.ndarray:
            return np.hstack([_period_mean(x, period) for x in inputs])[:, places]

        scores = read(attrs["period"], attrs["places"])
        health = read(attrs["health_period"], attrs["health_places"])
        scores = (scores + attrs["bound"]) % (2 * attrs["bound"]) - attrs["bound"]
        if attrs["threshold"] is not None:
            scores = np.insert(scores, 0, attrs["threshold"], axis=1)
        turns = self._parameters.decision_noise(max(scores.shape[1], 2)) * self._noisy / 2**0.5
        winners = self._random.normal(scores, 2 * attrs["bound"] * turns).argmax(axis=1)
        healthy = np.abs(health).max(axis=1) <= attrs["health_limit"]
        healthy &= np.isfinite(scores).all(axis=1)
        return np.asarray((winners + 1) * healthy)[:, None]

    def _shrink(self, x: np.ndarray, period: int, bound: float, wraps: bool) -> np.ndarray:
        noisy = self._add_noise(_period_mean(x, period), bound * self._shrink_noise * period**0.5)
        return np.tile(wrapped_slots(noisy, bound) if wraps else noisy, x.shape[1] // period)


def _sums_of_guards(program: Program) -> set[int]:
    """Return the registers of the health value, which stays exact so that it names one input."""
    found: set[int] = set()
    for step in program.instructions:
        if step.op is Code.POLYNOMIAL:
            found.add(step.outputs[1])
        elif found.issuperset(step.inputs):
            found.update(step.outputs)
    return found


def _period_mean(x: np.ndarray, period: int) -> np.ndarray:
    return x.reshape(len(x), -1, period).mean(axis=1)


def _matrix(terms: np.ndarray, diagonals: np.ndarray, inputs: int, slots: int) -> csr_array:
    from scipy.sparse import csr_array  # which a client would wait for at every start

    rows, columns, values = [], [], []
    for (output, source, steps), diagonal in zip(terms, diagonals, strict=True):
        used = np.flatnonzero(np.tile(diagonal != 0, slots // len(diagonal))).astype(np.int32)
        rows.append(int(output) * slots + used)
        columns.append(int(source) * slots + (used + int(steps)) % slots)
        values.append(diagonal[used % len(diagonal)])
    shape = ((terms[:, 0].max() + 1) * slots, inputs * slots)
    return csr_array((np.hstack(values), (np.hstack(rows), np.hstack(columns))), shape)


def _dense(inputs: list[np.ndarray], weights: np.ndarray, columns: int) -> list[np.ndarray]:
    """In float32, like the weights and the model that the result is compared with."""
    rows = np.hstack([block.reshape(-1, columns) for block in inputs], dtype=np.float32)
    product = rows[:, : weights.shape[1]] @ weights.T
    padded = np.pad(product, ((0, 0), (0, -len(weights) % columns)))
    blocks = np.hsplit(padded, padded.shape[1] // columns)
    return [block.astype(np.float64, order="C").reshape(inputs[0].shape) for block in blocks]
