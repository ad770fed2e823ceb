"""RMSNorm where a model spells it out: a square, its mean, an offset, a root and a product."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from fheformer.convert.trace.layout import arranged, as_matrix
from fheformer.convert.trace.values import Hidden, MeanSquare, Site, Unsupported, is_constant
from fheformer.ir.graph import Node, Op

POWERS = {"rsqrt": -0.5, "sqrt": 0.5, "reciprocal": -1.0}


def applies(name: str, arguments: list[Any]) -> bool:
    if name != "mean" or not isinstance(x := arguments[0], Hidden):
        return any(isinstance(argument, MeanSquare) for argument in arguments)
    is_square = x.node.op is Op.MULTIPLY and x.node.inputs[0] is x.node.inputs[1]
    return is_square and arguments[1:3] in ([[-1], True], [[x.index.ndim - 1], True])


def convert(site: Site, name: str, arguments: list[Any]) -> Hidden | MeanSquare:
    a: Any = arguments[0]
    b: Any = arguments[1] if len(arguments) > 1 else None
    if name in ("add", "mul") and not isinstance(b, MeanSquare):
        a, b = b, a
    if name == "mean" and isinstance(a, Hidden):
        if as_matrix(site, a) is not a.node:
            raise Unsupported("of some of the features")
        return MeanSquare(a.node.inputs[0])
    if name in POWERS or (name == "pow" and isinstance(b, int | float)):
        return replace(a, power=a.power * (POWERS.get(name) or b))
    is_number = is_constant(a) and torch.as_tensor(a).numel() == 1
    if name == "add" and is_number and b.power == 1 and arguments[2] == 1:
        return replace(b, epsilon=b.epsilon + float(a))
    divides = isinstance(b, MeanSquare) and (name, b.power) in (("mul", -0.5), ("div", 0.5))
    if not (divides and isinstance(a, Hidden) and as_matrix(site, a) is b.node):
        raise Unsupported("of a mean square, other than in RMSNorm")
    attrs = {"centred": False, "epsilon": b.epsilon}
    return arranged(Node(Op.NORMALIZE, (b.node,), b.node.shape, attrs, site.path), a.index.shape)
