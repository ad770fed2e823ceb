"""Reading an attention's mask and bias from what the model added to its scores on the probes.

On the probe with no padding, that is a bias on the keys that each query sees, and minus infinity on
the rest. Every other probe must have the same on its text, and minus infinity on its padding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.convert.trace.values import Scores, Site, Unsupported

# Models write minus infinity as -1e4 or less. An offset below this removes its key.
MASKED = -5e3


def mask_attrs(site: Site, scores: Scores) -> dict[str, Any]:
    """Return those of an ATTENTION node's attributes that say what its queries see."""
    from_source, to_source = site.in_source(scores.q), site.in_source(scores.k)
    masks = (
        site.walk.probes.source_mask if side else site.mask for side in (from_source, to_source)
    )
    shape = scores.heads, site.tokens, site.tokens
    offsets = [np.broadcast_to(offset.double().numpy(), shape) for offset in scores.offsets]
    visible = offsets[0][0] > MASKED
    bias = np.where(visible, offsets[0], 0.0)
    for offset, queries, keys in zip(offsets, *(mask.sum(axis=1) for mask in masks), strict=True):
        # Padding's own queries reach no output, so the model may treat them as it likes.
        text, seen = offset[:, :queries, :keys], visible[:queries, :keys]
        same = np.allclose(text[:, seen], bias[:, :queries, :keys][:, seen], rtol=1e-6, atol=1e-6)
        if not (same and np.isfinite(bias).all() and ((text > MASKED) == seen).all()):
            raise Unsupported("with a mask or bias that depends on more than the padding")
        if not (offset[:, :queries, keys:] <= MASKED).all():
            raise Unsupported("that does not mask padding")
    if not np.tril(visible).any(axis=1).all():
        raise Unsupported("with a mask that can leave a token nothing to attend to")

    is_causal = not np.triu(visible, 1).any()
    if is_causal:  # softmax ignores a row's height, which ALiBi lets grow with the position
        bias = (bias - bias.diagonal(axis1=1, axis2=2)[..., None]) * visible
    attrs: dict[str, Any] = {"bias": bias if bias.any() else None}
    attrs |= {} if visible.all() else {"visible": visible}
    if to_source:
        if not visible.all() or (bias.any() and not from_source):
            raise Unsupported("to the source of a model that generates, with a window or a bias")
        return attrs | {"source": True} | ({} if from_source else {"cache": "fixed"})
    if site.walk.generates and not is_causal:
        raise Unsupported("that sees later tokens, in a decoder")
    return attrs | ({"cache": "growing"} if site.walk.generates else {})
