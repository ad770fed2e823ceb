"""Picking the largest logit under encryption, as NEXUS does (Zhang et al., NDSS 2025).

Folding the slots with max(a, b) = b + (a - b) step(a - b) leaves the largest in every slot, after
logarithmically many comparisons. One more comparison marks the slots that are within a hair of it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from fheformer.convert.approximate.step import step_series
from fheformer.convert.decoder.stages import keep
from fheformer.convert.pack.layout import Grid
from fheformer.convert.rewrite import linear
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.picks import index_code

# In spreads of the logits. A comparison is certain from the first on. The second also covers the
# maximum's own error, most of which is the bootstraps' gain.
_RESOLUTION, _HAIR = 3e-5, 8e-5
NEAR_TIE = _HAIR + 2 * _RESOLUTION  # two logits further apart never tie


def picking_graph(head: Node, words: np.ndarray, spread: float, grid: Grid, level: int) -> Graph:
    """From the last hidden state to the next token's code, and its embedding at `level`."""
    attrs = {name: (value - value.mean(axis=0)) / spread for name, value in head.attrs.items()}
    marks = one_hot(replace(head, attrs=attrs, peak=1.0), grid)
    vocabulary, width = marks.shape[1], words.shape[1]
    rows = np.pad(words[:vocabulary], ((0, max(vocabulary - len(words), 0)), (0, 0)))
    table = np.hstack([index_code(vocabulary), rows], dtype=np.float32).T
    found = replace(linear(marks, table, "lookup"), peak=float(np.abs(table).max()))
    embedding = linear(found, np.eye(len(table))[-width:], "lookup")
    return Graph(keep(replace(embedding, peak=found.peak), "token", level), grid.rows, shown=found)


def one_hot(values: Node, grid: Grid) -> Node:
    """Mark the largest of one row of values. They sum to zero, and no two are over 1 apart."""
    shape = (grid.rows, grid.columns)
    parts = [
        _node(Op.STACK, (values,), shape, first=first)
        for first in range(0, values.shape[1], grid.slots)
    ]
    largest = reduce(_maximum, parts)  # the empty slots hold zero, which is the mean
    for doubling in range(grid.slots.bit_length() - 1):
        largest = _maximum(_node(Op.ROLL, (largest,), shape, steps=1 << doubling), largest)
    threshold = _node(Op.AFFINE, (largest,), shape, scale=np.array(-1.0), shift=np.array(_HAIR))
    marks = tuple(_step(_node(Op.ADD, (part, threshold), shape)) for part in parts)
    return _node(Op.UNSTACK, marks, values.shape)


def _maximum(a: Node, b: Node) -> Node:
    negative = _node(Op.AFFINE, (b,), b.shape, scale=np.array(-1.0), shift=np.array(0.0))
    difference = _node(Op.ADD, (a, negative), b.shape)
    gain = _node(Op.MULTIPLY, (difference, _step(difference)), b.shape)
    return _node(Op.ADD, (b, gain), b.shape)


def _step(x: Node) -> Node:
    for series in step_series(_RESOLUTION):
        x = _node(Op.POLYNOMIAL, (x,), x.shape, coefficients=series)
    return x


def _node(op: Op, inputs: tuple[Node, ...], shape: tuple[int, ...], **attrs: object) -> Node:
    return Node(op, inputs, shape, attrs, "argmax")
