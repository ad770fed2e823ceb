"""Kernels that work within or across rows: sums, shifts and the first token."""

from __future__ import annotations

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Axis, Layout


def affine(
    builder: Builder, x: list[int], layout: Layout, scale: np.ndarray, shift: np.ndarray
) -> list[int]:
    if not np.all(scale == 1):
        x = list(map(builder.multiply_plain, x, layout.constant(scale)))
    return list(map(builder.add_plain, x, layout.constant(shift)))


def column_sum(builder: Builder, x: int) -> int:
    """Every row becomes the sum of all rows."""
    return builder.window_sum(x, builder.grid.rows, builder.grid.stride)


def segment_sum(builder: Builder, x: int, span: int, factor: np.ndarray) -> int:
    """Every aligned run of `span` slots becomes its sum times the factor at its start."""
    if span == 1 and np.all(factor == 1):
        return x
    starts = np.arange(len(factor)) % span == 0
    total = builder.multiply_plain(builder.window_sum(x, span, 1), factor * starts)
    return builder.window_sum(total, span, -1)


def summed_layout(layout: Layout, squares: bool) -> Layout:
    """Return the layout for a sum over the last axis.

    A sum of `squares` is a variance. Spreading it adds the noise of a whole row, which its inverse
    would amplify, so that waits until after the series.
    """
    if layout.axis is Axis.GATHERED:
        return layout
    waits = len(layout.shape) == 3 or (squares and not layout.is_cyclic)
    return layout.gathered() if waits and layout.axis is Axis.ALONG_ROWS else layout.summed()


def last_axis_sum(
    builder: Builder, x: list[int], layout: Layout, summed: Layout, scale: np.ndarray
) -> list[int]:
    span = layout.span
    groups = [builder.add(*x[i : i + layout.blocks]) for i in range(0, len(x), layout.blocks)]
    if layout.axis is Axis.DOWN_COLUMNS:
        groups = [column_sum(builder, group) for group in groups]
    if layout.axis is not Axis.ALONG_ROWS:
        return affine(builder, groups, summed, scale, np.array(0.0))
    factors = layout.summed().constant(scale)
    if layout.is_cyclic:
        totals = (builder.window_sum(group, layout.grid.columns, 1) for group in groups)
        return list(map(builder.multiply_plain, totals, factors))
    if summed.axis is Axis.REPEATED:
        return [segment_sum(builder, g, span, f) for g, f in zip(groups, factors, strict=True)]
    column, shared, gathered = np.arange(factors.shape[1]) % span, layout.shared, []
    for start in range(0, len(groups), shared):
        sums = [builder.window_sum(group, span, 1) for group in groups[start : start + shared]]
        terms = {(0, g, -g): factors[start + g] * (column == g) for g in range(len(sums))}
        gathered += builder.transform(sums, terms)
    return gathered


def spread(builder: Builder, sums: list[int], layout: Layout) -> list[int]:
    """From `layout.gathered()` to `layout.summed()`."""
    span = layout.span
    if span == 1:
        return sums
    starts = np.arange(span) == 0
    groups: list[int] = []
    for gathered in sums:
        count = min(layout.shared, len(layout.index) - len(groups))
        groups += builder.transform([gathered], {(g, 0, g): starts for g in range(count)})
    return [builder.window_sum(group, span, -1) for group in groups]


def one_row(builder: Builder, x: int, row: int) -> int:
    """Every row becomes this one."""
    return column_sum(builder, builder.multiply_plain(x, _row_mask(builder, row)))


def shift(builder: Builder, x: int, steps: int) -> int:
    """Row t becomes row t + `steps`, or zero past either end."""
    grid = builder.grid
    origins = np.arange(grid.slots) // grid.stride + steps
    moved = by_powers_of_two(builder, x, steps)
    return builder.multiply_plain(moved, (origins >= 0) & (origins < grid.rows))


def by_powers_of_two(builder: Builder, x: int, rows: int) -> int:
    """Rotate by any number of rows, with few keys."""
    for bit in range(abs(rows).bit_length()):
        if abs(rows) >> bit & 1:
            x = builder.rotate(x, (builder.grid.stride << bit) * (1 if rows > 0 else -1))
    return x


def stack(builder: Builder, blocks: list[int]) -> int:
    """Each block, whose rows are alike, becomes one row."""
    terms = {(0, row, 0): _row_mask(builder, row) for row in range(len(blocks))}
    return builder.transform(blocks, terms)[0]


def _row_mask(builder: Builder, row: int) -> np.ndarray:
    return np.arange(builder.grid.slots) // builder.grid.stride == row


def weighted_rows(builder: Builder, x: list[int], weights: int) -> list[int]:
    return [column_sum(builder, builder.multiply([(block, weights)])) for block in x]
