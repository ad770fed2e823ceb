"""Emits instructions on fresh registers. Levels come later, from the scheduler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import Any

import numpy as np

from fheformer.convert.pack.layout import Grid
from fheformer.ir.chebyshev import guard_depth
from fheformer.ir.program import Code, Instruction

# (output, input, offset) to one period of the diagonal.
Terms = Mapping[tuple[int, int, int], np.ndarray]


class Builder:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.path = ""
        self.health: int | None = None  # the sum of all guards so far
        self.guards = 0
        self._instructions: list[Instruction] = []
        self._registers = count()

    def register(self) -> int:
        return next(self._registers)

    def take(self) -> list[Instruction]:
        """Return what was emitted since the last call."""
        taken, self._instructions = self._instructions, []
        return taken

    def emit(self, op: Code, inputs: Sequence[int], outputs: int = 1, **attrs: Any) -> list[int]:
        results = [self.register() for _ in range(outputs)]
        self._instructions.append(Instruction(op, list(inputs), results, attrs, path=self.path))
        return list(results)

    def add(self, *terms: int) -> int:
        return reduce(lambda a, b: self.emit(Code.ADD, [a, b])[0], terms)

    def add_plain(self, x: int, constant: np.ndarray) -> int:
        if not constant.any():
            return x
        return self.emit(Code.ADD_PLAIN, [x], constant=_shortest([constant]))[0]

    def multiply_plain(self, x: int, factor: np.ndarray) -> int:
        return self.transform([x], {(0, 0, 0): factor})[0]

    def multiply(self, pairs: Iterable[tuple[int, int]]) -> int:
        """The sum of the pairs' products."""
        return self.emit(Code.MULTIPLY, [factor for pair in pairs for factor in pair])[0]

    def rotate(self, x: int, steps: int) -> int:
        if steps % self.grid.slots == 0:
            return x
        return self.emit(Code.ROTATE, [x], steps=steps)[0]

    def join(self, real: int, imaginary: int) -> int:
        return self.emit(Code.JOIN, [real, imaginary])[0]

    def twice_real(self, x: int) -> int:
        return self.emit(Code.TWICE_REAL, [x])[0]

    def window_sum(self, x: int, length: int, stride: int) -> int:
        """Each slot becomes the sum of `length` (a power of two) slots, `stride` apart."""
        for doubling in range(length.bit_length() - 1):
            x = self.add(x, self.rotate(x, stride << doubling))
        return x

    def transform(self, inputs: Sequence[int], terms: Terms) -> list[int]:
        indices = np.array(list(terms), dtype=np.int64)
        outputs = int(indices[:, 0].max()) + 1
        diagonals = _shortest(list(terms.values()))
        return self.emit(Code.TRANSFORM, inputs, outputs, terms=indices, diagonals=diagonals)

    def polynomial(self, x: int, coefficients: np.ndarray, least_guard: int, wide: bool) -> int:
        """Each ciphertext pays only for the highest degree among its own slots."""
        degree = int(np.flatnonzero(coefficients.any(axis=1)).max(initial=1))
        attrs = {
            "coefficients": _shortest(coefficients[: degree + 1]),
            "guard_depth": max(guard_depth(degree, wide), least_guard),
        }
        result, guard = self.emit(Code.POLYNOMIAL, [x], 2, **attrs)
        self.health = guard if self.health is None else self.add(self.health, guard)
        self.guards += 1
        return result


def _shortest(rows: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the rows as a table of their shortest common period, which encodes fastest."""
    table = np.array(rows)
    table = table.astype(np.result_type(table, np.float64))
    while (half := table.shape[1] // 2) and np.array_equal(table[:, :half], table[:, half:]):
        table = table[:, :half]
    return np.ascontiguousarray(table)
