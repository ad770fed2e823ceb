"""From an exact graph to sums and products, calibrated layer by layer as it is rebuilt."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fheformer.convert.approximate import pseudo_sign
from fheformer.convert.approximate.activation import activation
from fheformer.convert.approximate.attention import Attention, padding_mask
from fheformer.convert.approximate.normalize import inverse_sqrt, normalised
from fheformer.convert.approximate.overflow import OverflowGuard
from fheformer.convert.approximate.rows import AllRows, DistinctRows
from fheformer.convert.approximate.softmax import softmax
from fheformer.convert.approximate.table import by_table
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.convert.probes import probe_names
from fheformer.errors import ConversionError, InputError
from fheformer.ir.evaluate import own_features
from fheformer.ir.functions import ACTIVATIONS
from fheformer.ir.graph import Graph, Node, Op

Approximation = Callable[..., Tensor]


BUILT_IN: dict[str, Approximation] = {
    "softmax": softmax,
    "inverse_sqrt": inverse_sqrt,
    **{name: partial(activation, name) for name in ACTIVATIONS},
}
_SWAMPING = 32.0
_NAMED = {("gelu", "pseudo-sign"): pseudo_sign.gelu, ("tanh", "pseudo-sign"): pseudo_sign.tanh}
_OWN = (softmax, inverse_sqrt, activation, by_table, *_NAMED.values())  # they treat all rows alike


def with_built_in(
    custom: Mapping[str, Approximation | str] | None, tables: bool = False
) -> dict[str, Approximation]:
    """Return the built-in approximations, overridden by the user's."""
    chosen = dict(BUILT_IN)
    if tables:
        chosen.update({name: partial(by_table, exact) for name, exact in ACTIVATIONS.items()})
    for name, method in (custom or {}).items():
        function = _NAMED.get((name, method)) if isinstance(method, str) else method
        if name not in BUILT_IN or not callable(function):
            raise InputError(
                f"approximations[{name!r}] is not usable: give a function for one of "
                f"{', '.join(BUILT_IN)}, or 'pseudo-sign' for gelu or tanh"
            )
        chosen[name] = function
    return chosen


@dataclass
class Site:
    """One of the exact graph's functions, and the nodes that stand for it."""

    exact: Node
    inputs: tuple[Node, ...]
    output: Node


def function_name(node: Node) -> str:
    """Of a node that is approximated, as `approximations` knows it."""
    names = {Op.ATTENTION: "bpmax" if "denominators" in node.attrs else "softmax"}
    return {**names, Op.NORMALIZE: "inverse_sqrt"}.get(node.op) or node.attrs["function"]


def approximate(
    graph: Graph,
    hidden: np.ndarray,
    mask: np.ndarray,
    approximations: Mapping[str, Approximation],
    budgets: Mapping[Node, Budget],
    embedding_limits: np.ndarray | None = None,
    heard: Callable[[float], None] = lambda share: None,
) -> tuple[Graph, list[Site]]:
    """Replace every function that is not a polynomial. The graph's norms are already centred.

    `embedding_limits` bound each feature of any input; by default, those in `hidden` do.
    `heard` hears the share done.
    """
    if embedding_limits is None:
        embedding_limits = np.abs(hidden).max(axis=(0, 1))
    custom = any(getattr(f, "func", f) not in _OWN for f in approximations.values())
    rows = (DistinctRows if DistinctRows.suit(graph) and not custom else AllRows)(hidden, mask != 0)
    nodes = graph.nodes()
    uses_left = Counter(source for node in nodes for source in node.inputs)
    generates = any("cache" in node.attrs for node in nodes)
    # A post-norm model's stream passes through every norm, and so must be bootstrapped.
    is_pre_norm = any(uses_left[node.inputs[0]] > 1 for node in nodes if node.op is Op.NORMALIZE)
    built: dict[Node, Tensor] = {}
    sites: list[Site] = []
    probes, overflow = probe_names(graph), OverflowGuard(graph, budgets, embedding_limits)
    for node in nodes:
        inputs = [Tensor(built[s].node, built[s].samples, rows, node.path) for s in node.inputs]
        if node.op is Op.INPUT:
            own = own_features(node, hidden)
            measured = replace(node, peak=float(np.abs(own).max()))
            built[node] = Tensor(measured, rows.inputs(own), rows, node.path)
        elif node.op is Op.POSITIONS:
            measured = replace(node, peak=float(np.abs(node.attrs["table"]).max()))
            built[node] = Tensor(measured, rows.apply(node, []), rows, node.path)
        elif node in budgets:
            built[node] = _Layer(node, approximations, budgets[node], len(sites)).build(
                inputs, rows
            )
            sites.append(Site(node, tuple(each.node for each in inputs), built[node].node))
            heard(len(sites) / len(budgets))
        elif node.op is Op.SHIFT:  # whose kernel only moves rows
            masked = inputs[0] * padding_mask(node.shape, {}, rows, node.path)
            built[node] = masked.derive(node.op, (), node.shape, **node.attrs)
        else:
            built[node] = inputs[0].derive(node.op, tuple(inputs[1:]), node.shape, **node.attrs)
        if is_pre_norm and len(node.shape) == 2 and _is_swamped(built[node], rows):
            built[node].precise()
        margin = budgets[node].margin if node in budgets else 0.0
        built[node] = overflow.protect(node, built[node], inputs, margin)
        built[node].node.probe = probes.get(node, built[node].node.probe)
        for source in node.inputs:
            uses_left[source] -= 1
            if not uses_left[source]:
                del built[source]
    output = built[graph.output].node
    if output.shape[0] > 1 and not generates:  # a response holds nothing for the padding
        text = Node(Op.MASK, (), output.shape, path=output.path)
        output = Node(Op.MULTIPLY, (output, text), output.shape, {}, output.path, peak=output.peak)
    return Graph(output, graph.tokens), sites


def _is_swamped(x: Tensor, rows: AllRows) -> bool:
    """A pre-norm model makes a few tokens huge: special ones, or those of "not not not".

    A bootstrap's noise follows the peak, and would drown the others.
    """
    typical = np.median(np.abs(x.samples).max(axis=-1)[rows.is_text(x.node)])
    return bool(x.node.peak > _SWAMPING * typical)


@dataclass
class _Layer:
    node: Node
    approximations: Mapping[str, Approximation]
    budget: Budget
    number: int

    def build(self, inputs: list[Tensor], rows: AllRows) -> Tensor:
        x, attrs = inputs[0], self.node.attrs
        if "curve" in attrs:
            return by_table(attrs["curve"], x, self.budget)
        if self.node.op is Op.ACTIVATION:
            return x.with_extremes(attrs.get("seen"), partial(self._call, attrs["function"]))
        if self.node.op is Op.NORMALIZE:
            root = partial(self._call, "inverse_sqrt")
            return normalised(x, attrs["epsilon"], attrs.get("groups", 1), root)
        attention = Attention(self.node, rows, self.budget, self.number)
        if "denominators" in attrs:
            return attention.by_bpmax(*inputs)
        # A user's function need not ignore a shift of its rows.
        centres = self.approximations["softmax"] is softmax
        return attention.by_softmax(partial(self._call, "softmax"), centres, *inputs)

    def _call(self, name: str, x: Tensor, *others: Tensor) -> Tensor:
        result, path = self.approximations[name](x, *others, self.budget), self.node.path
        if not isinstance(result, Tensor) or result.shape != x.shape:
            raise ConversionError(f"{name} at {path} must return a Tensor of shape {x.shape}")
        if not math.isfinite(result.node.peak):
            raise ConversionError(f"{name} at {path} overflows on the calibration texts")
        return result
