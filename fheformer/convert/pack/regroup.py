"""From a batch's single rows, which repeat for every token, to one wider row for each input.

Copy t first keeps a block of features of its own. Swapping the top digit of the slot index, which
then counts features, with the lowest digit of the input's number makes each input's features
adjacent.
"""

from __future__ import annotations

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Grid


class Regrouping:
    def __init__(self, source: Grid, columns: int) -> None:
        self.grid = Grid(1, columns, source.batch)
        self._columns, self._blocks = source.columns, columns // source.columns
        digit = min(self._blocks, source.batch)
        # In runs of the source's columns: where each run of the result comes from.
        runs = np.arange(self._blocks * source.batch)
        self._origins = runs.reshape(digit, -1, digit).swapaxes(0, 2).ravel()
        self._copies = self._origins[: self._blocks] // source.batch
        self.lanes = np.argsort(self._origins[:: self._blocks] % source.batch) * columns

    def move(self, builder: Builder, x: list[int]) -> list[int]:
        runs = np.arange(len(self._origins))
        copy, shifts = runs // self.grid.batch, self._origins - runs
        swap = {
            (0, 0, int(shift) * self._columns): np.repeat(shifts == shift, self._columns)
            for shift in np.unique(shifts)
        }
        moved = []
        for start in range(0, len(x), self._blocks):
            blocks = x[start : start + self._blocks]
            keep = {
                (0, block, 0): np.repeat(copy == self._copies[block], self._columns)
                for block in range(len(blocks))
            }
            moved += builder.transform(builder.transform(blocks, keep), swap)
        return moved
