"""Concatenation of different tensors, such as the halves of a rotary embedding.

Each part is a sum of terms: a linear function of some node, times a factor for each position. Like
terms of all parts become one weight matrix, so a rotary embedding costs no product of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from fheformer.convert.trace.layout import as_linear, is_rotary, linear_node, whole
from fheformer.convert.trace.operations import by_position
from fheformer.convert.trace.values import Hidden, Site, Unsupported
from fheformer.ir.graph import Node, Op


class _Term(NamedTuple):
    source: Node
    weight: np.ndarray
    bias: np.ndarray
    factors: np.ndarray  # [rows, features]


def join(site: Site, parts: list[Hidden], move: Callable[[list[Any]], torch.Tensor]) -> Hidden:
    """`move` concatenates or stacks tensors as the model does the parts."""
    parts = [whole(site, part) for part in parts]
    widths = [part.node.shape[1] for part in parts]
    starts = list(accumulate(widths, initial=0))
    if len({(part.node.shape[0], site.in_source(part.node)) for part in parts}) > 1:
        raise Unsupported("of tensors with different tokens")
    rows = move([part.index // width for part, width in zip(parts, widths, strict=True)])
    features = move([p.index % w + s for p, w, s in zip(parts, widths, starts, strict=False)])
    order = features[
        rows == 0
    ].numpy()  # as they now stand, so that the result lines up with its like
    places, height = order.argsort(), parts[0].node.shape[0]

    stacked: dict[tuple[Node, int], _Term] = {}
    for part, start, width in zip(parts, starts, widths, strict=False):
        seen, own = Counter[Node](), places[start : start + width]
        for source, weight, bias, factors in _terms(part.node):
            if (key := (source, seen[source])) not in stacked:
                zeros = np.zeros((len(order), source.shape[1])), np.zeros(len(order))
                stacked[key] = _Term(source, *zeros, np.ones((height, len(order))))
            term, seen[source] = stacked[key], seen[source] + 1
            term.weight[own], term.bias[own], term.factors[:, own] = weight, bias, factors
    nodes = [_node(site, term) for term in stacked.values()]
    total = reduce(lambda a, b: Node(Op.ADD, (a, b), a.shape, path=site.path), nodes)
    return Hidden(total, rows * len(order) + torch.from_numpy(places)[features])


def _terms(node: Node) -> list[_Term]:
    if not is_rotary(node):
        return [_Term(*as_linear(node), np.ones(node.shape))]
    if node.op is Op.ADD:
        return [term for source in node.inputs for term in _terms(source)]
    factors = node.attrs["scale"] if node.op is Op.AFFINE else node.inputs[1].attrs["table"]
    return [term._replace(factors=term.factors * factors) for term in _terms(node.inputs[0])]


def _node(site: Site, term: _Term) -> Node:
    is_same = not term.bias.any() and np.array_equal(term.weight, np.eye(term.source.shape[1]))
    node = term.source if is_same else linear_node(site, term.source, term.weight, term.bias)
    return node if (term.factors == 1).all() else by_position(site, Op.MULTIPLY, node, term.factors)
