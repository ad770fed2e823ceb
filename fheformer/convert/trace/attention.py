"""Attention, whether it arrives as one operation or as products, a mask and a softmax.

The mask never enters the Graph. Whatever the model adds to its scores is evaluated on the probes,
and must come out as a constant bias on the text's keys and as minus infinity on padding.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace.layout import arranged, as_matrix
from fheformer.convert.trace.values import Hidden, Probed, Scores, Site, Unsupported, is_constant
from fheformer.ir.graph import Node, Op

# Models write minus infinity as -1e4 or less. An offset below this removes its key.
_MASKED = -5e3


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
    scores = product(site, q, Hidden(k.node, k.index.transpose(-1, -2)))
    scores = _scale(site, scores, q.index.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        offsets = [
            torch.where(sample, 0.0, -math.inf) if sample.dtype == torch.bool else sample
            for sample in _per_probe(site, mask)
        ]
        scores = replace(scores, offsets=offsets)
    if causal:
        scores = _masked_fill(site, scores, ~_earlier(scores.q.shape[0]), -math.inf)
    return _attend(site, _softmax(site, scores, -1), v)


def product(site: Site, q: Hidden, keys: Hidden) -> Scores:
    """Start an attention from [..., tokens, head width] times [..., head width, tokens]."""
    if keys.index.ndim < 2:
        raise Unsupported("of two hidden states outside attention")
    heads = math.prod(q.index.shape[:-2])
    k = Hidden(keys.node, keys.index.transpose(-1, -2))
    offsets = _per_probe(site, 0.0)
    return Scores(_join_heads(site, q, heads), _join_heads(site, k, heads), heads, 1.0, offsets)


def offset_product(site: Site, offset: Any, q: Any, keys: Any, beta: float, alpha: float) -> Scores:
    """Convert baddbmm, with which torch.nn.MultiheadAttention masks its scores."""
    if not isinstance(q, Hidden) or not isinstance(keys, Hidden):
        raise Unsupported("outside attention")
    scores = _scale(site, product(site, q, keys), alpha)
    return _add(site, scores, offset, beta) if beta else scores


def _join_heads(site: Site, x: Any, heads: int) -> Node:
    tokens = site.probes.input_ids.shape[1]
    if not isinstance(x, Hidden) or x.index.ndim < 2 or x.index.shape[-2] != tokens:
        raise Unsupported("of two hidden states other than attention over all tokens")
    index = x.index.reshape(-1, tokens, x.index.shape[-1])
    if heads % len(index):
        raise Unsupported("with head counts that do not match")
    # Query heads that share a key or value head get a copy each.
    index = index.repeat_interleave(heads // len(index), dim=0)
    return as_matrix(site, Hidden(x.node, index.transpose(0, 1).reshape(tokens, -1)))


def _per_probe(site: Site, value: Any) -> list[torch.Tensor]:
    if isinstance(value, Probed):
        return value.samples
    if not is_constant(value):
        raise Unsupported("of attention scores and a term that depends on hidden states")
    return [torch.as_tensor(value)] * len(site.probes.input_ids)


def _raw(scores: Any) -> Scores:
    if not isinstance(scores, Scores) or scores.normalised:
        raise Unsupported("on something other than attention scores before their softmax")
    return scores


def _number(value: Any) -> float:
    if not is_constant(value) or torch.as_tensor(value).numel() != 1:
        raise Unsupported("of attention scores and something other than a number")
    return float(value)


def _scale(site: Site, a: Any, b: Any) -> Scores:
    scores, factor = (_raw(a), _number(b)) if isinstance(a, Scores) else (_raw(b), _number(a))
    offsets = [offset * factor for offset in scores.offsets]
    return replace(scores, scale=scores.scale * factor, offsets=offsets)


def _divide(site: Site, scores: Any, divisor: Any, rounding_mode: str | None = None) -> Scores:
    if rounding_mode is not None or not _number(divisor):
        raise Unsupported("of attention scores by zero, or with rounding")
    return _scale(site, scores, 1 / _number(divisor))


def _add(site: Site, a: Any, b: Any, alpha: float) -> Scores:
    if isinstance(a, Scores):
        scores, terms = _raw(a), [term * alpha for term in _per_probe(site, b)]
    else:
        scores, terms = _scale(site, b, alpha), _per_probe(site, a)
    return replace(scores, offsets=[x + y for x, y in zip(scores.offsets, terms, strict=True)])


def _masked_fill(site: Site, scores: Any, mask: Any, value: Any) -> Scores:
    if _number(value) > _MASKED:
        raise Unsupported("of attention scores with a value that does not remove the key")
    terms = [torch.where(sample, -math.inf, 0.0) for sample in _per_probe(site, mask)]
    return _add(site, _raw(scores), Probed(terms), 1)


def _softmax(site: Site, scores: Any, axis: int, *_: Any) -> Scores:
    if axis != -1:
        raise Unsupported("over an axis other than the keys")
    return replace(_raw(scores), normalised=True)


def _attend(site: Site, weights: Any, v: Any) -> Hidden:
    if not isinstance(weights, Scores) or not weights.normalised:
        raise Unsupported("of attention scores that have had no softmax")
    values = _join_heads(site, v, weights.heads)
    attrs = {"heads": weights.heads, "scale": weights.scale, "bias": _bias(site, weights)}
    if site.generates:
        attrs["causal"] = True
    node = Node(Op.ATTENTION, (weights.q, weights.k, values), values.shape, attrs, site.path)
    index = arranged(node, (values.shape[0], weights.heads, -1)).index.transpose(0, 1)
    leading = (*v.index.shape[:-3], -1) if v.index.ndim > 2 else ()
    return Hidden(node, index.reshape(*leading, *index.shape[1:]))


def _earlier(tokens: int) -> torch.Tensor:
    return torch.ones(tokens, tokens, dtype=torch.bool).tril()


def _bias(site: Site, scores: Scores) -> np.ndarray | None:
    """Return the part of the offsets that is not the padding mask."""
    lengths = site.probes.attention_mask.sum(axis=1).tolist()
    tokens = lengths[0]  # the first probe has no padding
    offsets = [
        (offset + torch.zeros(tokens, tokens)).reshape(-1, tokens, tokens)
        for offset in scores.offsets
    ]
    bias = offsets[0]
    if site.generates:  # and the padding, which comes last, is then hidden too
        for offset, length in zip(offsets, lengths, strict=True):
            seen, text = _earlier(tokens)[:length], offset[:, :length]
            if text[:, seen].any() or not (text[:, ~seen] <= _MASKED).all():
                raise Unsupported("in a decoder, with a bias or a mask other than the causal one")
        return None
    if not (bias.isfinite() & (bias > _MASKED)).all():
        raise Unsupported("with a causal, windowed or other mask that hides text from text")
    for offset, length in zip(offsets, lengths, strict=True):
        # Padding's own queries reach no output, so the model may treat them as it likes.
        text, padding = offset[:, :length, :length], offset[:, :length, length:]
        if not torch.allclose(text, bias[:, :length, :length], rtol=1e-6, atol=1e-6):
            raise Unsupported("with a mask or bias that depends on more than the padding")
        if not (padding <= _MASKED).all():
            raise Unsupported("that does not mask padding")
    if not bias.any():
        return None
    return np.array(bias.expand(scores.heads, -1, -1).numpy(), dtype=np.float64, order="C")


# For operations that have Scores among their arguments.
RULES: dict[str, Callable[..., Scores | Hidden]] = {
    "mul": _scale,
    "div": _divide,
    "add": _add,
    "sub": lambda site, a, b, alpha: _add(site, a, b, -alpha),
    "masked_fill": _masked_fill,
    "softmax": _softmax,
    "_softmax": _softmax,
    "matmul": _attend,
    "bmm": _attend,
}
