"""Between tensors of any shape and the Graph's matrices of rows by features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace.values import Hidden, Site, Unsupported, to_array
from fheformer.ir.graph import Node, Op


def arranged(node: Node, shape: Sequence[int]) -> Hidden:
    """Return the node's elements, row after row, in `shape`."""
    return Hidden(node, torch.arange(node.shape[0] * node.shape[1]).reshape(*shape))


def as_matrix(site: Site, x: Any) -> Node:
    """Return a node whose features are the last axis of `x`, and whose rows are the others."""
    if not isinstance(x, Hidden) or not x.index.ndim or not x.index.numel():
        raise Unsupported("on something other than hidden states")
    width = x.node.shape[1]
    index = x.index.reshape(-1, x.index.shape[-1])
    rows, features = index[:, 0] // width, index[0] % width
    if not torch.equal(index, rows[:, None] * width + features):
        raise Unsupported("across tokens, or on each head apart")
    return _select(site, x.node, rows, features)


def whole(site: Site, x: Any) -> Hidden:
    """Return `x` over a node that has exactly its elements, each once, in any arrangement."""
    if not isinstance(x, Hidden):
        raise Unsupported("on something other than hidden states")
    counts = torch.bincount(x.index.flatten(), minlength=x.node.shape[0] * x.node.shape[1])
    if (counts == 1).all():
        return x
    counts = counts.reshape(x.node.shape)
    rows, features = counts.any(dim=1).nonzero()[:, 0], counts.any(dim=0).nonzero()[:, 0]
    if not x.index.numel() or not (counts[rows][:, features] == 1).all():
        raise Unsupported("on repeated or scattered elements")
    renumbered = counts.flatten().cumsum(dim=0) - 1
    return Hidden(_select(site, x.node, rows, features), renumbered[x.index])


def spread(constant: Any, x: Hidden) -> np.ndarray:
    """Broadcast a constant against a `whole` x: [features] if rows agree, else [rows, features]."""
    values = to_array(constant)
    index = x.index.numpy()
    if np.prod(np.broadcast_shapes(values.shape, index.shape)) != index.size:
        raise Unsupported("that broadcasts hidden states to a larger shape")
    if not np.isfinite(values).all():
        raise Unsupported("with a constant that is not finite")
    if values.size == 1:
        return np.full(x.node.shape[1], values.item())
    matrix = np.empty(x.node.shape)
    matrix.reshape(-1)[index.reshape(-1)] = np.broadcast_arrays(values, index)[0].reshape(-1)
    return matrix[0].copy() if (matrix == matrix[0]).all() else matrix


def _select(site: Site, node: Node, rows: torch.Tensor, features: torch.Tensor) -> Node:
    height, width = node.shape
    if not torch.equal(features, torch.arange(width)):
        node = _select_features(site, node, features.numpy())
    if torch.equal(rows, torch.arange(height)):
        return node
    if rows.tolist() == [0]:
        return Node(Op.FIRST_TOKEN, (node,), (1, node.shape[1]), path=site.path)
    raise Unsupported("on a choice of tokens other than all of them or the first")


def _select_features(site: Site, node: Node, features: np.ndarray) -> Node:
    shape = (node.shape[0], len(features))
    if node.op is Op.LINEAR:
        # A fused projection, such as one for q, k and v, falls into its parts.
        attrs = {name: node.attrs[name][features] for name in ("weight", "bias")}
        return Node(Op.LINEAR, node.inputs, shape, attrs, node.path)
    if node.op is Op.POSITIONS:
        return replace(node, shape=shape, attrs={"table": node.attrs["table"][:, features]})
    if _is_rotary(node):  # a key that several heads share is copied in its weights
        inputs = tuple(_select_features(site, source, features) for source in node.inputs)
        return replace(node, inputs=inputs, shape=shape)
    attrs = {"weight": np.eye(node.shape[1])[features], "bias": np.zeros(len(features))}
    return Node(Op.LINEAR, (node,), shape, attrs, site.path)


def _is_rotary(node: Node) -> bool:
    if node.op is Op.ADD:
        return all(map(_is_rotary, node.inputs))
    return node.op is Op.MULTIPLY and node.inputs[1].op is Op.POSITIONS
