"""LayerNorm and RMSNorm, over a row or over each head, as one operation or spelled out.

A mean over features is a linear layer like any other. A root is taken only of a mean of squares,
and may only divide the tensor whose squares they are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace import operations, products
from fheformer.convert.trace.layout import as_groups, as_linear, whole
from fheformer.convert.trace.values import Hidden, Root, Site, Unsupported, as_number
from fheformer.ir.graph import Node, Op

_POWERS = {"rsqrt": -0.5, "sqrt": 0.5, "reciprocal": -1.0}
# Added to a root or kept as its least, an epsilon this small acts as its square does inside it.
_NEGLIGIBLE = 1e-4


def applies(name: str, arguments: list[Any]) -> bool:
    if name in ("sum", "mean"):
        return _feature_axis(arguments[0], arguments[1] if len(arguments) > 1 else None) is not None
    takes_root = name in _POWERS or (name == "pow" and as_number(arguments[1]) in (0.5, -0.5))
    return takes_root or name in _WHOLE or any(isinstance(x, Root) for x in arguments)


def convert(site: Site, name: str, arguments: list[Any]) -> Hidden | Root:
    if name in _WHOLE:
        return _WHOLE[name](site, *arguments)
    a, b = arguments[0], arguments[1] if len(arguments) > 1 else None
    if name in _POWERS or name == "pow":
        root = a if isinstance(a, Root) else _mean_square(a)
        return replace(root, power=root.power * (_POWERS.get(name) or as_number(b) or 0))
    if name in ("add", "mul") and isinstance(b, Root):
        a, b = b, a
    if isinstance(a, Root) and (number := as_number(b)) is not None and number > 0:
        if name in ("mul", "div"):
            gain = (number if name == "mul" else 1 / number) ** (1 / a.power)
            return replace(a, factor=a.factor * gain, epsilon=a.epsilon * gain)
        if name in ("add", "clamp_min", "clamp") and a.power == 0.5 and number <= _NEGLIGIBLE:
            return replace(a, epsilon=a.epsilon + number**2)
    if name == "mul" and isinstance(a, Root) and isinstance(b, Hidden) and a.power == -0.5:
        return _divided(site, b, a)
    if name == "div" and isinstance(a, Hidden) and isinstance(b, Root) and b.power == 0.5:
        return _divided(site, a, b)
    raise Unsupported("of a root, other than in a norm")


def _feature_axis(x: Any, axes: Any) -> int | None:
    """Return the one axis of a reduction, if that stays within each token."""
    axes = [axes] if isinstance(axes, int) else axes
    if not isinstance(x, Hidden) or not isinstance(axes, list | tuple) or len(axes) != 1:
        return None
    rows = x.index // x.node.shape[1]
    return int(axes[0]) if (rows == rows.narrow(axes[0], 0, 1)).all() else None


def _sum(site: Site, x: Any, axes: Any, keepdim: bool, *_: Any, mean: bool = False) -> Hidden:
    if (axis := _feature_axis(x, axes)) is None:
        raise Unsupported("over more than a token's features")
    size = x.index.shape[axis]
    weight = torch.full((1, size), 1 / size if mean else 1.0, dtype=torch.float64)
    total = products.linear(site, Hidden(x.node, x.index.movedim(axis, -1)), weight)
    return Hidden(total.node, total.index.movedim(-1, axis) if keepdim else total.index[..., 0])


def _variance(
    site: Site, x: Any, axes: Any = None, correction: Any = 1, keepdim: bool = False
) -> Hidden:
    """`correction` may be the older flag `unbiased`, which counts as 1 or 0."""
    centred = operations.add(site, x, _sum(site, x, axes, True, mean=True), -1)
    total = _sum(site, operations.multiply(site, centred, centred), axes, keepdim)
    count = x.index.numel() // total.index.numel() - (1 if correction is None else correction)
    return operations.affine(site, total, 1 / count)


def _length(
    site: Site, x: Any, order: Any = 2, axes: Any = None, keepdim: bool = False, *_: Any
) -> Root:
    if order not in (2, None, "fro"):
        raise Unsupported("of an order other than 2")
    x = whole(site, x)
    return replace(
        _mean_square(_sum(site, operations.multiply(site, x, x), axes, keepdim)), power=0.5
    )


def _mean_square(x: Hidden) -> Root:
    squares, weight, bias = as_linear(x.node)
    size = _run_length(weight)
    is_square = squares.op is Op.MULTIPLY and squares.inputs[0] is squares.inputs[1]
    if not (is_square and size and weight[0, 0] > 0 and not np.ptp(bias) and bias[0] >= 0):
        raise Unsupported("outside a norm")
    return Root(squares.inputs[0], size, x.index, weight[0, 0] * size, float(bias[0]), 1.0)


def _run_length(weight: np.ndarray) -> int:
    """Return how many features each output adds up, in equal shares, or else 0."""
    size = weight.shape[1] // len(weight)
    return (
        size
        if np.array_equal(weight, np.kron(np.eye(len(weight)), np.full(size, weight[0, 0])))
        else 0
    )


def _uncentred(node: Node, size: int) -> tuple[Node, bool]:
    """Return what a node was before the mean of each run was taken from it, and whether it was."""
    if node.op is Op.ADD and node.inputs[1].op in (Op.AFFINE, Op.LINEAR):
        source, weight, bias = as_linear(node.inputs[1])
        if source is node.inputs[0] and not bias.any():
            means = np.kron(np.eye(len(weight) // size), np.full((size, size), 1 / size))
            if np.allclose(weight, -means, rtol=1e-6, atol=0):
                return source, True
    return node, False


def _divided(site: Site, x: Hidden, root: Root) -> Hidden:
    x, wanted = whole(site, x), _uncentred(root.node, root.size)
    node, gain = x.node, np.ones(x.node.shape[1])
    if node is not root.node and node.op is Op.AFFINE and not node.attrs["shift"].any():
        node, gain = node.inputs[0], node.attrs["scale"]  # which some models apply first
    own, runs = torch.broadcast_tensors(x.index, root.index)
    if (
        node.shape != root.node.shape
        or _uncentred(node, root.size) != wanted
        or (own // root.size != runs).any()
    ):
        raise Unsupported("by the root of another tensor's mean square")
    unit = _normalize_node(site, *wanted, root.epsilon / root.factor, node.shape[1] // root.size)
    scale = torch.from_numpy(gain / root.factor**0.5)[own % node.shape[1]]
    return operations.affine(site, Hidden(unit, own), scale)


def _normalize_node(site: Site, source: Node, centred: bool, epsilon: float, groups: int) -> Node:
    attrs = {
        "centred": centred,
        "epsilon": float(epsilon),
        **({"groups": groups} if groups > 1 else {}),
    }
    return Node(Op.NORMALIZE, (source,), source.shape, attrs, site.path)


def _layer_norm(
    site: Site, x: Any, axes: Any, gain: Any, bias: Any, eps: float, *_: Any, centred: bool = True
) -> Hidden:
    groups = as_groups(site, Hidden(x.node, x.index.flatten(-len(axes))))
    unit = groups.arranged(_normalize_node(site, groups.node, centred, eps, groups.number))
    unit.index = unit.index.reshape(x.index.shape)
    return operations.affine(
        site, unit, 1.0 if gain is None else gain, 0.0 if bias is None else bias
    )


def _rms_norm(site: Site, x: Any, axes: list[int], gain: Any, epsilon: float | None) -> Hidden:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    return _layer_norm(site, x, axes, gain, None, epsilon, centred=False)


_WHOLE: dict[str, Callable[..., Hidden | Root]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "sum": _sum,
    "mean": lambda site, *arguments: _sum(site, *arguments, mean=True),
    "var": _variance,
    "std": lambda site, *arguments: replace(_mean_square(_variance(site, *arguments)), power=0.5),
    **dict.fromkeys(("linalg_vector_norm", "linalg_norm", "norm"), _length),
}
NAMES = {*_POWERS, *_WHOLE}
