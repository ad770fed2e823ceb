"""Between tensors of any shape and the Graph's matrices of rows by features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
    return select(site, x.node, rows, features)


class Groups(NamedTuple):
    """The vectors along a tensor's last axis. Each is a run of a row's features, such as a head."""

    node: Node  # with the runs side by side
    number: int  # of runs in a row
    places: torch.Tensor  # of each vector: row * number + run

    def arranged(self, node: Node) -> Hidden:
        """Return a node with as many runs, of any length, in the tensor's arrangement."""
        size = node.shape[1] // self.number
        return Hidden(node, self.places[..., None] * size + torch.arange(size))


def as_groups(site: Site, x: Any, kinds: torch.Tensor | int = 0) -> Groups:
    """Vectors of the same features share a run, unless they are of different `kinds`."""
    if not isinstance(x, Hidden) or not x.index.ndim or not x.index.numel():
        raise Unsupported("on something other than hidden states")
    width = x.node.shape[1]
    rows, features = x.index // width, x.index % width
    _, run = torch.unique(kinds * width + features[..., 0], return_inverse=True)
    runs = features.new_zeros(int(run.max()) + 1, features.shape[-1])
    runs[run] = features
    if (rows != rows[..., :1]).any() or not torch.equal(runs[run], features):
        raise Unsupported("across tokens")
    kept, row = torch.unique(rows[..., 0], return_inverse=True)
    return Groups(select(site, x.node, kept, runs.flatten()), len(runs), row * len(runs) + run)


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
    return Hidden(select(site, x.node, rows, features), renumbered[x.index])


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


def as_linear(node: Node) -> tuple[Node, np.ndarray, np.ndarray]:
    """Return the source, the weight and the bias that give a node. It may be its own source."""
    if node.op is Op.LINEAR:
        return node.inputs[0], node.attrs["weight"], node.attrs["bias"]
    if node.op is not Op.AFFINE or node.attrs["shift"].ndim > 1:
        return node, np.eye(node.shape[1]), np.zeros(node.shape[1])
    (source, weight, bias), scale = as_linear(node.inputs[0]), node.attrs["scale"]
    return source, weight * scale[:, None], bias * scale + node.attrs["shift"]


def linear_node(site: Site, source: Node, weight: np.ndarray, bias: Any = 0.0) -> Node:
    attrs = {"weight": weight, "bias": bias + np.zeros(len(weight))}
    return Node(Op.LINEAR, (source,), (source.shape[0], len(weight)), attrs, site.path)


def is_rotary(node: Node) -> bool:
    """It is a sum of tensors that each have a factor for every position."""
    if node.op is Op.ADD or (node.op is Op.AFFINE and not node.attrs["shift"].any()):
        return all(map(is_rotary, node.inputs))
    return node.op is Op.MULTIPLY and node.inputs[1].op is Op.POSITIONS


def select(site: Site, node: Node, rows: torch.Tensor, features: torch.Tensor) -> Node:
    """The same choice gives the same node, by which a norm knows its own input again."""
    key = node, rows.numpy().tobytes(), features.numpy().tobytes()
    if key not in site.walk.selections:
        if not torch.equal(features, torch.arange(node.shape[1])):
            node = _select_features(site, node, features.numpy())
        site.walk.selections[key] = _select_rows(site, node, rows)
    return site.walk.selections[key]


def _select_rows(site: Site, node: Node, rows: torch.Tensor) -> Node:
    if torch.equal(rows, torch.arange(node.shape[0])):
        return node
    if site.walk.generates:
        raise Unsupported("on some of the tokens, in a decoder")
    # Of a text with no padding, the last row is its last token.
    if op := {(node.shape[0] - 1,): Op.LAST_TOKEN, (0,): Op.FIRST_TOKEN}.get(tuple(rows.tolist())):
        return Node(op, (node,), (1, node.shape[1]), path=site.path)
    raise Unsupported("on a choice of tokens other than all of them, the first or the last")


def _select_features(site: Site, node: Node, features: np.ndarray) -> Node:
    shape = (node.shape[0], len(features))
    if node.op is Op.LINEAR:
        # A fused projection, such as one for q, k and v, falls into its parts.
        attrs = {name: node.attrs[name][features] for name in ("weight", "bias")}
        return Node(Op.LINEAR, node.inputs, shape, attrs, node.path)
    # A key that several heads share is thus copied in its weights.
    if node.op in (Op.AFFINE, Op.POSITIONS) or is_rotary(node):
        inputs = tuple(_select_features(site, source, features) for source in node.inputs)
        attrs = {k: x[..., features] if np.ndim(x) else x for k, x in node.attrs.items()}
        return replace(node, inputs=inputs, shape=shape, attrs=attrs)
    return linear_node(site, node, np.eye(node.shape[1])[features])
