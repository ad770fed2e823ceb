"""From an exact graph to sums and products, calibrated layer by layer as it is rebuilt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fheformer.convert.approximate.normalize import inverse_sqrt
from fheformer.convert.approximate.softmax import softmax
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.errors import ConversionError, InputError
from fheformer.ir.evaluate import apply
from fheformer.ir.functions import ACTIVATIONS
from fheformer.ir.graph import Graph, Node, Op

Approximation = Callable[..., Tensor]


def _activation(name: str, x: Tensor, budget: Budget) -> Tensor:
    return x.approximate(ACTIVATIONS[name], x.range(budget.margin), budget.error)


BUILT_IN: dict[str, Approximation] = {
    "softmax": softmax,
    "inverse_sqrt": inverse_sqrt,
    **{name: partial(_activation, name) for name in ACTIVATIONS},
}


def with_built_in(custom: Mapping[str, Approximation] | None) -> dict[str, Approximation]:
    """Return the built-in approximations, overridden by the user's."""
    for name, function in (custom or {}).items():
        if name not in BUILT_IN or not callable(function):
            raise InputError(
                f"approximations[{name!r}] is not usable: give a function for one of "
                + ", ".join(BUILT_IN)
            )
    return {**BUILT_IN, **(custom or {})}


def approximate(
    graph: Graph,
    hidden: np.ndarray,
    mask: np.ndarray,
    approximations: Mapping[str, Approximation],
    budget: Budget,
) -> Graph:
    """Replace every function that is not a polynomial. The graph's norms are already centred."""
    keep, nodes = mask != 0, graph.nodes()
    uses_left = Counter(source for node in nodes for source in node.inputs)
    built: dict[Node, Tensor] = {}

    def call(name: str, path: str, x: Tensor, *others: Tensor) -> Tensor:
        result = approximations[name](x, *others, budget)
        if not isinstance(result, Tensor) or result.shape != x.shape:
            raise ConversionError(f"{name} at {path} must return a Tensor of shape {x.shape}")
        if not np.isfinite(result.samples).all():
            raise ConversionError(f"{name} at {path} overflows on the calibration texts")
        return result

    for node in nodes:
        attrs, path = node.attrs, node.path
        inputs = [Tensor(built[s].node, built[s].samples, keep, path) for s in node.inputs]
        if node.op is Op.INPUT:
            built[node] = Tensor(replace(node), hidden, keep, path)
        elif node.op is Op.ACTIVATION:
            built[node] = call(attrs["function"], path, inputs[0])
        elif node.op is Op.NORMALIZE:
            x = inputs[0]
            variance = (x * x).precise().sum() / x.shape[-1] + attrs["epsilon"]
            built[node] = x * call("inverse_sqrt", path, variance)
        elif node.op is Op.ATTENTION:
            q, k, v = inputs
            shape = (attrs["heads"], q.shape[0], graph.tokens)
            heads = {"head_width": q.shape[1] // attrs["heads"]}
            scores = q.derive(Op.SCORES, (k,), shape, scale=np.array(attrs["scale"]), **heads)
            if attrs.get("bias") is not None:
                scores = scores + attrs["bias"]
            padding = Node(Op.MASK, (), shape, heads, path)
            visible = Tensor(padding, apply(padding, [], keep), keep, path)
            built[node] = call("softmax", path, scores, visible).derive(Op.MIX, (v,), node.shape)
        else:
            built[node] = inputs[0].derive(node.op, tuple(inputs[1:]), node.shape, **attrs)
        for source in node.inputs:
            uses_left[source] -= 1
            if not uses_left[source]:
                del built[source]
    output = built[graph.output].node
    if output.shape[0] > 1:  # a response holds nothing for the padding
        text = Node(Op.MASK, (), output.shape, path=output.path)
        output = Node(Op.MULTIPLY, (output, text), output.shape, path=output.path)
    return Graph(output, graph.tokens)
