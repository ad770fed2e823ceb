"""The mean over the text's tokens, which models spell as a product with the mask and a sum.

The order of the steps varies, so each element's weight is followed on the probes, and the result
is recognised by those weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace import operations
from fheformer.convert.trace.layout import arranged, spread, whole
from fheformer.convert.trace.values import Hidden, Probed, Site, Unsupported, Weighted, is_constant
from fheformer.ir.graph import Node, Op


def applies(name: str, arguments: list[Any]) -> bool:
    """Say whether an operation starts or continues a weighting of hidden states."""
    if name not in RULES:
        return False
    if name not in ("mul", "div"):
        return True
    a, b = arguments[:2]
    if name == "mul" and not isinstance(a, Hidden | Weighted):
        a, b = b, a
    if isinstance(a, Weighted):
        return isinstance(b, Probed) or is_constant(b)
    return isinstance(a, Hidden) and isinstance(b, Probed)


def settle(site: Site, x: Weighted) -> Hidden:
    """Return the node that `x` equals on the text. No result reads the padding's rows."""
    mask = site.mask
    weights = x.weights[:, 0]  # all of a text's tokens weigh the same
    if x.summed:
        weights = weights * mask.sum(axis=1, keepdims=True)
    if not np.allclose(weights, weights[0], rtol=1e-5, atol=0):
        what = "a sum over the tokens that is not their mean" if x.summed else "the text's length"
        raise Unsupported(f"that depends on {what}")
    # The tolerance allows for the small number that models add to the count.
    if np.allclose(weights[0], 1, rtol=1e-5):
        return x.hidden
    scale = torch.tensor(weights[0])[x.hidden.index % len(weights[0])]
    return operations.affine(site, x.hidden, scale)


def _weighted(site: Site, x: Any) -> Weighted:
    if isinstance(x, Weighted):
        return x
    x = whole(site, x)
    return Weighted(x, np.ones((len(site.mask), *x.node.shape)))


def _weigh(site: Site, x: Any, factor: Any, change: Callable[[Any], Any] = lambda f: f) -> Weighted:
    x, mask = _weighted(site, x), site.mask
    samples = factor.samples if isinstance(factor, Probed) else [factor] * len(mask)
    samples = [change(torch.as_tensor(sample, dtype=torch.float64)) for sample in samples]
    weights = np.stack(
        [old * spread(new, x.hidden) for old, new in zip(x.weights, samples, strict=True)]
    )
    if not np.isclose(weights, weights[:, :1])[mask[:, : weights.shape[1]] > 0].all():
        raise Unsupported("of hidden states and a weight that differs between the text's tokens")
    index = x.hidden.index
    index = index.reshape(torch.broadcast_shapes(index.shape, samples[0].shape))
    return replace(x, hidden=Hidden(x.hidden.node, index), weights=weights)


def _multiply(site: Site, a: Any, b: Any) -> Weighted:
    return _weigh(site, a, b) if isinstance(a, Hidden | Weighted) else _weigh(site, b, a)


def _divide(site: Site, x: Any, divisor: Any, rounding_mode: str | None = None) -> Weighted:
    if rounding_mode is not None:
        raise Unsupported("with rounding")
    return _weigh(site, x, divisor, torch.reciprocal)


def _masked_fill(site: Site, x: Any, condition: Any, value: Any) -> Weighted:
    is_zero = is_constant(value) and not torch.as_tensor(value).any()
    if not is_zero or not isinstance(condition, Probed):
        raise Unsupported("of hidden states, other than to set the padding to zero")
    return _weigh(site, x, condition, lambda hidden: 1 - hidden)


def _where(site: Site, condition: Any, kept: Any, other: Any) -> Weighted:
    if is_constant(kept):
        return _masked_fill(site, other, condition, kept)
    if isinstance(condition, Probed):
        condition = Probed([~sample for sample in condition.samples])
    return _masked_fill(site, kept, condition, other)


def _sum(site: Site, x: Any, axes: Any = None, keepdim: bool = False, *_: Any) -> Weighted:
    x, mask = _weighted(site, x), site.mask
    source, index = x.hidden.node, x.hidden.index
    features = index % source.shape[1]
    axes = axes or list(range(index.ndim))
    kept = features.amin(axes, keepdim)
    is_over_tokens = kept.numel() == source.shape[1] and source.shape[0] == mask.shape[1]
    if site.walk.generates:
        raise Unsupported("over the tokens, in a decoder")
    if not is_over_tokens or not torch.equal(kept, features.amax(axes, keepdim)):
        raise Unsupported("over an axis other than the tokens")
    if x.weights[mask == 0].any():
        raise Unsupported("over the tokens, without masking the padding")
    mean = Node(Op.TOKEN_MEAN, (source,), (1, source.shape[1]), path=site.path)
    return Weighted(Hidden(mean, kept), x.weights, summed=True)


def _mean(
    site: Site, x: Any, axes: Any = None, keepdim: bool = False, *_: Any
) -> Weighted | Hidden:
    if isinstance(x, Hidden) and site.mask.all() and x.index.min() >= x.node.shape[1]:
        return _mean_past_first(site, x, axes, keepdim)
    return _divide(site, _sum(site, x, axes, keepdim), site.tokens)


def _mean_past_first(site: Site, x: Hidden, axes: Any, keepdim: bool) -> Hidden:
    """Of an image's patches, without its class token. The count is the same for every input."""
    node, count = x.node, site.tokens - 1
    if axes not in ([1], [-2]) or not torch.equal(
        x.index, arranged(node, (1, -1, node.shape[1])).index[:, 1:]
    ):
        raise Unsupported("over some of the tokens, other than all but the first")
    shape = (1, 1, -1) if keepdim else (1, -1)
    mean, first = (
        arranged(Node(op, (node,), (1, node.shape[1]), path=site.path), shape)
        for op in (Op.TOKEN_MEAN, Op.FIRST_TOKEN)
    )
    return operations.add(
        site, operations.affine(site, mean, site.tokens / count), first, -1 / count
    )


RULES: dict[str, Callable[..., Weighted | Hidden]] = {
    "mul": _multiply,
    "div": _divide,
    "masked_fill": _masked_fill,
    "where": _where,
    "sum": _sum,
    "mean": _mean,
}
