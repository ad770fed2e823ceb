"""Rules that turn ATen operations on hidden states into nodes.

A rule takes the site and the operation's arguments in schema order.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace.layout import arranged, as_matrix, spread, whole
from fheformer.convert.trace.values import Hidden, Probed, Site, Unsupported, is_constant, to_array
from fheformer.ir.graph import Node, Op


def _linear(site: Site, x: Any, weight: Any, bias: Any = None) -> Hidden:
    source, matrix = as_matrix(site, x), to_array(weight)
    if matrix.ndim != 2:
        raise Unsupported("with a weight that is not a matrix")
    outputs = len(matrix)
    offset = np.zeros(outputs) if bias is None else to_array(bias).reshape(-1)
    if offset.size not in (1, outputs):
        raise Unsupported("with a bias that differs between tokens")
    attrs = {"weight": matrix, "bias": offset + np.zeros(outputs)}
    node = Node(Op.LINEAR, (source,), (source.shape[0], outputs), attrs, site.path)
    return arranged(node, (*x.index.shape[:-1], outputs))


def _matmul(site: Site, x: Any, weight: Any, bias: Any = None) -> Hidden:
    if not is_constant(weight) or weight.ndim != 2:
        raise Unsupported("other than by a constant matrix on the right, or in attention")
    return _linear(site, x, weight.T.contiguous(), bias)


def _addmm(site: Site, bias: Any, x: Any, weight: Any, beta: float, alpha: float) -> Hidden:
    if beta != 1 or alpha != 1:
        raise Unsupported("with alpha or beta")
    return _matmul(site, x, weight, bias)


def _affine(site: Site, x: Any, scale: Any = 1.0, shift: Any = 0.0) -> Hidden:
    if isinstance(scale, Probed) or isinstance(shift, Probed):
        raise Unsupported("of hidden states and the mask or the ids")
    x = whole(site, x)
    attrs = {"scale": spread(scale, x), "shift": spread(shift, x)}
    shape = np.broadcast_shapes(np.shape(scale), np.shape(shift), x.index.shape)
    node = x.node
    if attrs["scale"].ndim != 1:
        if not site.generates:
            raise Unsupported("by a constant that differs between tokens")
        table = Node(Op.POSITIONS, (), node.shape, {"table": attrs["scale"]}, site.path)
        node = Node(Op.MULTIPLY, (node, table), node.shape, path=site.path)
        attrs["scale"] = np.ones(node.shape[1])
    if (attrs["scale"] != 1).any() or attrs["shift"].any():
        node = Node(Op.AFFINE, (node,), node.shape, attrs, site.path)
    return Hidden(node, x.index.reshape(shape))


def join(site: Site, parts: list[Hidden], move: Callable[[list[Any]], torch.Tensor]) -> Hidden:
    """Concatenate linear functions of one tensor, as a rotary embedding does with its halves."""
    parts = [whole(site, part) for part in parts]
    sources, weights, biases = zip(*(_as_linear(part.node) for part in parts), strict=True)
    if len(set(sources)) > 1:
        raise Unsupported("of different tensors")
    starts = accumulate(map(len, biases), initial=0)
    rows = move([part.index // part.node.shape[1] for part in parts])
    features = move([p.index % p.node.shape[1] + s for p, s in zip(parts, starts, strict=False)])
    order = features[rows == 0]  # as they now stand, so that the result lines up with its like
    attrs = {"weight": np.vstack(weights)[order], "bias": np.hstack(biases)[order]}
    node = Node(Op.LINEAR, sources[:1], (sources[0].shape[0], len(order)), attrs, site.path)
    return Hidden(node, rows * len(order) + order.argsort()[features])


def _as_linear(node: Node) -> tuple[Node, np.ndarray, np.ndarray]:
    if node.op is Op.LINEAR:
        return node.inputs[0], node.attrs["weight"], node.attrs["bias"]
    if node.op is not Op.AFFINE or node.attrs["shift"].ndim > 1:
        return node, np.eye(node.shape[1]), np.zeros(node.shape[1])
    (source, weight, bias), scale = _as_linear(node.inputs[0]), node.attrs["scale"]
    return source, weight * scale[:, None], bias * scale + node.attrs["shift"]


def _combine(site: Site, op: Op, a: Hidden, b: Hidden) -> Hidden:
    a, b = whole(site, a), whole(site, b)
    left, right = torch.broadcast_tensors(a.index, b.index)
    if a.node.shape != b.node.shape or not torch.equal(left, right):
        raise Unsupported("of hidden states that differ in shape or arrangement")
    return Hidden(Node(op, (a.node, b.node), a.node.shape, path=site.path), left)


def _add(site: Site, a: Any, b: Any, alpha: float = 1) -> Hidden:
    if alpha != 1:
        b = b * alpha if is_constant(b) else _affine(site, b, scale=alpha)
    if isinstance(a, Hidden) and isinstance(b, Hidden):
        return _combine(site, Op.ADD, a, b)
    return _affine(site, a, shift=b) if isinstance(a, Hidden) else _affine(site, b, shift=a)


def _multiply(site: Site, a: Any, b: Any) -> Hidden:
    if isinstance(a, Hidden) and isinstance(b, Hidden):
        return _combine(site, Op.MULTIPLY, a, b)
    return _affine(site, a, scale=b) if isinstance(a, Hidden) else _affine(site, b, scale=a)


def _divide(site: Site, a: Any, b: Any, rounding_mode: str | None = None) -> Hidden:
    if not is_constant(b) or rounding_mode is not None:
        raise Unsupported("by something that depends on the input, or with rounding")
    return _affine(site, a, scale=1 / torch.as_tensor(b, dtype=torch.float64))


def _power(site: Site, x: Any, exponent: Any) -> Hidden:
    if not isinstance(exponent, int | float) or exponent not in (1, 2, 3, 4):
        raise Unsupported("with an exponent other than 1, 2, 3 or 4")
    result = x = whole(site, x)
    for _ in range(int(exponent) - 1):
        result = _combine(site, Op.MULTIPLY, result, x)
    return result


def _activation(function: str, site: Site, x: Any) -> Hidden:
    x = whole(site, x)
    node = Node(Op.ACTIVATION, (x.node,), x.node.shape, {"function": function}, site.path)
    return Hidden(node, x.index)


def _gelu(site: Site, x: Any, approximate: str) -> Hidden:
    return _activation("gelu_tanh" if approximate == "tanh" else "gelu", site, x)


def _layer_norm(
    site: Site, x: Any, axes: Any, gain: Any, bias: Any, eps: float, *_: Any, centred: bool = True
) -> Hidden:
    if len(axes) != 1:
        raise Unsupported("over more than one axis")
    source = as_matrix(site, x)
    attrs = {"centred": centred, "epsilon": float(eps)}
    unit = arranged(Node(Op.NORMALIZE, (source,), source.shape, attrs, site.path), x.index.shape)
    return _affine(site, unit, 1.0 if gain is None else gain, 0.0 if bias is None else bias)


def _rms_norm(site: Site, x: Any, axes: list[int], gain: Any, epsilon: float | None) -> Hidden:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    return _layer_norm(site, x, axes, gain, None, epsilon, centred=False)


RULES: dict[str, Callable[..., Hidden]] = {
    "linear": _linear,
    "matmul": _matmul,
    "mm": _matmul,
    "addmm": _addmm,
    "add": _add,
    "sub": lambda site, a, b, alpha: _add(site, a, b, -alpha),
    "rsub": lambda site, a, b, alpha: _add(site, b, a, -alpha),
    "neg": lambda site, x: _affine(site, x, scale=-1.0),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "square": lambda site, x: _power(site, x, 2),
    "gelu": _gelu,
    **{name: partial(_activation, name) for name in ("relu", "tanh", "silu", "sigmoid")},
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
