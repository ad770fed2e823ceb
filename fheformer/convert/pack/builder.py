"""Emits instructions on fresh registers. Levels come later, from the scheduler."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np

from fheformer.convert.pack.layout import Grid
from fheformer.ir.chebyshev import guard_depth
from fheformer.ir.first_rules import first_giant_step
from fheformer.ir.program import Code, Instruction
from fheformer.ir.splits import transform_counts

# (output, input, offset) to one period of the diagonal.
Terms = Mapping[tuple[int, int, int], np.ndarray]


class Builder:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.path = ""
        self.units: dict[int, int] = {}  # as `together` groups them, by first output
        self._tables: dict[tuple[object, ...], np.ndarray] = {}
        self._instructions: list[Instruction] = []
        self._registers = count()

    def register(self) -> int:
        return next(self._registers)

    def take(self) -> list[Instruction]:
        """Return what was emitted since the last call."""
        taken, self._instructions = self._instructions, []
        return taken

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is emitted inside will run in this order, with nothing in between."""
        start = len(self._instructions)
        yield
        firsts = [instruction.outputs[0] for instruction in self._instructions[start:]]
        self.units.update(dict.fromkeys(firsts, firsts[0]))

    def emit(self, op: Code, inputs: Sequence[int], outputs: int = 1, **attrs: Any) -> list[int]:
        results = [self.register() for _ in range(outputs)]
        self._instructions.append(Instruction(op, list(inputs), results, attrs, path=self.path))
        return list(results)

    def add(self, *terms: int) -> int:
        return reduce(lambda a, b: self.emit(Code.ADD, [a, b])[0], terms)

    def add_plain(self, x: int, constant: np.ndarray) -> int:
        if not constant.any():
            return x
        return self.emit(Code.ADD_PLAIN, [x], constant=self._table([constant]))[0]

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

    def twice_imaginary(self, x: int) -> int:
        return self.emit(Code.TWICE_IMAGINARY, [x])[0]

    def window_sum(self, x: int, length: int, stride: int) -> int:
        """Each slot becomes the sum of `length` (a power of two) slots, `stride` apart."""
        for doubling in range(length.bit_length() - 1):
            x = self.add(x, self.rotate(x, stride << doubling))
        return x

    def transform(self, inputs: Sequence[int], terms: Terms) -> list[int]:
        indices = self._shared(np.array(list(terms), dtype=np.int64))
        outputs = int(indices[:, 0].max()) + 1
        attrs = {"terms": indices, "diagonals": self._table(list(terms.values()))}
        step = first_giant_step(partial(transform_counts, indices.tobytes(), len(inputs), outputs))
        return self.emit(Code.TRANSFORM, inputs, outputs, **attrs, giant_step=step)

    def polynomial(self, x: int, coefficients: np.ndarray, least_guard: int, wide: bool) -> int:
        """Each ciphertext pays only for the highest degree among its own slots."""
        degree = int(np.flatnonzero(coefficients.any(axis=1)).max(initial=1))
        attrs = {
            "coefficients": self._table(coefficients[: degree + 1]),
            "guard_depth": max(guard_depth(degree, wide), least_guard),
        }
        return self.emit(Code.POLYNOMIAL, [x], 2, **attrs)[0]

    def look_up(self, inputs: Sequence[int], period: int, table: np.ndarray) -> list[int]:
        return self.emit(Code.LOOK_UP, inputs, len(inputs), period=period, table=table)

    def _table(self, rows: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Return the rows as a table of their shortest common period, which encodes fastest."""
        table = np.array(rows)
        table = table.astype(np.result_type(table, np.float64))
        while (half := table.shape[1] // 2) and np.array_equal(table[:, :half], table[:, half:]):
            table = table[:, :half]
        return self._shared(np.ascontiguousarray(table))

    def _shared(self, table: np.ndarray) -> np.ndarray:
        """Equal tables become one object, which a file stores once."""
        return self._tables.setdefault((table.dtype, table.shape, table.tobytes()), table)
