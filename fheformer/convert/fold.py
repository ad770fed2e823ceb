"""Folding constants into their neighbours, since a multiplication of its own costs a level."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fheformer.convert.rewrite import rewrite
from fheformer.ir.graph import Graph, Node, Op


def fold_constants(graph: Graph) -> Graph:
    """Return the same function with gains, offsets and range scalings merged where they can be."""
    # Folding forwards frees nodes that a second pass can then fold backwards.
    return rewrite(rewrite(graph, _fold), _fold)


def _fold(node: Node, sole_user: bool) -> Node:
    if node.op is Op.LINEAR:
        return _fold_input(node, sole_user)
    if node.op is not Op.AFFINE:
        return node
    source, scale, shift = node.inputs[0], node.attrs["scale"], node.attrs["shift"]
    if source.op is Op.AFFINE:
        scale, shift = scale * source.attrs["scale"], scale * source.attrs["shift"] + shift
        source = source.inputs[0]
    elif sole_user and (scaled := _scaled(source, scale)) is not None:
        source, scale = scaled, np.array(1.0)
        if source.op is Op.LINEAR and shift.ndim <= 1:
            source.attrs["bias"] = source.attrs["bias"] + shift
            shift = np.array(0.0)
    if np.all(scale == 1) and not shift.any():
        source.refreshable &= node.refreshable
        return source
    return replace(node, inputs=(source,), attrs={"scale": scale, "shift": shift})


def _scaled(node: Node, scale: np.ndarray) -> Node | None:
    """Return `node` times `scale`, if it already ends in a product with a constant."""
    attrs = dict(node.attrs)
    if node.op is Op.LINEAR and scale.ndim <= 1:
        attrs.update(weight=attrs["weight"] * scale[..., None], bias=attrs["bias"] * scale)
    elif node.op is Op.POLYNOMIAL:
        attrs["coefficients"] = np.stack([term * scale for term in attrs["coefficients"]])
    elif node.op is Op.SUM or (node.op is Op.SCORES and scale.shape[-2:] in ((), (1, 1))):
        attrs["scale"] = attrs["scale"] * scale
    else:
        return None
    return replace(node, attrs=attrs)


def _fold_input(node: Node, sole_user: bool) -> Node:
    source, weight = node.inputs[0], node.attrs["weight"]
    inner = source.attrs
    if source.op is Op.AFFINE and max(inner["scale"].ndim, inner["shift"].ndim) <= 1:
        merged, shift = weight * inner["scale"], np.broadcast_to(inner["shift"], source.shape[1])
    elif (
        source.op is Op.LINEAR
        and sole_user
        and len(weight) * inner["weight"].shape[1] <= weight.size + inner["weight"].size
    ):
        merged, shift = weight @ inner["weight"], inner["bias"]
    else:
        return node
    attrs = {"weight": merged, "bias": node.attrs["bias"] + weight @ shift}
    return replace(node, inputs=source.inputs, attrs=attrs)
