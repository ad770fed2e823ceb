"""Which slot holds which element of a tensor.

The slots are a grid with one row per token and features along the row. Rotating by whole rows is
cyclic in the tokens, and a constant that is the same for every token repeats with the row, which
makes it cheap to encode. Slots that hold no element hold zero.

A batch is interleaved: each token's row is followed by the same token's row of the next input. The
larger the batch, the narrower the rows, down to MOAI's one feature for each ciphertext.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from fheformer.convert.rewrite import power_of_two

# From this many ciphertexts on, a part of a tensor is worth finishing before the next is begun.
STREAMED_BLOCKS = 16


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int
    batch: int = 1

    @property
    def stride(self) -> int:
        """From one token to the next."""
        return self.batch * self.columns

    @property
    def slots(self) -> int:
        return self.rows * self.stride


class Axis(Enum):
    """Where a tensor's last axis runs."""

    ALONG_ROWS = auto()  # over `span` columns of a segment, then on through the blocks
    DOWN_COLUMNS = auto()  # the keys of a single query
    REPEATED = auto()  # it has length 1, and is a sum that fills the slots it was taken over
    GATHERED = (
        auto()
    )  # it has length 1, and each sum fills one slot: `shared` groups to a ciphertext


@dataclass(frozen=True, eq=False)
class Layout:
    """A tensor is groups x blocks ciphertexts. A sum over the last axis joins a group's blocks."""

    grid: Grid
    shape: tuple[int, ...]
    index: np.ndarray = field(repr=False)  # [groups, blocks, rows, columns]; -1 where empty
    axis: Axis
    span: int

    @property
    def blocks(self) -> int:
        return int(self.index.shape[1])

    @property
    def period(self) -> int:
        """The ciphertexts repeat with this many slots."""
        return self.grid.stride if (self.index == self.index[:, :, :1]).all() else self.grid.slots

    @property
    def is_cyclic(self) -> bool:
        """All rows are alike, so a rotation that runs on into the next one is harmless."""
        return len(self.shape) == 2 and self.shape[0] == self.grid.batch == 1

    @property
    def shared(self) -> int:
        """The groups whose sums are gathered in one ciphertext, and so must be alive together."""
        return 1 if self.grid.batch > 1 and self.blocks >= STREAMED_BLOCKS else self.span

    @property
    def is_lone(self) -> bool:
        """It is one ciphertext that gathers the sums of one group, each at its segment's start."""
        if self.axis is not Axis.GATHERED or len(self.index) > 1 or self.span == 1:
            return False
        return bool((self.index.reshape(-1, self.span)[:, 1:] < 0).all())

    def summed(self) -> Layout:
        """Return the layout of the sum over the last axis."""
        first = self.index[:, :1]
        if self.axis is Axis.ALONG_ROWS or self.is_lone:
            first = np.repeat(first[..., :: self.span], self.span, axis=-1)
        index = np.where(first < 0, -1, first // self.shape[-1])
        return Layout(self.grid, (*self.shape[:-1], 1), index, Axis.REPEATED, self.span)

    def gathered(self) -> Layout:
        """Return the sums of `summed` once each, group g at column g of every segment.

        What follows then runs on one ciphertext, and all of a row sees the same bootstrap noise.
        """
        summed, span, shared = self.summed(), self.span, self.shared
        index = np.full_like(summed.index[::shared], -1)
        for group, sums in enumerate(summed.index):
            index[group // shared, ..., group % shared :: span] = sums[..., ::span]
        return Layout(self.grid, summed.shape, index, Axis.GATHERED, span)

    def constant(self, value: np.ndarray) -> np.ndarray:
        """Return one period of each ciphertext's slots. `value` broadcasts to the shape."""
        token_axes = value.shape[-2:] if len(self.shape) == 3 else value.shape[-2:-1]
        index = self.index if any(size > 1 for size in token_axes) else self.index[:, :, :1]
        slots = np.where(index < 0, 0.0, np.broadcast_to(value, self.shape).flat[index])
        if slots.shape[2] > 1:
            slots = np.tile(slots, self.grid.batch)
        return slots.reshape(-1, slots[0, 0].size)


def features(grid: Grid, shape: tuple[int, ...]) -> Layout:
    """Ciphertext b holds the columns from b * columns on. A single row fills every row."""
    rows, width = shape
    blocks = -(-width // grid.columns)
    feature = np.arange(blocks * grid.columns).reshape(1, blocks, 1, grid.columns)
    row = (np.arange(grid.rows) % rows)[:, None]
    index = np.where(feature < width, row * width + feature, -1).astype(np.int32)
    return Layout(grid, shape, index, Axis.ALONG_ROWS, min(power_of_two(width), grid.columns))


def scores(grid: Grid, shape: tuple[int, ...], head_width: int) -> Layout:
    """Each head keeps the columns of its features, or of one slice of them.

    There, row t of block b holds the scores of query t for the keys from t + b * head_width on.
    With a single query, row t holds the score for key t in all of the head's columns.
    """
    heads, queries, tokens = shape
    groups = -(-heads * head_width // grid.columns)
    column = np.arange(groups * grid.columns).reshape(groups, 1, 1, grid.columns)
    head, position = np.divmod(column, head_width)
    row = np.arange(tokens)[:, None]
    if queries == 1:
        index = np.where(head < heads, head * tokens + row, -1)
        return Layout(grid, shape, index.astype(np.int32), Axis.DOWN_COLUMNS, head_width)
    distance = np.arange(0, tokens, head_width).reshape(1, -1, 1, 1) + position
    element = (head * tokens + row) * tokens + (row + distance) % tokens
    index = np.where((head < heads) & (position < tokens), element, -1)
    return Layout(grid, shape, index.astype(np.int32), Axis.ALONG_ROWS, min(head_width, tokens))
