"""Attention's two ciphertext products, for all the heads in a ciphertext at once.

Both follow Jiang, Kim, Lauter and Song (CCS 2018), blockwise as in Powerformer (Park, Lee and Lee,
2025). Below, t is a row, f a column within a head (modulo the head's width), and B the number of
baby steps. With the keys or values skewed into

    Y_i[t, f] = Y[t + f, f + i]    for i < B,

rotating Y_i by g * B rows lines query t up with key t + g * B + f. So

    scores[t, g * B + f] gets the sum over i of  Q[t, f + i] * K_i[t + g * B, f]
    output[t, f + i]     gets the sum over g of  P[t, g * B + f] * V_i[t + g * B, f]

where a score's column is its key's distance from the query. Two more steps cut the rotations:

- The imaginary part of Y holds the rows from half the tokens on, so g covers only the near half.
- g is split into an inner and an outer step. The inner one moves Y forwards. The outer one moves
  the other factor back, and then the product forwards again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.diagonals import Diagonals
from fheformer.convert.pack.layout import Layout
from fheformer.convert.pack.rows import column_sum, segment_sum


def scores(
    builder: Builder, q: list[int], k: list[int], layout: Layout, width: int, scale: np.ndarray
) -> list[int]:
    """`scale` * q k^T for heads or slices of `width`, in `layout`. The scale may differ by head."""
    factors = layout.constant(scale)[:: layout.blocks]
    groups = list(zip(_runs(q, len(factors)), _runs(k, len(factors)), factors, strict=True))
    if layout.shape[1] == 1:
        return [
            segment_sum(builder, builder.multiply(zip(queries, keys, strict=True)), width, factor)
            for queries, keys, factor in groups
        ]
    if len(q) > len(groups):
        diagonals = Diagonals(builder, width)
        return [block for queries, keys, _ in groups for block in diagonals.scores(queries, keys)]
    heads = _Heads(builder, width)
    return [block for (q0,), (k0,), factor in groups for block in heads.scores(q0, k0, factor)]


def mix(builder: Builder, p: list[int], v: list[int], layout: Layout, width: int) -> list[int]:
    """p v for heads or slices of `width`, where p is in `layout`."""
    groups = list(zip(_runs(p, len(layout.index)), _runs(v, len(layout.index)), strict=True))
    if layout.shape[1] == 1:
        pairs = [(weights, part) for (weights,), values in groups for part in values]
        return [column_sum(builder, builder.multiply([pair])) for pair in pairs]
    if len(v) > len(groups):
        diagonals = Diagonals(builder, width)
        return [part for group in groups for part in diagonals.mix(*group)]
    heads = _Heads(builder, width)
    return [heads.mix(weights, values) for weights, (values,) in groups]


def first_query(builder: Builder, masks: list[int], whole: Layout, own: Layout) -> list[int]:
    """From the mask of all queries, whose first column has each row's own key, to that of one."""
    filled, width = own.constant(np.array(1.0)), own.span
    starts = filled * (np.arange(filled.shape[1]) % width == 0)
    made: dict[int, int] = {}  # groups that are alike share their registers
    for block, kept in zip(masks[:: whole.blocks], starts, strict=True):
        if block not in made:
            made[block] = builder.window_sum(builder.multiply_plain(block, kept), width, -1)
    return [made[block] for block in masks[:: whole.blocks]]


def _runs(registers: list[int], count: int) -> list[list[int]]:
    size = len(registers) // count
    return [registers[start : start + size] for start in range(0, len(registers), size)]


class _Heads:
    def __init__(self, builder: Builder, width: int) -> None:
        self.builder = builder
        self.width = width
        self.tokens, self.columns = builder.grid.rows, builder.grid.columns
        self.stride = builder.grid.stride
        self.position = np.arange(self.columns) % width
        # A baby step costs about twice what a giant step does.
        self.babies = min(width, 1 << ((self.tokens.bit_length() - 2) // 2))
        giants = self.tokens // 2 // self.babies
        self.outer = 1 << ((giants.bit_length() - 1) // 2)
        self.inner = giants // self.outer
        self.outer_step = self.inner * self.babies * self.stride

    def scores(self, q: int, k: int, factor: np.ndarray) -> list[int]:
        builder, aligned = self.builder, self._aligned(k)
        parts: dict[int, list[int | None]] = defaultdict(lambda: [None] * self.outer)
        for outer, queries in enumerate(self._moved_back(self._shifted(q, 1))):
            partial = [builder.multiply(zip(queries, keys, strict=True)) for keys in aligned]
            terms = self._no_terms()
            outputs: dict[int, int] = {}
            for inner, column, block, place, part in self._distances(outer):
                term = outputs.setdefault(block, len(outputs)), inner, column - place
                terms[term][place :: self.width] += part * factor[place :: self.width]
            for block, result in zip(outputs, builder.transform(partial, terms), strict=True):
                parts[block][outer] = result
        return [builder.twice_real(self._moved_forwards(parts[block])) for block in sorted(parts)]

    def mix(self, p: list[int], v: int) -> int:
        builder, aligned, parts = self.builder, self._aligned(v), []
        for outer, blocks in enumerate(self._moved_back(p)):
            terms = self._no_terms()
            for inner, column, block, place, part in self._distances(outer):
                terms[inner, block, place - column][column :: self.width] += part
            weights = builder.transform(blocks, terms)
            by_baby = zip(*aligned, strict=True)
            parts.append([builder.multiply(zip(weights, each, strict=True)) for each in by_baby])
        partial = [self._moved_forwards(part) for part in zip(*parts, strict=True)]
        if self.babies == 1:
            return builder.twice_real(partial[0])
        # What a shift pushes past its head's end comes back with one more rotation.
        inside = {(0, i, -i): self.position >= i for i in range(self.babies)}
        spilled = {(1, i, -i): self.position < i for i in range(1, self.babies)}
        kept, overflow = builder.transform(partial, inside | spilled)
        return builder.twice_real(builder.add(kept, builder.rotate(overflow, self.width)))

    def _no_terms(self) -> dict[tuple[int, int, int], np.ndarray]:
        return defaultdict(lambda: np.zeros(self.columns, dtype=complex))

    def _distances(self, outer: int) -> Iterator[tuple[int, int, int, int, complex]]:
        """Yield (inner step, f), the block and column of their score, and a factor.

        Twice the real part of that factor times a product picks the near or the far key's part.
        """
        for inner, column in product(range(self.inner), range(self.width)):
            near = (outer * self.inner + inner) * self.babies + column
            for distance, part in ((near, 0.5 + 0j), (near + self.tokens // 2, -0.5j)):
                yield inner, column, *divmod(distance % self.tokens, self.width), part

    def _moved_back(self, x: list[int]) -> Iterator[list[int]]:
        yield x
        for _ in range(self.outer - 1):
            x = [self.builder.rotate(each, -self.outer_step) for each in x]
            yield x

    def _moved_forwards(self, parts: Sequence[int | None]) -> int:
        """The sum of each part moved by its index in outer steps, by Horner's rule."""
        total: list[int] = []
        for part in reversed(parts):
            terms = [self.builder.rotate(each, self.outer_step) for each in total]
            terms += [] if part is None else [part]
            total = [self.builder.add(*terms)] if terms else []
        return total[0]

    def _shifted(self, x: int, stride: int) -> list[int]:
        """For each i < B, x moved by i strides, or by i - width where f + i leaves the head."""
        if self.babies == 1:
            return [x]
        terms = {}
        for i in range(self.babies):
            terms[i, 0, i * stride] = self.position + i < self.width
            if i:
                terms[i, 1, i * stride] = self.position + i >= self.width
        return self.builder.transform([x, self.builder.rotate(x, -self.width * stride)], terms)

    def _aligned(self, y: int) -> list[list[int]]:
        """Return, for each inner step g, all Y_i rotated by g * B rows."""
        builder = self.builder
        both = builder.join(y, builder.rotate(y, self.tokens // 2 * self.stride))
        skew = {
            (0, 0, f * self.stride): self.position % self.tokens == f
            for f in range(min(self.width, self.tokens))
        }
        # One column on and one row back, which undoes the skew of the column that it moves to.
        steps = [self._shifted(builder.transform([both], skew)[0], 1 - self.stride)]
        for _ in range(self.inner - 1):
            steps.append([builder.rotate(step, self.babies * self.stride) for step in steps[-1]])
        return steps
