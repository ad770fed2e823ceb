"""Rewrites that fit a polynomial graph to a batch's narrow rows, or to a single input."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.convert.fold import fold_constants
from fheformer.convert.pack.diagonals import gain
from fheformer.convert.rewrite import linear, rewrite
from fheformer.ir.graph import Graph, Node, Op

_FROM_ALL_ROWS = (Op.FIRST_TOKEN, Op.LAST_TOKEN, Op.TOKEN_MEAN, Op.MIX)


def slice_heads(graph: Graph, columns: int) -> Graph:
    """Cut each head into slices, so that a row holds one slice of as many heads as it can.

    The new order of the features, the scores' scale and the products' gain go into the weights.
    """

    def rule(node: Node, _: bool) -> Node:
        if node.op is Op.MIX:
            heads = node.inputs[0].shape[0]
            whole = node.shape[1] // heads
        elif "head_width" in node.attrs:
            heads, whole = node.shape[0], node.attrs["head_width"]
        else:
            return node
        width = max(columns // (heads & -heads), 1)
        if width >= whole:
            return node
        attrs: dict[str, Any] = {"head_width": width, "slices": whole // width}
        if node.op not in (Op.SCORES, Op.MIX):
            return replace(node, attrs={**node.attrs, "head_width": width})

        by_head = np.arange(heads * whole).reshape(-1, columns // width, whole // width, width)
        order = np.eye(heads * whole)[by_head.swapaxes(1, 2).ravel()]
        first, second = node.inputs[0], _reordered(node.inputs[1], order)
        excess = gain(node.shape[-2], width)
        if node.op is Op.SCORES:
            scale = np.broadcast_to(node.attrs["scale"], (heads, 1, whole)).ravel() / excess
            attrs["scale"] = np.array(1.0)
            return replace(node, inputs=(_reordered(first, order * scale), second), attrs=attrs)
        slices = {"slices": attrs["slices"]}
        mixed = replace(node, inputs=(first, second), attrs=slices, peak=node.peak * excess)
        return _reordered(mixed, order.T / excess)

    return fold_constants(rewrite(graph, rule))


def _reordered(x: Node, matrix: np.ndarray) -> Node:
    peak = x.peak * float(np.abs(matrix).max())
    if x.op is Op.MULTIPLY and x.inputs[1].op is Op.MASK:  # which is alike in every feature
        return replace(x, inputs=(_reordered(x.inputs[0], matrix), x.inputs[1]), peak=peak)
    return replace(linear(x, matrix, x.path), peak=peak)


def share_masks(graph: Graph) -> Graph:
    """Take one query's mask from that of all queries, for far less than an input's bootstrap."""
    whole: dict[tuple[int, int], Node] = {}

    def rule(node: Node, _: bool) -> Node:
        if node.op is not Op.MASK or len(node.shape) != 3 or node.attrs.keys() != {"head_width"}:
            return node
        heads = node.shape[0], node.attrs["head_width"]
        if node.shape[1] > 1:
            return whole.setdefault(heads, node)
        return replace(node, inputs=(whole[heads],), refreshable=False) if heads in whole else node

    return graph if graph.shown else rewrite(graph, rule)


def regroup_single_rows(graph: Graph) -> Graph:
    """Move what follows a classifier's last attention to a grid with no copies for the tokens."""
    nodes = graph.nodes()
    stays: set[Node] = set()
    for node in reversed(nodes):
        is_matrix_row = len(node.shape) == 2 and node.shape[0] == 1
        if node in stays or not is_matrix_row or node.op in _FROM_ALL_ROWS:
            stays.update((node, *node.inputs))

    new: dict[Node, Node] = {}
    moved: dict[Node, Node] = {}
    for node in nodes:
        known = new if node in stays else moved
        known[node] = replace(node, inputs=tuple(known[source] for source in node.inputs))
        if node in stays:
            moved[node] = replace(node, op=Op.REGROUP, inputs=(new[node],), attrs={})
    return Graph(new.get(graph.output) or moved[graph.output], graph.tokens)
