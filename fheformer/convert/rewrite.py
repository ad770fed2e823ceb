"""Exact rewrites that make a traced graph cheaper to encrypt, or fit it to the slot layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fheformer.ir.graph import Graph, Node, Op

# Takes a node whose inputs are already rewritten, and whether it alone uses its first input.
Rule = Callable[[Node, bool], Node]
_POOLS = (Op.TOKEN_MEAN, Op.LAST_TOKEN)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to every node, inputs first."""
    nodes = graph.nodes()
    uses = Counter(source for node in nodes for source in node.inputs)
    new: dict[Node, Node] = {}
    shared: set[Node] = set()
    for node in nodes:
        inputs = tuple(new[source] for source in node.inputs)
        new[node] = rule(replace(node, inputs=inputs), bool(inputs) and inputs[0] not in shared)
        if uses[node] > 1:
            shared.add(new[node])
    return Graph(new[graph.output], graph.tokens)


def prepare(graph: Graph) -> Graph:
    """Return the same function, with tokens and head widths padded to powers of two."""
    rows = power_of_two(graph.tokens)
    graph = rewrite(Graph(graph.output, rows), lambda node, _: _pad_rows(node, rows))
    graph = rewrite(narrow_to_first_token(graph), lambda node, _: _pad_heads(node))
    return rewrite(graph, lambda node, _: _fix_denominator(_centre_input(node)))


def _pad_rows(node: Node, rows: int) -> Node:
    """The extra rows take the last row's constants."""
    if len(node.shape) == 3:
        return replace(node, shape=(node.shape[0], rows, rows))
    attrs, own = dict(node.attrs), rows if node.shape[0] > 1 else 1
    extra = (0, own - node.shape[0])
    if node.op is Op.AFFINE and attrs["shift"].ndim == 2:
        attrs["shift"] = np.pad(attrs["shift"], (extra, (0, 0)), mode="edge")
    if node.op is Op.POSITIONS:
        attrs["table"] = np.pad(attrs["table"], (extra, (0, 0)), mode="edge")
    if node.op is Op.ATTENTION and attrs.get("bias") is not None:
        keys = (0, rows - attrs["bias"].shape[2])
        attrs["bias"] = np.pad(attrs["bias"], ((0, 0), extra, keys), mode="edge")
    if "visible" in attrs:
        attrs["visible"] = np.pad(attrs["visible"], extra)
    return replace(node, shape=(own, node.shape[1]), attrs=attrs)


def narrow_to_first_token(graph: Graph) -> Graph:
    """Compute one row wherever only that row is read, as in a classifier's last layer."""
    nodes = graph.nodes()
    whole = {graph.output} if graph.output.shape[0] > 1 else set()
    for node in reversed(nodes):
        if node.op is Op.SHIFT or len(node.inputs) > 3:  # neither has a kernel for one row
            whole.add(node)
        if node.op is Op.ATTENTION:
            whole.update(node.inputs[1:])
        if node in whole or node.op in _POOLS:
            whole.update(node.inputs)

    first: dict[Node, Node] = {}
    for node in nodes:
        shape, attrs = (1, node.shape[1]), dict(node.attrs)
        if node.op is Op.FIRST_TOKEN:
            first[node] = first[node.inputs[0]]
        elif node.op in _POOLS:
            first[node] = node
        elif not node.inputs or (node in whole and node.op is not Op.AFFINE):
            # An AFFINE goes below the selection, where it can fold into what follows.
            first[node] = Node(Op.FIRST_TOKEN, (node,), shape, path=node.path)
        elif node.op is Op.MULTIPLY and node.inputs[1].op is Op.POSITIONS:
            attrs = {"scale": node.inputs[1].attrs["table"][0], "shift": np.array(0.0)}
            first[node] = Node(Op.AFFINE, (first[node.inputs[0]],), shape, attrs, node.path)
        else:
            inputs = tuple(first[source] for source in node.inputs)
            if node.op is Op.AFFINE and attrs["shift"].ndim == 2:
                attrs["shift"] = attrs["shift"][0]
            if node.op is Op.ATTENTION:
                inputs = (inputs[0], *node.inputs[1:])
                if attrs.get("bias") is not None:
                    attrs["bias"] = attrs["bias"][:, :1]
            first[node] = replace(node, inputs=inputs, shape=shape, attrs=attrs)
    return graph if graph.output in whole else Graph(first[graph.output], graph.tokens)


def linear(x: Node, weight: np.ndarray, path: str) -> Node:
    attrs = {"weight": weight, "bias": np.zeros(len(weight))}
    return Node(Op.LINEAR, (x,), (x.shape[0], len(weight)), attrs, path)


def _pad_heads(node: Node) -> Node:
    """The new products merge into the projections on either side when constants are folded."""
    if node.op is not Op.ATTENTION:
        return node
    heads = node.attrs["heads"]
    width = node.shape[1] // heads
    if width == power_of_two(width):
        return node
    spread = np.kron(np.eye(heads), np.eye(power_of_two(width), width))
    inputs = tuple(linear(source, spread, source.path) for source in node.inputs[:3])
    padded = replace(node, inputs=inputs + node.inputs[3:], shape=(node.shape[0], len(spread)))
    return linear(padded, spread.T, node.path)


def _centre_input(node: Node) -> Node:
    if node.op is not Op.NORMALIZE or not node.attrs["centred"]:
        return node
    if groups := node.attrs.get("groups"):
        size = node.shape[1] // groups
        source = linear(node.inputs[0], np.kron(np.eye(groups), np.eye(size) - 1 / size), node.path)
    else:
        source = centred(node.inputs[0], node.path)
    return replace(node, inputs=(source,), attrs={**node.attrs, "centred": False})


def _fix_denominator(node: Node) -> Node:
    if node.op is not Op.NORMALIZE or "denominator" not in node.attrs:
        return node
    attrs = {"scale": np.array(1 / node.attrs["denominator"]), "shift": np.array(0.0)}
    return replace(node, op=Op.AFFINE, attrs=attrs)


def centred(x: Node, path: str, through_sums: bool = True) -> Node:
    """Subtract the mean, which costs nothing where it can go into a weight matrix."""
    if x.op is Op.LINEAR:
        attrs = {name: x.attrs[name] - x.attrs[name].mean(axis=0) for name in ("weight", "bias")}
        return replace(x, attrs=attrs)
    # In a pre-norm model the terms are also needed uncentred, so this would compute them twice.
    if through_sums and x.op is Op.ADD and all(term.op is not Op.ADD for term in x.inputs):
        return replace(x, inputs=tuple(centred(term, path, False) for term in x.inputs))
    less_mean = Node(Op.SUM, (x,), (x.shape[0], 1), {"scale": np.array(-1 / x.shape[1])}, path)
    return Node(Op.ADD, (x, less_mean), x.shape, path=path)
