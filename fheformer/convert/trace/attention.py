"""Attention, whether it arrives as one operation or as products, a mask and a softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from fheformer.convert.rewrite import power_of_two
from fheformer.convert.trace.layout import as_groups, as_linear, select
from fheformer.convert.trace.masks import MASKED, mask_attrs
from fheformer.convert.trace.values import (
    Hidden,
    Probed,
    Scores,
    Site,
    Terms,
    Unsupported,
    as_number,
    is_constant,
)
from fheformer.ir.graph import Node, Op


def fused_attention(
    site: Site,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    dropout: float,
    causal: bool,
    scale: float | None,
    *_: Any,
) -> Hidden:
    """Convert scaled_dot_product_attention."""
    if dropout or not all(isinstance(x, Hidden) for x in (q, k, v)):
        raise Unsupported("with dropout, or with constant queries, keys or values")
    if q.index.ndim > 2:  # query heads that share a key or value head get a copy each
        k, v = (
            Hidden(x.node, x.index.repeat_interleave(q.index.shape[-3] // x.index.shape[-3], -3))
            for x in (k, v)
        )
    scores = product(site, q, Hidden(k.node, k.index.mT))
    scores = _scale(site, scores, q.index.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        offsets = [
            torch.where(sample, 0.0, -math.inf) if sample.dtype == torch.bool else sample
            for sample in _per_probe(site, mask)
        ]
        scores = _add(site, scores, Probed(offsets), 1)
    if causal:
        later = torch.ones(site.tokens, site.tokens, dtype=torch.bool).triu(1)
        scores = _masked_fill(site, scores, later, -math.inf)
    return attend(site, _softmax(site, scores, -1), v)


def product(site: Site, q: Hidden, keys: Hidden) -> Scores:
    """Start an attention from [..., queries, head width] times [..., head width, tokens]."""
    tokens = site.tokens
    if min(q.index.ndim, keys.index.ndim) < 2 or keys.index.shape[-1] != tokens:
        raise Unsupported("of two hidden states other than attention over all tokens")
    batch = torch.broadcast_shapes(q.index.shape[:-2], keys.index.shape[:-2])
    kinds = torch.arange(batch.numel()).reshape(*batch, 1)
    heads = as_groups(site, Hidden(q.node, q.index.expand(*batch, -1, -1)), kinds)
    query, head = heads.places // heads.number, heads.places % heads.number
    if heads.node.shape[0] != tokens or heads.places.unique().numel() != tokens * heads.number:
        raise Unsupported("of two hidden states other than attention from all tokens")
    k = _by_head(site, Hidden(keys.node, keys.index.mT), head)
    index = ((head * tokens + query) * tokens)[..., None] + torch.arange(tokens)
    return Scores(heads.node, k, heads.number, index, _per_probe(site, 0.0))


def _by_head(site: Site, x: Any, head: torch.Tensor) -> Node:
    """Return keys or values [..., tokens, width] side by side, for the `head` of each query."""
    if not isinstance(x, Hidden) or x.index.ndim < 2 or x.index.shape[-2] != site.tokens:
        raise Unsupported("of two hidden states other than attention over all tokens")
    width, rows = x.node.shape[1], torch.arange(site.tokens)
    features = x.index[..., :1, :] % width
    if not torch.equal(x.index, rows[:, None] * width + features):
        raise Unsupported("of two hidden states other than attention over all tokens")
    head, features = torch.broadcast_tensors(head[..., None], features)
    own = features.new_zeros(int(head.max()) + 1, features.shape[-1])
    own[head[..., 0]] = features
    if not torch.equal(own[head[..., 0]], features):
        raise Unsupported("with heads that do not match")
    return select(site, x.node, rows, own.flatten())


def attend(site: Site, weights: Scores, v: Any) -> Hidden:
    if not weights.normalised:
        raise Unsupported("of attention scores that have had no softmax")
    _require_keys(site, weights, -1)
    head = weights.index[..., 0] // site.tokens**2
    query = weights.index[..., 0] // site.tokens % site.tokens
    values = _by_head(site, v, head)
    if values.shape != weights.q.shape:
        raise Unsupported("with values of another width than the keys")
    attrs = {"heads": weights.heads, "scale": weights.scale, **mask_attrs(site, weights)}
    attrs |= {"cap": weights.cap} if weights.cap else {}
    inputs, width = [weights.q, weights.k, values], values.shape[1] // weights.heads
    if weights.relative:
        own = {"head_width": power_of_two(width)}
        terms = (replace(node, attrs=node.attrs | own) for node in weights.relative)
        inputs.append(reduce(lambda a, b: Node(Op.ADD, (a, b), a.shape, path=site.path), terms))
    node = Node(Op.ATTENTION, tuple(inputs), values.shape, attrs, site.path)
    index = ((query * weights.heads + head) * width)[..., None] + torch.arange(width)
    return Hidden(node, index.reshape((1,) * (v.index.ndim - index.ndim) + index.shape))


def _require_keys(site: Site, scores: Scores, axis: int) -> None:
    index = scores.index.movedim(axis, -1)
    keys = index - index[..., :1] // site.tokens * site.tokens
    if keys.shape[-1] != site.tokens or (keys != torch.arange(site.tokens)).any():
        raise Unsupported("over an axis other than the keys")


def _per_probe(site: Site, value: Any) -> list[torch.Tensor]:
    if isinstance(value, Probed):
        return value.samples
    if not is_constant(value):
        raise Unsupported("of attention scores and a term that depends on hidden states")
    return [torch.as_tensor(value)] * len(site.mask)


def _in_order(site: Site, scores: Scores, values: torch.Tensor) -> torch.Tensor:
    """Return what is broadcast against the scores as [heads, tokens, tokens]."""
    index, values = torch.broadcast_tensors(scores.index, values)
    ordered = values.new_zeros(scores.heads * site.tokens**2)
    if index.numel() != ordered.numel():
        raise Unsupported("on some of the attention scores, or on copies of them")
    ordered[index.flatten()] = values.flatten()
    return ordered.reshape(scores.heads, site.tokens, site.tokens)


def _raw(scores: Any) -> Scores:
    if not isinstance(scores, Scores) or scores.normalised:
        raise Unsupported("on something other than attention scores before their softmax")
    return scores


def _number(value: Any) -> float:
    if (number := as_number(value)) is None:
        raise Unsupported("of attention scores and something other than a number")
    return number


def _scale(site: Site, a: Any, b: Any) -> Scores:
    scores, factor = (_raw(a), _number(b)) if isinstance(a, Scores) else (_raw(b), _number(a))
    relative = tuple(
        replace(
            node,
            attrs=node.attrs | {name: node.attrs[name] * factor for name in ("weight", "bias")},
        )
        for node in scores.relative
    )
    offsets = [offset * factor for offset in scores.offsets]
    cap = scores.cap and scores.cap * factor
    return replace(scores, scale=scores.scale * factor, offsets=offsets, cap=cap, relative=relative)


def _divide(site: Site, scores: Any, divisor: Any, rounding_mode: str | None = None) -> Scores:
    if rounding_mode is not None or not _number(divisor):
        raise Unsupported("of attention scores by zero, or with rounding")
    return _scale(site, scores, 1 / _number(divisor))


def _cap(site: Site, scores: Scores) -> Scores:
    if _raw(scores).cap or scores.relative or any(offset.any() for offset in scores.offsets):
        raise Unsupported("of attention scores that have a bias or a mask already")
    return replace(scores, cap=1.0)


def _add(site: Site, a: Any, b: Any, alpha: float) -> Scores:
    scores, term = (_raw(a), b) if isinstance(a, Scores) else (_scale(site, b, alpha), a)
    factor = alpha if scores is a else 1
    if isinstance(term, Hidden | Terms):
        parts = term.parts if isinstance(term, Terms) else [term]
        nodes = tuple(_relative(site, scores, part, factor) for part in parts)
        return replace(scores, relative=scores.relative + nodes)
    terms = (_in_order(site, scores, sample * factor) for sample in _per_probe(site, term))
    return replace(scores, offsets=[x + y for x, y in zip(scores.offsets, terms, strict=True)])


def _relative(site: Site, scores: Scores, x: Hidden, factor: float) -> Node:
    """Each score's term must come from its query's row or its key's, by their distance."""
    index, tokens = _in_order(site, scores, x.index).numpy(), site.tokens
    (rows, features), (query, key) = np.divmod(index, x.node.shape[1]), np.indices((tokens, tokens))
    by_distance = np.hstack([features[:, :0:-1, 0], features[:, 0]])
    follows = np.array_equal(features, by_distance[:, key - query + tokens - 1])
    if site.walk.generates or not follows or not ((rows == query).all() or (rows == key).all()):
        raise Unsupported(
            "of attention scores and hidden states, other than by an encoder's distances"
        )
    source, weight, bias = as_linear(x.node)
    attrs = {"weight": factor * weight[by_distance], "bias": factor * bias[by_distance]}
    attrs["by_key"] = bool((rows == key).all())
    return Node(Op.RELATIVE, (source,), index.shape, attrs, site.path)


def _masked_fill(site: Site, scores: Any, mask: Any, value: Any) -> Scores:
    if isinstance(scores, Scores) and scores.normalised and not _number(value):
        return _zeroed(site, scores, mask)
    if _number(value) > MASKED:
        raise Unsupported("of attention scores with a value that does not remove the key")
    terms = [torch.where(sample, -math.inf, 0.0) for sample in _per_probe(site, mask)]
    return _add(site, _raw(scores), Probed(terms), 1)


def _zeroed(site: Site, weights: Scores, mask: Any) -> Scores:
    """Some models clear the weights that the softmax has left at zero already."""
    for sample, offset, keep in zip(
        _per_probe(site, mask), weights.offsets, site.mask, strict=True
    ):
        if (_in_order(site, weights, sample) & (offset > MASKED))[:, keep > 0].any():
            raise Unsupported("of attention weights, after their softmax")
    return weights


def _where(site: Site, condition: Any, kept: Any, other: Any) -> Scores:
    if isinstance(other, Scores):
        return _masked_fill(site, other, condition, kept)
    return _masked_fill(site, kept, Probed([~x for x in _per_probe(site, condition)]), other)


def _at_least(site: Site, scores: Any, least: Any, most: Any = None) -> Scores:
    """A floor under the masked scores keeps them finite, and changes nothing else."""
    if most is not None or _number(least) > MASKED:
        raise Unsupported("of attention scores")
    return _raw(scores)


def _softmax(site: Site, scores: Any, axis: int, *_: Any) -> Scores:
    _require_keys(site, _raw(scores), axis)
    return replace(scores, normalised=True)


# For operations that have Scores among their arguments, apart from products and moves.
RULES: dict[str, Callable[..., Scores]] = {
    "mul": _scale,
    "div": _divide,
    "tanh": _cap,
    "add": _add,
    "sub": lambda site, a, b, alpha: _add(site, a, b, -alpha),
    "masked_fill": _masked_fill,
    "where": _where,
    **dict.fromkeys(("max", "maximum", "clamp", "clamp_min"), _at_least),
    **dict.fromkeys(("softmax", "_softmax"), _softmax),
}
