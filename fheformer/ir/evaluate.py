"""Exact evaluation of a Graph in float64: the meaning that every later stage approximates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from fheformer.ir.chebyshev import chebyshev_series
from fheformer.ir.functions import function_of
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.tables import look_up


def evaluate(
    graph: Graph,
    hidden: np.ndarray,
    mask: np.ndarray,
    observe: Callable[[Node, np.ndarray], None] | None = None,
) -> np.ndarray:
    """Return the output, [batch, rows, features].

    `hidden` is [batch, tokens, width]. `mask` is [batch, tokens], 1 on text and 0 on padding, with
    at least one 1 per input. `observe` sees each node's value, and must not change it.
    """
    hidden = np.asarray(hidden, dtype=np.float64)
    keep = np.asarray(mask) != 0
    if hidden.ndim != 3 or hidden.shape[1] != graph.tokens or keep.shape != hidden.shape[:2]:
        raise ValueError(
            f"evaluate needs hidden [batch, {graph.tokens}, width] and mask "
            f"[batch, {graph.tokens}], but got {hidden.shape} and {keep.shape}"
        )
    nodes = graph.nodes()
    uses_left = Counter(source for node in nodes for source in node.inputs)
    values: dict[Node, np.ndarray] = {}
    for node in nodes:
        if node.op is Op.INPUT:
            values[node] = own_features(node, hidden)
        else:
            inputs = [values[source] for source in node.inputs]
            values[node] = apply(node, inputs, own_mask(node, hidden, keep))
        if observe is not None:
            observe(node, values[node])
        for source in node.inputs:
            uses_left[source] -= 1
            if not uses_left[source]:
                del values[source]
    return values[graph.output]


def own_features(node: Node, hidden: np.ndarray) -> np.ndarray:
    """Return an INPUT node's part of the embeddings."""
    return hidden[..., node.attrs.get("first", 0) :][..., : node.shape[1]]


def own_mask(node: Node, hidden: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Return the padding mask that a node reads."""
    return hidden[..., -1] > 0 if node.attrs.get("source") else keep


def distances(tokens: int, count: int) -> np.ndarray:
    """Return each query's and key's place among the `count` distances of a RELATIVE node."""
    position = np.arange(tokens)
    return (position - position[:, None] + count // 2).clip(0, count - 1)


def attention_scores(node: Node, q: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Return scale * q k^T + bias, unmasked, as [batch, heads, query rows, tokens]."""
    scores = _products(q, k, node.attrs["heads"])
    scores *= node.attrs["scale"]
    if cap := node.attrs.get("cap"):
        scores = cap * np.tanh(scores / cap)
    if node.attrs.get("bias") is not None:
        scores += node.attrs["bias"]
    return scores


def visible_keys(node: Node, keep: np.ndarray) -> np.ndarray:
    """Return which keys each query of an attention sees, as [batch, 1, 1 or tokens, tokens]."""
    if "visible" not in node.attrs:
        return keep[:, None, None, :]
    positions = (np.arange(keep.shape[1]) * keep)[:, None, : node.shape[-2]]
    return np.asarray(node.attrs["visible"][positions] & keep[:, None, None, :])


def apply(node: Node, inputs: list[np.ndarray], keep: np.ndarray) -> np.ndarray:
    """Return one node's value from its inputs' values and the boolean mask, [batch, tokens].

    The value has its inputs' precision.
    """
    if node.op is Op.POSITIONS:
        table, positions = node.attrs["table"].astype(np.float32), np.arange(keep.shape[1]) * keep
        rows = np.moveaxis(table.take(positions, axis=-2), -3, 0)
        return np.broadcast_to(rows, (len(keep), *node.shape))
    if node.op is Op.MASK:
        mask = visible_keys(node, keep) if len(node.shape) == 3 else keep[:, :, None]
        return np.broadcast_to(mask.astype(np.float32), (len(keep), *node.shape))
    x, attrs = inputs[0], node.attrs

    def constant(name: str) -> np.ndarray:
        return np.asarray(attrs[name], dtype=x.dtype)

    match node.op:
        case Op.LINEAR:
            # One large product is several times faster than one per input.
            product = x.reshape(-1, x.shape[-1]) @ constant("weight").T
            product += constant("bias")
            return product.reshape(*x.shape[:-1], product.shape[-1])
        case Op.AFFINE:
            scaled = x * constant("scale")
            scaled += constant("shift")
            return scaled
        case Op.ADD:
            return x + inputs[1]
        case Op.MULTIPLY:
            return x * inputs[1]
        case Op.NORMALIZE:
            groups = x.reshape(*x.shape[:-1], attrs.get("groups", 1), -1)
            return _normalised(groups, attrs).reshape(x.shape)
        case Op.ACTIVATION:
            return function_of(attrs)(x)
        case Op.ATTENTION:
            return _attend(node, inputs, keep)
        case Op.KEEP:
            return x
        case Op.FIRST_TOKEN:
            return x[:, :1].copy()
        case Op.LAST_TOKEN:
            return x[np.arange(len(x)), keep.sum(axis=1) - 1, None]
        case Op.SHIFT:
            origins = np.arange(x.shape[1]) + attrs["steps"]
            inside = (origins >= 0) & (origins < keep.sum(axis=1, keepdims=True))
            return np.roll(x, -attrs["steps"], axis=1) * inside[..., None]
        case Op.RELATIVE:
            heads, count, _ = attrs["weight"].shape
            flat = x.reshape(-1, x.shape[-1]) @ constant("weight").reshape(heads * count, -1).T
            by_distance = flat.reshape(*x.shape[:2], heads, count) + constant("bias")
            rows = np.indices(node.shape[1:])[int(attrs["by_key"])]
            return by_distance.swapaxes(1, 2)[:, :, rows, distances(x.shape[1], count)]
        case Op.TOKEN_MEAN:
            return (keep / keep.sum(axis=1, keepdims=True)).astype(x.dtype)[:, None] @ x
        case Op.SUM:
            return x.sum(axis=-1, keepdims=True) * constant("scale")
        case Op.POLYNOMIAL:
            return chebyshev_series(x, attrs["coefficients"])
        case Op.LOOK_UP:
            return look_up(x, attrs["table"])
        case Op.SCORES:
            return _products(x, inputs[1], node.shape[0]) * constant("scale")
        case Op.MIX:
            return _mix(x, inputs[1])
    raise ValueError(f"cannot evaluate {node.op} at {node.path}")


def _normalised(x: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    if attrs["centred"]:
        x = x - x.mean(axis=-1, keepdims=True)
    if "denominator" in attrs:
        return x / attrs["denominator"]
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + attrs["epsilon"])


def _attend(node: Node, inputs: list[np.ndarray], keep: np.ndarray) -> np.ndarray:
    q, k, v, *relative = inputs
    attrs, visible = node.attrs, visible_keys(node, keep)
    scores = sum(relative, attention_scores(node, q, k))
    if "denominators" in attrs:
        powers = (scores + attrs["offset"]) ** attrs["power"]
        return _mix(powers * visible / attrs["denominators"][:, None, None], v)
    scores = np.where(visible, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return _mix(weights, v)


def _products(q: np.ndarray, k: np.ndarray, heads: int) -> np.ndarray:
    return _split_heads(q, heads) @ _split_heads(k, heads).swapaxes(-1, -2)


def _mix(weights: np.ndarray, v: np.ndarray) -> np.ndarray:
    batch, heads, rows, _ = weights.shape
    return (weights @ _split_heads(v, heads)).swapaxes(1, 2).reshape(batch, rows, v.shape[-1])


def _split_heads(x: np.ndarray, heads: int) -> np.ndarray:
    batch, rows, features = x.shape
    return x.reshape(batch, rows, heads, features // heads).swapaxes(1, 2)
