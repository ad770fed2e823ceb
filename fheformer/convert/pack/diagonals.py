"""Attention for a batch, in MOAI's column and diagonal packing (Zhang et al., 2025).

A head's features lie in slices, one to a ciphertext, beside the same slice of other heads. With
slices one feature wide, the scores at distance d = g * B + r from their queries are

    S_d = rotate(sum over slices of rotate(Q, -g * B) * rotate(K, r), g * B)
    output = sum over g of rotate(sum over r of rotate(P_d, -g * B) * rotate(V, r), g * B)

for rotations by whole tokens. The imaginary part takes the distances from half the tokens on. Wider
slices cost a level more, to gather a run of distances into their columns and to spread them again.
"""

from __future__ import annotations

import numpy as np

from fheformer.convert.pack.builder import Builder

# Slices whose baby steps are in memory together. Each such share relinearises on its own.
_SLICES_AT_ONCE = 16


def gain(queries: int, width: int) -> int:
    """Return what each product's result is too large by. Neighbouring weights make up for it."""
    return 2 if queries >= 2 * width else 1


class Diagonals:
    def __init__(self, builder: Builder, width: int) -> None:
        self.builder, self.width, tokens = builder, width, builder.grid.rows
        self.paired = gain(tokens, width) == 2
        self.reach = tokens // 2 if self.paired else tokens
        self.run = min(width, tokens)  # the distances that share a ciphertext
        self.babies = max(self.run, 1 << (self.reach.bit_length() // 2))
        self.position = np.arange(width)

    def scores(self, q: list[int], k: list[int]) -> list[int]:
        builder = self.builder
        sums: list[int] = []
        for first in range(0, len(q), _SLICES_AT_ONCE):
            share = slice(first, first + _SLICES_AT_ONCE)
            with builder.together():
                sums = self._add_products(sums, q[share], k[share])
        terms = {
            (0, place, column - place): self.position == place
            for place in range(self.run)
            for column in range(self.width)
        }
        blocks = []
        for start in range(0, self.reach, self.run):
            run = sums[start : start + self.run]
            (block,) = builder.transform(run, terms) if self.width > 1 else run
            blocks.append(self._moved(block, start - start % self.babies))
        if not self.paired:
            return blocks
        return [*map(builder.twice_real, blocks), *map(builder.twice_imaginary, blocks)]

    def mix(self, p: list[int], v: list[int]) -> list[int]:
        builder, weights = self.builder, []
        terms = {
            (place, 0, place - column): self.position == column
            for place in range(self.run)
            for column in range(self.width)
        }
        for block, start in enumerate(range(0, self.reach, self.run)):
            both = builder.join(p[block], p[block + len(p) // 2]) if self.paired else p[block]
            moved = self._moved(both, start % self.babies - start)
            weights += builder.transform([moved], terms) if self.width > 1 else [moved]
        return [self._mix_slice(weights, values) for values in v]

    def _add_products(self, sums: list[int], q: list[int], k: list[int]) -> list[int]:
        builder, totals = self.builder, []
        if self.paired:
            k = [builder.join(keys, self._moved(keys, self.reach)) for keys in k]
        by_baby = list(zip(*map(self._baby_steps, k), strict=True))
        for distance in range(self.reach):
            if distance and distance % self.babies == 0:
                q = [self._moved(queries, -self.babies) for queries in q]
            product = builder.multiply(zip(q, by_baby[distance % self.babies], strict=True))
            totals.append(builder.add(*sums[distance : distance + 1], product))
        return totals

    def _mix_slice(self, weights: list[int], v: int) -> int:
        builder = self.builder
        # (near + i far) (far values + i near values) has both products in its imaginary part.
        steps = self._baby_steps(builder.join(self._moved(v, self.reach), v) if self.paired else v)
        total: list[int] = []
        for start in reversed(range(0, self.reach, self.babies)):
            part = builder.multiply(zip(weights[start : start + self.babies], steps, strict=True))
            total = [builder.add(*(self._moved(later, self.babies) for later in total), part)]
        return builder.twice_imaginary(total[0]) if self.paired else total[0]

    def _baby_steps(self, x: int) -> list[int]:
        steps = [x]
        for _ in range(self.babies - 1):
            steps.append(self._moved(steps[-1], 1))
        return steps

    def _moved(self, x: int, tokens: int) -> int:
        return self.builder.rotate(x, tokens * self.builder.grid.stride)
