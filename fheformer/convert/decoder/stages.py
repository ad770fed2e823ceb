"""The graphs of a prompt, of one more token and of the logits, from a decoder's polynomial body."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fheformer.convert.fold import fold_constants
from fheformer.convert.rewrite import rewrite
from fheformer.convert.trace.elementwise import treats_elements_alike
from fheformer.errors import UnsupportedModelError
from fheformer.ir.graph import Graph, Node, Op

_HIDDEN_LEVEL = 2  # for the head, and then for stacking its logits


def split_off_head(graph: Graph) -> tuple[Graph, Node]:
    """Return the body, and the head as one LINEAR node over what the body keeps."""
    tail, body = [], graph.output
    while body.op in (Op.LINEAR, Op.AFFINE):
        tail.append(body)
        body = body.inputs[0]
    head = Node(Op.STATE, (), (1, body.shape[1]), {"name": "hidden", "level": _HIDDEN_LEVEL})
    for node in reversed(tail):
        head = replace(node, inputs=(head,), shape=(1, node.shape[1]))
    head = fold_constants(Graph(head, graph.tokens)).output
    if head.op is not Op.LINEAR or head.inputs[0].op is not Op.STATE:
        raise UnsupportedModelError("a decoder's logits must come from one linear layer")
    return Graph(body, graph.tokens), head


def split_off_cap(graph: Graph) -> tuple[Graph, float]:
    """Return the logits before a last c * tanh(x / c), and c. It changes no token's rank."""
    outer = graph.output
    if outer.op is not Op.AFFINE or (tanh := outer.inputs[0]).attrs.keys() != {"function"}:
        return graph, 0.0
    cap, is_tanh = float(outer.attrs["scale"].flat[0]), tanh.attrs["function"] == "tanh"
    if not (is_tanh and treats_elements_alike(outer) and cap > 0) or outer.attrs["shift"].any():
        return graph, 0.0
    return Graph(replace(outer, inputs=tanh.inputs), graph.tokens), cap


def head_graph(head: Node, tokens: int) -> Graph:
    return Graph(head, tokens, shown=head)


def prefill_graph(body: Graph, levels: Mapping[str, int]) -> Graph:
    """Keep the keys and values at the `levels` where a step reads them."""

    def rule(node: Node, _: bool) -> Node:
        if node.op is not Op.KEEP:
            return node
        return replace(node, attrs={**node.attrs, "level": levels[node.attrs["name"]]})

    rows = keep(rewrite(body, rule).output, "rows", 0)  # only a simulation reads them all
    last = replace(rows, op=Op.LAST_TOKEN, inputs=(rows,), shape=(1, rows.shape[1]), attrs={})
    return Graph(keep(last, "hidden", _HIDDEN_LEVEL), body.tokens)


def step_graph(body: Graph) -> Graph:
    """Compute the newest token's row alone, and add its keys and values to the kept ones."""
    fixed = tuple(node for node in body.nodes() if node.attrs.get("fixed"))
    one = {node: replace(node, op=Op.STATE, inputs=()) for node in fixed}
    for node in body.nodes(after=fixed):
        inputs = tuple(one[source] for source in node.inputs)
        row = one[node] = replace(node, inputs=inputs, shape=(*node.shape[:-2], 1, node.shape[-1]))
        if node.op is Op.INPUT:
            picked = replace(row, op=Op.STATE, attrs={"name": "token"})
            one[node] = replace(row, op=Op.ADD, inputs=(row, picked))
        elif node.op is Op.KEEP:
            one[node] = _extended(node, one[node.inputs[0].inputs[0]])
        elif node.op is Op.MULTIPLY and _scales_only_the_first(node.inputs[1]):
            one[node] = inputs[0]
            inputs[0].refreshable, inputs[0].peak = node.refreshable, node.peak
        elif node.op is Op.AFFINE and max(map(_rows, node.attrs.values())) > 1:
            raise UnsupportedModelError(f"{node.path} adds a constant for each position")
    return Graph(keep(one[body.output], "hidden", _HIDDEN_LEVEL), body.tokens)


def keep(x: Node, name: str, level: int) -> Node:
    return replace(x, op=Op.KEEP, inputs=(x,), attrs={"name": name, "level": level}, probe="")


def _extended(kept: Node, row: Node) -> Node:
    """The rows past the text are zero, so adding fills the next one."""
    newest = Node(Op.NEWEST, (), kept.shape, path=kept.path)
    placed = replace(kept, op=Op.MULTIPLY, inputs=(newest, row), attrs={})
    # A bootstrap here would add its noise again with every token.
    total = replace(placed, op=Op.ADD, inputs=(replace(kept, op=Op.STATE, inputs=()), placed))
    return replace(kept, inputs=(replace(total, refreshable=False),))


def _scales_only_the_first(node: Node) -> bool:
    return node.op is Op.POSITIONS and bool((node.attrs["table"][1:] == 1).all())


def _rows(constant: np.ndarray) -> int:
    return constant.shape[-2] if constant.ndim > 1 else 1
