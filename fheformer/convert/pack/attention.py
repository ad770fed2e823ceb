"""Attention's two ciphertext products, for all the heads in a ciphertext at once.

Both follow Jiang, Kim, Lauter and Song (CCS 2018), blockwise as in Powerformer (Park, Lee and Lee,
2025). Below, t is a row, f a column within a head (modulo the head's width), and B the number of
baby steps. With the keys or values skewed into

    Y_i[t, f] = Y[t + f, f + i]    for i < B,

rotating Y_i by g * B rows lines query t up with key t + g * B + f. So

    scores[t, g * B + f] gets the sum over i of  Q[t, f + i] * K_i[t + g * B, f]
    output[t, f + i]     gets the sum over g of  P[t, g * B + f] * V_i[t + g * B, f]

where a score's column is its key's distance from the query. Each product takes about one rotation
per token, and those share one key.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Layout
from fheformer.convert.pack.rows import column_sum, segment_sum


def scores(
    builder: Builder, q: list[int], k: list[int], layout: Layout, width: int, scale: np.ndarray
) -> list[int]:
    """`scale` * q k^T for heads of `width`, in `layout`. The scale may differ by head."""
    factors = layout.constant(scale)[:: layout.blocks]
    if layout.shape[1] == 1:
        return [
            segment_sum(builder, builder.multiply([(query, keys)]), width, factor)
            for query, keys, factor in zip(q, k, factors, strict=True)
        ]
    heads = _Heads(builder, width)
    return [block for args in zip(q, k, factors, strict=True) for block in heads.scores(*args)]


def mix(builder: Builder, p: list[int], v: list[int], layout: Layout, width: int) -> list[int]:
    """p v for heads of `width`, where p is in `layout`."""
    if layout.shape[1] == 1:
        return [column_sum(builder, builder.multiply([pair])) for pair in zip(p, v, strict=True)]
    heads, blocks = _Heads(builder, width), layout.blocks
    return [heads.mix(p[g * blocks : (g + 1) * blocks], group) for g, group in enumerate(v)]


class _Heads:
    def __init__(self, builder: Builder, width: int) -> None:
        self.builder = builder
        self.width = width
        self.tokens, self.columns = builder.grid.rows, builder.grid.columns
        self.position = np.arange(self.columns) % width
        # A baby step costs about twice what a giant step does.
        self.babies = min(width, 1 << ((self.tokens.bit_length() - 2) // 2))

    def scores(self, q: int, k: int, factor: np.ndarray) -> list[int]:
        queries = self._shifted(q, 1)
        partial = [
            self.builder.multiply(zip(queries, keys, strict=True)) for keys in self._aligned(k)
        ]
        terms: dict[tuple[int, int, int], np.ndarray] = defaultdict(lambda: np.zeros(self.columns))
        for giant, column, block, place in self._distances():
            terms[block, giant, column - place] += factor * (self.position == place)
        return self.builder.transform(partial, terms)

    def mix(self, p: list[int], v: int) -> int:
        terms: dict[tuple[int, int, int], np.ndarray] = defaultdict(lambda: np.zeros(self.columns))
        for giant, column, block, place in self._distances():
            terms[giant, block, place - column] += self.position == column
        weights = self.builder.transform(p, terms)
        partial = [
            self.builder.multiply(zip(weights, values, strict=True))
            for values in zip(*self._aligned(v), strict=True)
        ]
        if self.babies == 1:
            return partial[0]
        # What a shift pushes past its head's end comes back with one more rotation.
        inside = {(0, i, -i): self.position >= i for i in range(self.babies)}
        spilled = {(1, i, -i): self.position < i for i in range(1, self.babies)}
        kept, overflow = self.builder.transform(partial, inside | spilled)
        return self.builder.add(kept, self.builder.rotate(overflow, self.width))

    def _distances(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield (g, f) with the block and column of the score at distance g * B + f."""
        for giant in range(self.tokens // self.babies):
            for column in range(self.width):
                distance = (giant * self.babies + column) % self.tokens
                yield giant, column, *divmod(distance, self.width)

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

    def _aligned(self, y: int) -> Iterator[list[int]]:
        """Yield, for each g, all Y_i rotated by g * B rows."""
        skew = {
            (0, 0, f * self.columns): self.position % self.tokens == f
            for f in range(min(self.width, self.tokens))
        }
        # One column on and one row back, which undoes the skew of the column that it moves to.
        steps = self._shifted(self.builder.transform([y], skew)[0], 1 - self.columns)
        yield steps
        for _ in range(self.tokens // self.babies - 1):
            steps = [self.builder.rotate(step, self.babies * self.columns) for step in steps]
            yield steps
