"""Kernels that work within or across rows: weight matrices, sums and the first token."""

from __future__ import annotations

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Axis, Layout
from fheformer.ir.program import Code


def dense(builder: Builder, x: list[int], weight: np.ndarray, single_row: bool) -> list[int]:
    columns = builder.grid.columns
    attrs = {"weights": weight.astype(np.float32), "columns": columns, "cyclic": single_row}
    return builder.emit(Code.DENSE, x, -(-len(weight) // columns), **attrs)


def affine(
    builder: Builder, x: list[int], layout: Layout, scale: np.ndarray, shift: np.ndarray
) -> list[int]:
    if not np.all(scale == 1):
        x = list(map(builder.multiply_plain, x, layout.constant(scale)))
    return list(map(builder.add_plain, x, layout.constant(shift)))


def column_sum(builder: Builder, x: int) -> int:
    """Every row becomes the sum of all rows."""
    return builder.window_sum(x, builder.grid.rows, builder.grid.columns)


def segment_sum(builder: Builder, x: int, span: int, factor: np.ndarray) -> int:
    """Every aligned run of `span` slots becomes its sum times the factor at its start."""
    starts = np.arange(len(factor)) % span == 0
    total = builder.multiply_plain(builder.window_sum(x, span, 1), factor * starts)
    return builder.window_sum(total, span, -1)


def last_axis_sum(builder: Builder, x: list[int], layout: Layout, scale: np.ndarray) -> list[int]:
    summed = layout.summed()
    groups = [builder.add(*x[i : i + layout.blocks]) for i in range(0, len(x), layout.blocks)]
    if layout.axis is Axis.ALONG_ROWS:
        factors = zip(groups, summed.constant(scale), strict=True)
        return [segment_sum(builder, group, layout.span, factor) for group, factor in factors]
    if layout.axis is Axis.DOWN_COLUMNS:
        groups = [column_sum(builder, group) for group in groups]
    return affine(builder, groups, summed, scale, np.array(0.0))


def first_token(builder: Builder, x: list[int]) -> list[int]:
    first_row = np.arange(builder.grid.slots) < builder.grid.columns
    return [column_sum(builder, builder.multiply_plain(block, first_row)) for block in x]


def weighted_rows(builder: Builder, x: list[int], weights: int) -> list[int]:
    return [column_sum(builder, builder.multiply([(block, weights)])) for block in x]
