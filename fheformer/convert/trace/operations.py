"""Rules that turn ATen operations on each element of hidden states into nodes.

A rule takes the site and the operation's arguments in schema order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace.layout import as_matrix, spread, whole
from fheformer.convert.trace.values import (
    Hidden,
    Probed,
    Site,
    Terms,
    Unsupported,
    as_number,
    is_constant,
)
from fheformer.ir.graph import Node, Op


def affine(site: Site, x: Any, scale: Any = 1.0, shift: Any = 0.0) -> Hidden:
    if isinstance(scale, Probed) or isinstance(shift, Probed):
        raise Unsupported("of hidden states and the mask or the ids")
    try:
        x = over = whole(site, x)
    except Unsupported:  # a number applies to any choice of elements, and so to all of them
        if not isinstance(x, Hidden) or np.ndim(scale) or np.ndim(shift):
            raise
        over = Hidden(x.node, torch.arange(1))
    attrs = {"scale": spread(scale, over), "shift": spread(shift, over)}
    shape = np.broadcast_shapes(np.shape(scale), np.shape(shift), x.index.shape)
    node, ones = x.node, np.ones(x.node.shape[1])
    if attrs["scale"].ndim > 1:
        node, attrs["scale"] = by_position(site, Op.MULTIPLY, node, attrs["scale"]), ones
    # A later token's step has one row, whose position the server must not learn.
    offsets = attrs["shift"] if attrs["shift"].ndim > 1 and site.walk.generates else None
    if offsets is not None and not site.in_source(node):
        attrs["shift"] = 0 * ones
    if (attrs["scale"] != 1).any() or attrs["shift"].any():
        node = Node(Op.AFFINE, (node,), node.shape, attrs, site.path)
    if offsets is not None and attrs["shift"] is not offsets:
        node = by_position(site, Op.ADD, node, offsets)
    return Hidden(node, x.index.reshape(shape))


def by_position(site: Site, op: Op, node: Node, table: np.ndarray) -> Node:
    """Add or multiply by a row of `table` for each token."""
    if site.in_source(node):
        raise Unsupported(
            "by a constant for each position, in the encoder of a model that generates"
        )
    attrs = {"table": table, **({"added": True} if op is Op.ADD else {})}
    return Node(
        op, (node, Node(Op.POSITIONS, (), node.shape, attrs, site.path)), node.shape, path=site.path
    )


def _combine(site: Site, op: Op, a: Hidden, b: Hidden) -> Hidden:
    """The smaller operand's features are repeated or reordered to line up with the other's."""
    a, b = (b, a) if b.index.numel() > a.index.numel() else (a, b)
    a = whole(site, a)
    left, right = torch.broadcast_tensors(a.index, b.index)
    if left.numel() != a.index.numel():
        raise Unsupported("of hidden states that differ in shape or arrangement")
    beside = right.new_empty(left.numel())
    beside[left.flatten()] = right.flatten()
    other = as_matrix(site, Hidden(b.node, beside.reshape(a.node.shape)))
    if other.shape != a.node.shape or site.in_source(other) != site.in_source(a.node):
        raise Unsupported("of hidden states that differ in shape or arrangement")
    return Hidden(Node(op, (a.node, other), a.node.shape, path=site.path), left)


def add(site: Site, a: Any, b: Any, alpha: float = 1) -> Hidden:
    if alpha != 1:
        b = b * alpha if is_constant(b) else affine(site, b, scale=alpha)
    if isinstance(a, Hidden) and isinstance(b, Hidden):
        return _combine(site, Op.ADD, a, b)
    return affine(site, a, shift=b) if isinstance(a, Hidden) else affine(site, b, shift=a)


def _add_or_list(site: Site, a: Any, b: Any, alpha: float = 1) -> Hidden | Terms:
    is_square = (isinstance(x, Hidden) and x.index.shape[-2:] == (site.tokens,) * 2 for x in (a, b))
    if alpha != 1 or not all(is_square):
        return add(site, a, b, alpha)
    with suppress(Unsupported):
        return add(site, a, b)
    return Terms([a, b])


def multiply(site: Site, a: Any, b: Any) -> Hidden:
    if isinstance(a, Hidden) and isinstance(b, Hidden):
        return _combine(site, Op.MULTIPLY, a, b)
    return affine(site, a, scale=b) if isinstance(a, Hidden) else affine(site, b, scale=a)


def _divide(site: Site, a: Any, b: Any, rounding_mode: str | None = None) -> Hidden:
    if not is_constant(b) or rounding_mode is not None:
        raise Unsupported("by something that depends on the input, or with rounding")
    return affine(site, a, scale=1 / torch.as_tensor(b, dtype=torch.float64))


def _power(site: Site, x: Any, exponent: Any) -> Hidden:
    if (count := as_number(exponent)) not in (1, 2, 3, 4):
        raise Unsupported("with an exponent other than 1, 2, 3 or 4")
    result = x = whole(site, x)
    for _ in range(int(count or 0) - 1):
        result = _combine(site, Op.MULTIPLY, result, x)
    return result


def _activation(function: str, site: Site, x: Any) -> Hidden:
    x = whole(site, x)
    node = Node(Op.ACTIVATION, (x.node,), x.node.shape, {"function": function}, site.path)
    return Hidden(node, x.index)


def _gelu(site: Site, x: Any, approximate: str) -> Hidden:
    return _activation("gelu_tanh" if approximate == "tanh" else "gelu", site, x)


def _normal_cdf(site: Site, x: Any) -> Hidden:
    return affine(site, _activation("erf", site, affine(site, x, math.sqrt(0.5))), 0.5, 0.5)


def _gated(site: Site, x: Hidden, axis: int) -> Hidden:
    values, gates = (Hidden(x.node, half) for half in x.index.chunk(2, axis))
    return multiply(site, values, _activation("sigmoid", site, gates))


def _batch_norm(site: Site, x: Hidden, gain: Any, bias: Any, *statistics: Any) -> Hidden:
    mean, variance, training, _, epsilon = statistics[:5]
    if training or mean is None:
        raise Unsupported("without running statistics")
    scale = (1.0 if gain is None else gain) / (variance.double() + epsilon).sqrt()
    shift, shape = (0.0 if bias is None else bias) - mean * scale, (-1, *[1] * (x.index.ndim - 2))
    return affine(site, x, scale.reshape(shape), shift.reshape(shape))


RULES: dict[str, Callable[..., Hidden | Terms]] = {
    "add": _add_or_list,
    "sub": lambda site, a, b, alpha: add(site, a, b, -alpha),
    "rsub": lambda site, a, b, alpha: add(site, b, a, -alpha),
    "neg": lambda site, x: affine(site, x, scale=-1.0),
    "mul": multiply,
    "div": _divide,
    "pow": _power,
    "square": lambda site, x: _power(site, x, 2),
    "gelu": _gelu,
    **{name: partial(_activation, name) for name in ("relu", "tanh", "silu", "sigmoid", "erf")},
    "special_erf": partial(_activation, "erf"),
    "erfc": lambda site, x: affine(site, _activation("erf", site, x), -1.0, 1.0),
    "special_ndtr": _normal_cdf,
    "glu": _gated,
    "batch_norm": _batch_norm,
}
