"""Folding constants into their neighbours, since a multiplication of its own costs a level."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fheformer.convert.rewrite import rewrite
from fheformer.ir.graph import Graph, Node, Op


def fold_constants(graph: Graph) -> Graph:
    """Return the same function with gains, offsets and range scalings merged where they can be."""
    # Folding forwards frees nodes that a second pass can then fold backwards.
    folded = rewrite(rewrite(graph, _fold), _fold)
    _sort_features_by_degree(folded)
    return folded


def _sort_features_by_degree(graph: Graph) -> None:
    """Between two weight matrices the order is free, so the few costly features share a block."""
    users = defaultdict(list)
    for node in graph.nodes():
        for source in node.inputs:
            users[source].append(node)
    for node, after in users.items():
        if node.op is not Op.POLYNOMIAL or node.attrs["coefficients"].shape[1:] != node.shape[1:]:
            continue
        (before,), series = node.inputs, node.attrs["coefficients"]
        if len(users[before]) > 1 or any(other.op is not Op.LINEAR for other in (before, *after)):
            continue
        order = np.argsort(np.count_nonzero(series, axis=0), kind="stable")
        before.attrs = {name: before.attrs[name][order] for name in ("weight", "bias")}
        node.attrs = {**node.attrs, "coefficients": series[:, order]}
        for user in after:
            user.attrs = {**user.attrs, "weight": user.attrs["weight"].take(order, axis=1)}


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
            source.peak, shift = node.peak, np.array(0.0)
    if np.all(scale == 1) and not shift.any():
        source.refreshable &= node.refreshable
        return source
    return replace(node, inputs=(source,), attrs={"scale": scale, "shift": shift})


def _scaled(node: Node, scale: np.ndarray) -> Node | None:
    """Return `node` times `scale`, if it already ends in a product with a constant."""
    attrs = dict(node.attrs)
    if "slices" in attrs:  # such scores have given their scale to the queries
        return None
    if node.op is Op.MULTIPLY and "visible" in node.inputs[1].attrs and not scale.ndim:
        source = node.inputs[0]
        inner = {"scale": scale, "shift": np.array(0.0)}
        masked = Node(Op.AFFINE, (source,), node.shape, inner, node.path)
        masked.peak = source.peak * float(abs(scale))
        node = replace(node, inputs=(_fold(_fold(masked, True), True), node.inputs[1]))
    elif node.op is Op.LINEAR and scale.ndim <= 1:
        attrs.update(weight=attrs["weight"] * scale[..., None], bias=attrs["bias"] * scale)
    elif node.op is Op.POLYNOMIAL:
        attrs["coefficients"] = np.stack([term * scale for term in attrs["coefficients"]])
    elif node.op is Op.SUM or (node.op is Op.SCORES and scale.shape[-2:] in ((), (1, 1))):
        attrs["scale"] = attrs["scale"] * scale
    else:
        return None
    return replace(node, attrs=attrs, peak=node.peak * float(np.abs(scale).max()))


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
