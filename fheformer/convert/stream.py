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

_TEXTS, _TOKENS = 24, 1024
_LINKS = (Op.ADD, Op.FIRST_TOKEN)
_LEAST_DOUBLINGS = 2  # a stream that is nearer to 1 stays as it is
_DRIFT = 3.0  # how far the first token may stray from the others before its scale changes


def centre_stream(graph: Graph) -> Graph:
    """Centre each branch in its weights, which spares every LayerNorm a sum and a level."""
    nodes, stream = graph.nodes(), _stream(graph)
    norms = {node for node in nodes if node.op is Op.NORMALIZE and node.inputs[0] in stream}
    if not norms or not all(
        x.attrs["centred"] and x.attrs.keys().isdisjoint(("groups", "denominator")) for x in norms
    ):
        return graph
    new: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple(
            centred(new[source], node.path)
            if node in stream and node.op is Op.ADD and source not in stream
            else new[source]
            for source in node.inputs
        )
        attrs = {**node.attrs, "centred": False} if node in norms else node.attrs
        new[node] = replace(node, inputs=inputs, attrs=attrs)
        if node in stream and node.op is not Op.ADD and stream.isdisjoint(node.inputs):
            new[node] = centred(new[node], node.path)
    return Graph(new[graph.output], graph.tokens)


def scale_streams(graph: Graph, hidden: np.ndarray, mask: np.ndarray) -> Graph:
    """Bring each stream's size near 1, by its weights. T5's reaches 20,000, and DINOv2's is 0.02.

    Rounding adds the same noise to any value, which would swamp a small variance or a large one's
    inverse root. A decoder's first token is left to `scale_first_token`.
    """
    streams, first = _streams(graph.nodes()), int(graph.is_causal)
    sizes: dict[Node, list[float]] = {node: [] for stream in streams for node in stream}

    def observe(node: Node, value: np.ndarray) -> None:
        if node in sizes:
            rows = np.sqrt(np.square(value[:, first * (node.shape[0] > 1) :]).mean(axis=-1))
            sizes[node] = [rows.min(), rows.max()]

    if streams:
        evaluate(graph, hidden[: (texts := max(_TOKENS // graph.tokens, 2))], mask[:texts], observe)
    gains: dict[Node, float] = {}
    for stream in streams:
        ends = np.log2(np.maximum([sizes[node] for node in stream], 1e-9))
        if abs(middle := round((ends.min() + ends.max()) / 2)) >= _LEAST_DOUBLINGS:
            gains.update(dict.fromkeys(stream, 2.0**-middle))

    def times(x: Node, gain: float) -> Node:
        return Node(
            Op.AFFINE, (x,), x.shape, {"scale": np.array(gain), "shift": np.array(0.0)}, x.path
        )

    new: dict[Node, Node] = {}
    for node in graph.nodes():
        own = new[node] = replace(node, inputs=tuple(new[source] for source in node.inputs))
        if node in gains and node.op is Op.ADD:
            own.inputs = tuple(
                new[x] if x in gains else times(new[x], gains[node]) for x in node.inputs
            )
            own.attrs = {"scaled": True}
        elif node in gains and gains.keys().isdisjoint(node.inputs):
            new[node] = times(own, gains[node])
        elif node.op is Op.NORMALIZE and node.inputs[0] in gains:
            own.attrs = {
                **node.attrs,
                "epsilon": node.attrs["epsilon"] * gains[node.inputs[0]] ** 2,
            }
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

    if not stream or not later.any() or any(node.shape[0] == 1 for node in stream):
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
        least = min(before, scales[node]) if node.op is Op.ADD else 1  # at which a sum is taken
        terms = (scaled(new[source], least / scales.get(source, 1)) for source in node.inputs)
        new[node] = scaled(replace(node, inputs=tuple(terms)), scales[node] / least)
    return Graph(new[graph.output], graph.tokens)


def _stream(graph: Graph) -> set[Node]:
    """Return the one that ends in the last norm, or an empty set."""
    nodes = graph.nodes()
    norms = [node for node in nodes if node.op is Op.NORMALIZE]
    return next((x for x in _streams(nodes) if norms[-1].inputs[0] in x), set())


def _origin(node: Node) -> Node:
    """A classifier's last layer goes on with the first token's row."""
    return node.inputs[0] if node.op is Op.FIRST_TOKEN else node


def _streams(nodes: list[Node]) -> list[set[Node]]:
    """Return each chain of sums from norm to norm, with its start, that nothing else reads."""
    normed = dict.fromkeys(node.inputs[0] for node in nodes if node.op is Op.NORMALIZE)
    streams: list[set[Node]] = []
    seen: set[Node] = set()
    for end in (node for node in reversed(normed) if node not in seen):
        chain = [end]
        while chain[-1].op in _LINKS:
            if len(earlier := [x for x in chain[-1].inputs if _origin(x) in normed]) != 1:
                break
            chain += earlier
        seen.update(stream := set(chain))
        readers = (node for node in nodes if not stream.isdisjoint(node.inputs))
        if len(chain) > 1 and all(node in stream or node.op is Op.NORMALIZE for node in readers):
            streams.append(stream)
    return streams
