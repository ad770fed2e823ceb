"""Exact rewrites of a pre-norm residual stream, which nothing reads but norms and its own sums.

A norm ignores its input's mean or size, so the stream may be kept centred, and at any scale.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fheformer.convert.rewrite import centred
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op

_TEXTS = 24
_DRIFT = 3.0  # how far the first token may stray from the others before its scale changes


def centre_stream(graph: Graph) -> Graph:
    """Centre each branch in its weights, which spares every LayerNorm a sum and a level."""
    nodes, stream = graph.nodes(), _stream(graph)
    norms = {node for node in nodes if node.op is Op.NORMALIZE and node.inputs[0] in stream}
    if not norms or not all(norm.attrs["centred"] for norm in norms):
        return graph
    new: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple(
            centred(new[source], node.path)
            if node in stream and source not in stream
            else new[source]
            for source in node.inputs
        )
        attrs = {**node.attrs, "centred": False} if node in norms else node.attrs
        new[node] = replace(node, inputs=inputs, attrs=attrs)
        if node.op is Op.INPUT:
            new[node] = centred(new[node], node.path)
    return Graph(new[graph.output], graph.tokens)


def scale_first_token(graph: Graph, hidden: np.ndarray, mask: np.ndarray) -> Graph:
    """Shrink the first token's stream to the size of the others', which it can pass 100 times.

    The norms' epsilon stays as it is, which the token's variance then still dwarfs.
    """
    stream, later = _stream(graph), mask[:_TEXTS, 1:] > 0
    excess: dict[Node, float] = {}

    def observe(node: Node, value: np.ndarray) -> None:
        if node in stream:
            sizes = np.sqrt(np.square(value).mean(axis=-1))
            excess[node] = max(np.median(sizes[:, 0]) / np.quantile(sizes[:, 1:][later], 0.9), 1)

    if not stream or not later.any():
        return graph
    evaluate(graph, hidden[:_TEXTS], mask[:_TEXTS], observe)

    def scaled(x: Node, factor: float) -> Node:
        if factor == 1:
            return x
        table = np.ones((graph.tokens, 1))
        table[0] = factor
        scales = Node(Op.POSITIONS, (), x.shape, {"table": table}, x.path)
        return Node(Op.MULTIPLY, (x, scales), x.shape, path=x.path)

    new: dict[Node, Node] = {}
    scales: dict[Node, float] = {}
    for node in graph.nodes():
        inputs = tuple(new[source] for source in node.inputs)
        if node not in stream:
            new[node] = replace(node, inputs=inputs)
            continue
        before = next((scales[source] for source in node.inputs if source in stream), 1.0)
        steady = 1 / _DRIFT < before * excess[node] < _DRIFT
        scales[node] = before if steady else 2.0 ** -round(math.log2(excess[node]))
        least = min(before, scales[node])  # at which the sum is taken
        terms = (scaled(new[source], least / scales.get(source, 1)) for source in node.inputs)
        new[node] = scaled(replace(node, inputs=tuple(terms)), scales[node] / least)
    return Graph(new[graph.output], graph.tokens)


def _stream(graph: Graph) -> set[Node]:
    """Return the chain of sums that ends in the last norm, if only norms read it."""
    nodes = graph.nodes()
    norms = [node for node in nodes if node.op is Op.NORMALIZE]
    normed = {norm.inputs[0] for norm in norms}
    chain = [norms[-1].inputs[0]] if norms else []
    while chain and chain[-1].op is Op.ADD:
        if len(earlier := [source for source in chain[-1].inputs if source in normed]) != 1:
            break
        chain += earlier
    stream = set(chain)
    readers = (node for node in nodes if not stream.isdisjoint(node.inputs))
    is_private = all(node in stream or node.op is Op.NORMALIZE for node in readers)
    starts = bool(chain) and any(node.op is Op.INPUT for node in (chain[-1], *chain[-1].inputs))
    return stream if is_private and starts else set()
