"""Keeping an input far from the calibration texts from wrapping around unnoticed.

A polynomial flags an input outside its domain. A bootstrap, a request and a response have no such
guard: they bend, clip or wrap a value that is far past its calibrated peak. So each tensor gets a
limit, which is the size that it can reach while every earlier guard is silent. Where the limit is
too far above the peak, the tensor gets a guard of its own. In the usual transformers the norms
keep every limit low, and nothing is added.
"""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from fheformer.convert.approximate.activation import feature_ranges
from fheformer.convert.approximate.tensor import Tensor
from fheformer.ir.chebyshev import guard_depth, guard_slack
from fheformer.ir.evaluate import own_features
from fheformer.ir.functions import function_of
from fheformer.ir.graph import Graph, Node, Op

# In bounds. A request clips at 115 and a bootstrap wraps at 181, and short of those a later guard
# still sees that the value is too large.
_UNWRAPPED = 100.0
# The most that a limit may be, in peaks. A bound that is four times the peak costs two bits.
_BEFORE_A_GUARD = 4 * _UNWRAPPED
# With no guard to come, a bootstrap's bound must be the limit itself, and its noise grows with it.
_AFTER_THE_LAST_GUARD = 32.0
# The last linear steps are never bootstrapped, and a response has precision to spare.
_IN_THE_RESPONSE = 1024.0
# A function's guard reads a variance or a rescaled input, whose bound stays as it was calibrated.
_BEFORE_A_FUNCTION = {Op.NORMALIZE: math.sqrt(_UNWRAPPED), Op.ACTIVATION: _UNWRAPPED}
_RESPONSE_WIDENING = 1 / 16  # of the limit, as the peak: a response has room for 64 peaks
_GUARDED_PEAKS = 4.0
_STRIP = 1 + guard_slack(guard_depth(1))
_LEAST_PEAK = 1 / 16  # a bootstrap's smallest bound
_LINEAR_STEPS = (
    Op.LINEAR,
    Op.AFFINE,
    Op.SUM,
    Op.FIRST_TOKEN,
    Op.LAST_TOKEN,
    Op.TOKEN_MEAN,
    Op.SHIFT,
)
_LONGEST_ENDING = 4


class OverflowGuard:
    """Follows an exact graph as it is rebuilt. `guarded` are the nodes that check their input."""

    def __init__(self, graph: Graph, guarded: Container[Node], embeddings: np.ndarray) -> None:
        self._output, self._embeddings = graph.output, embeddings
        self._limits: dict[Node, np.ndarray] = {}  # for each feature
        self._reaches: dict[Node, float] = {}  # the largest limit, in peaks
        self._growths: dict[Node, float] = {}  # the part of that which no function has checked
        self._most_growth: dict[Node, float] = {}
        self._raw = _before_any_guard(graph, guarded)
        self._unwatched = {graph.output}
        for node in reversed(graph.nodes()):
            if most := _BEFORE_A_FUNCTION.get(node.op):
                source = node.inputs[0]
                self._most_growth[source] = min(most, self._most_growth.get(source, most))
            if node in self._unwatched:
                # An attention checks its scores, but not its values.
                self._unwatched.update(node.inputs[2:3] if node in guarded else node.inputs)
        self._ending, node = set[Node](), graph.output
        while node.op in _LINEAR_STEPS and len(self._ending) < _LONGEST_ENDING:
            self._ending.add(node)
            node = node.inputs[0]

    def protect(self, node: Node, x: Tensor, inputs: list[Tensor], margin: float) -> Tensor:
        """Return `x`, which stands for `node`, with a guard or a wider bound if it needs one."""
        if len(node.shape) == 3:  # a part of an attention's scores, which it checks
            self._limits[node], self._reaches[node], self._growths[node] = np.ones(1), 1.0, 1.0
            return x
        peak = max(x.node.peak, _LEAST_PEAK)
        limits = np.broadcast_to(self._limit(node, inputs, margin), node.shape[-1:])
        inherited = self._inherited_reach(node) * x.node.peak / peak
        own = max(float(limits.max()) / peak, 1e-30)
        # A factor for each position shrinks the very tokens that set the other factor's limit.
        by_position = any(source.op is Op.POSITIONS for source in node.inputs)
        reach = inherited if node.op is Op.MULTIPLY and by_position else max(own, inherited)
        limits = limits * (reach / own)
        never_refreshed = not x.node.refreshable and node not in self._unwatched
        growth = min(reach, self._growth(node))
        overgrown = growth > self._most_growth.get(node, math.inf)
        if (reach > self._most(node) or overgrown) and not never_refreshed:
            x, reach = _guarded(x, _GUARDED_PEAKS * peak), _GUARDED_PEAKS * _STRIP
            limits = np.minimum(limits, reach * peak)
        self._limits[node], self._reaches[node] = limits, reach
        self._growths[node] = max(min(growth, reach), 1.0)
        if node is self._output:
            x.node.peak = max(x.node.peak, _RESPONSE_WIDENING * reach * peak)
        elif node in self._ending:
            x.node.refreshable = False
        else:
            room = 1 if node in self._unwatched else _UNWRAPPED
            x.node.peak = max(x.node.peak, reach * peak / room)
        return x

    def _most(self, node: Node) -> float:
        if node in self._ending or (node is self._output and node.op is not Op.INPUT):
            return _IN_THE_RESPONSE
        return _AFTER_THE_LAST_GUARD if node in self._unwatched else _BEFORE_A_GUARD

    def _inherited_reach(self, node: Node) -> float:
        """How far the node goes if its inputs keep their direction, and grow to their limits."""
        reaches = [self._reaches[source] for source in node.inputs]
        if node.op is Op.MULTIPLY:
            return math.prod(reaches)
        if node.op is Op.ATTENTION:
            return reaches[2]
        return reaches[0] if node.op in _LINEAR_STEPS else 1.0

    def _growth(self, node: Node) -> float:
        """How much larger than any calibration text's the words can make the node, at the most."""
        growths = [self._growths[source] for source in node.inputs]
        if node in self._raw:
            return math.inf
        if node.op is Op.MULTIPLY:
            return math.prod(growths)
        if node.op is Op.ATTENTION:
            return growths[2]
        return 1.0 if node.op in _BEFORE_A_FUNCTION else max(growths, default=1.0)

    def _limit(self, node: Node, inputs: list[Tensor], margin: float) -> np.ndarray:
        """A weight matrix's inputs count as independent; `_inherited_reach` has them in step."""
        limits, attrs = [self._limits[source] for source in node.inputs], node.attrs
        match node.op:
            case Op.INPUT:
                return own_features(node, self._embeddings)
            case Op.POSITIONS:
                return _by_feature(attrs["table"])
            case Op.LINEAR:
                squares = np.einsum("oi,oi,i->o", attrs["weight"], attrs["weight"], limits[0] ** 2)
                return np.sqrt(squares) + np.abs(attrs["bias"])
            case Op.AFFINE:
                return limits[0] * _by_feature(attrs["scale"]) + _by_feature(attrs["shift"])
            case Op.SUM:
                return np.linalg.norm(limits[0]) * _by_feature(attrs["scale"])
            case Op.ADD:
                return limits[0] + limits[1]
            case Op.MULTIPLY:
                return limits[0] * limits[1]
            case Op.NORMALIZE:
                return np.array(math.sqrt(node.shape[-1] / attrs.get("groups", 1)))
            case Op.ATTENTION:
                return limits[2]
            case Op.ACTIVATION:
                centres, _, radii = feature_ranges(inputs[0], margin)
                with np.errstate(all="ignore"):
                    values = function_of(attrs)(centres + np.linspace(-1, 1, 33)[:, None] * radii)
                return _by_feature(np.nan_to_num(values, posinf=0, neginf=0))
        return limits[0]


def _before_any_guard(graph: Graph, guarded: Container[Node]) -> set[Node]:
    """But for an attention's projections, whose limits are far above what stock models reach."""
    nodes, raw = graph.nodes(), set[Node]()
    projections = {x for node in nodes if node.op is Op.ATTENTION for x in node.inputs}
    for node in nodes:
        if node not in guarded and node not in projections and raw.issuperset(node.inputs):
            raw.add(node)
    return raw | {node for node in nodes if node.op is Op.INPUT}


def _by_feature(constant: np.ndarray) -> np.ndarray:
    return np.abs(np.atleast_2d(constant)).max(axis=0)


def _guarded(x: Tensor, size: float) -> Tensor:
    """The identity as a series, which flags a value past `size`. No bootstrap may come between."""
    same = x.precise().series(np.array([0.0, size]), (-size, size), lambda samples: samples)
    same.node.inputs[0].refreshable = False
    return same
