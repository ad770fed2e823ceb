"""From an exact graph to sums and products, calibrated layer by layer as it is rebuilt."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fheformer.convert.approximate import pseudo_sign
from fheformer.convert.approximate.activation import activation
from fheformer.convert.approximate.bpmax import bpmax
from fheformer.convert.approximate.centring import centre_rows
from fheformer.convert.approximate.normalize import inverse_sqrt
from fheformer.convert.approximate.overflow import OverflowGuard
from fheformer.convert.approximate.rows import AllRows, DistinctRows
from fheformer.convert.approximate.softmax import softmax
from fheformer.convert.approximate.table import by_table
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.convert.probes import probe_names
from fheformer.errors import ConversionError, InputError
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
) -> tuple[Graph, list[Site]]:
    """Replace every function that is not a polynomial. The graph's norms are already centred.

    `embedding_limits` bound each feature of any input; by default, those in `hidden` do.
    """
    if embedding_limits is None:
        embedding_limits = np.abs(hidden).max(axis=(0, 1))
    custom = any(getattr(f, "func", f) not in _OWN for f in approximations.values())
    rows = (DistinctRows if DistinctRows.suit(graph) and not custom else AllRows)(mask != 0)
    nodes = graph.nodes()
    uses_left = Counter(source for node in nodes for source in node.inputs)
    generates = any(node.attrs.get("causal") for node in nodes)
    built: dict[Node, Tensor] = {}
    sites: list[Site] = []
    probes, overflow = probe_names(graph), OverflowGuard(graph, budgets, embedding_limits)
    for node in nodes:
        inputs = [Tensor(built[s].node, built[s].samples, rows, node.path) for s in node.inputs]
        if node.op is Op.INPUT:
            measured = replace(node, peak=float(np.abs(hidden).max()))
            built[node] = Tensor(measured, rows.inputs(hidden), rows, node.path)
        elif node.op is Op.POSITIONS:
            measured = replace(node, peak=float(np.abs(node.attrs["table"]).max()))
            built[node] = Tensor(measured, rows.apply(node, []), rows, node.path)
        elif node in budgets:
            built[node] = _Layer(node, approximations, budgets[node], len(sites)).build(
                inputs, rows
            )
            sites.append(Site(node, tuple(each.node for each in inputs), built[node].node))
        else:
            built[node] = inputs[0].derive(node.op, tuple(inputs[1:]), node.shape, **node.attrs)
        if generates and _is_swamped(built[node], rows):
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
    """A decoder makes a few tokens huge: the first, and later ones in texts such as "not not not".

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
            variance = (x * x).precise().sum() / x.shape[-1] + attrs["epsilon"]
            return x * self._call("inverse_sqrt", variance)
        return self._attend(x, inputs[1], inputs[2], rows)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, rows: AllRows) -> Tensor:
        node, attrs = self.node, self.node.attrs
        shape = (attrs["heads"], q.shape[0], k.shape[0])
        heads = {"head_width": q.shape[1] // attrs["heads"]}
        offset = 0.0 if attrs.get("bias") is None else attrs["bias"]

        def products(keys: Tensor) -> Tensor:
            return q.derive(Op.SCORES, (keys,), shape, scale=np.array(attrs["scale"]), **heads)

        scores = products(k) + offset
        if "denominators" in attrs:
            # The values have levels to spare, and one mask for them serves every layer.
            values = v * _mask(v.shape, {}, rows, node.path)
            powers = partial(bpmax, attrs=attrs, budget=self.budget)
            weights = scores.with_extremes(attrs.get("seen"), powers)
            return weights.derive(Op.MIX, (values,), node.shape)
        causal = {"causal": True} if attrs.get("causal") else {}
        visible = _mask(shape, heads | causal, rows, node.path)
        # A user's function need not ignore a shift of its rows.
        if self.approximations["softmax"] is softmax and attrs["scale"]:
            slopes, heights = centre_rows(
                q.samples, scores.samples, visible.samples > 0, rows.is_text(q.node)
            )
            k, offset = k - slopes.ravel() / attrs["scale"], offset - heights[:, None, None]
        if causal:
            k, v = self._cached(k, "keys", rows), self._cached(v, "values", rows)
        scores = products(k) + offset
        if causal:  # training has left the scores for later keys free to take any size
            scores = scores * visible
        return self._call("softmax", scores, visible).derive(Op.MIX, (v,), node.shape)

    def _cached(self, x: Tensor, kind: str, rows: AllRows) -> Tensor:
        text = x * _mask(x.shape, {}, rows, self.node.path)
        return text.derive(Op.KEEP, (), x.shape, name=f"{kind} {self.number}")

    def _call(self, name: str, x: Tensor, *others: Tensor) -> Tensor:
        result, path = self.approximations[name](x, *others, self.budget), self.node.path
        if not isinstance(result, Tensor) or result.shape != x.shape:
            raise ConversionError(f"{name} at {path} must return a Tensor of shape {x.shape}")
        if not math.isfinite(result.node.peak):
            raise ConversionError(f"{name} at {path} overflows on the calibration texts")
        return result


def _mask(shape: tuple[int, ...], attrs: dict[str, Any], rows: AllRows, path: str) -> Tensor:
    node = Node(Op.MASK, (), shape, attrs, path)
    return Tensor(node, rows.apply(node, []), rows, path)
