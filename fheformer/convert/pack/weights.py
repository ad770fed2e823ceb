"""A weight matrix times each row: dense, block by block, or as a few diagonals."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Layout
from fheformer.ir.program import Code

# A matrix that only moves or scales features, as a rotary embedding's does, has a few diagonals.
# Each may need a key, so with more of them it is treated as dense.
_MOST_DIAGONALS, _COLUMNS_PER_DIAGONAL = 16, 4


def product(
    builder: Builder, x: list[int], weight: np.ndarray, layout: Layout, most: tuple[int, int]
) -> list[int]:
    """In pieces of at most `most` ciphertexts out and in, so that neither side is whole at once."""
    columns = layout.grid.columns
    if np.count_nonzero(weight[0]) == weight.shape[1]:
        return _dense(builder, x, weight, layout, most)
    if (terms := _diagonals(weight, columns)) is not None:
        return builder.transform(x, terms)
    blocks = np.split(weight, range(columns, len(weight), columns))
    results: list[int] = []
    for (first, end), run in groupby(blocks, lambda block: _blocks_read(block, columns)):
        part = np.vstack([block[:, first * columns : end * columns] for block in run])
        results += _dense(builder, x[first:end], part, layout, most)
    return results


def _blocks_read(block: np.ndarray, columns: int) -> tuple[int, int]:
    """Of the input, by one block of the output. Each head of an attention may read its own."""
    used = np.flatnonzero(block.any(axis=0)) // columns
    return (int(used[0]), int(used[-1]) + 1) if used.size else (0, 1)


def _diagonals(weight: np.ndarray, columns: int) -> dict[tuple[int, int, int], np.ndarray] | None:
    most = min(_MOST_DIAGONALS, columns // _COLUMNS_PER_DIAGONAL)
    if np.count_nonzero(weight) > most * len(weight):
        return None
    made, read = np.nonzero(weight)
    places = np.stack([made // columns, read // columns, read % columns - made % columns], axis=1)
    if len(set(places[:, 2])) > most or len(set(places[:, 0])) < -(-len(weight) // columns):
        return None
    terms, owners = np.unique(places, axis=0, return_inverse=True)
    table = np.zeros((len(terms), columns))
    table[owners.ravel(), made % columns] = weight[made, read]
    return {(o, i, k): row for (o, i, k), row in zip(terms.tolist(), table, strict=True)}


def _dense(
    builder: Builder, x: list[int], weight: np.ndarray, layout: Layout, most: tuple[int, int]
) -> list[int]:
    grid, results = layout.grid, []
    attrs = {"columns": grid.columns, "cyclic": layout.is_cyclic}
    height, width = (blocks * grid.columns for blocks in most)
    for rows in np.split(weight, range(height, len(weight), height)):
        sums: list[int] = []
        for start in range(0, len(x), most[1]):
            piece = np.ascontiguousarray(rows[:, start * grid.columns :][:, :width], np.float32)
            inputs, outputs = x[start : start + most[1]], -(-len(rows) // grid.columns)
            with builder.together():
                products = builder.emit(Code.DENSE, inputs, outputs, weights=piece, **attrs)
                sums = list(map(builder.add, sums, products)) if sums else products
        results += sums
    return results
