"""A graph's operations in PyTorch, for whatever needs their gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fheformer.ir.evaluate import distances
from fheformer.ir.graph import Op

_CHORD = 0.05

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "erf": torch.erf,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}


def apply(
    op: Op, attrs: Mapping[str, Any], inputs: list[torch.Tensor], keep: torch.Tensor
) -> torch.Tensor:
    """As `ir.evaluate.apply`, but for norms and attention. The attributes' arrays are tensors."""
    x = inputs[0]
    match op:
        case Op.LINEAR:
            return functional.linear(x, attrs["weight"], attrs["bias"])
        case Op.AFFINE:
            shift = attrs["shift"]
            return x * attrs["scale"] + (shift[: x.shape[1]] if shift.ndim == 2 else shift)
        case Op.ADD:
            return x + inputs[1]
        case Op.MULTIPLY:
            return x * inputs[1]
        case Op.SUM:
            return x.sum(dim=-1, keepdim=True) * attrs["scale"]
        case Op.FIRST_TOKEN:
            return x[:, :1]
        case Op.LAST_TOKEN:
            return x[torch.arange(len(x)), keep.sum(dim=1) - 1, None]
        case Op.SHIFT:
            origins = torch.arange(x.shape[1]) + attrs["steps"]
            inside = (origins >= 0) & (origins < keep.sum(dim=1, keepdim=True))
            return x.roll(-attrs["steps"], dims=1) * inside[..., None]
        case Op.RELATIVE:
            by_distance = torch.einsum("btf,hdf->bhtd", x, attrs["weight"]) + attrs["bias"][:, None]
            rows = np.indices((x.shape[1],) * 2)[int(attrs["by_key"])]
            return by_distance[:, :, rows, distances(x.shape[1], by_distance.shape[-1])]
        case Op.TOKEN_MEAN:
            return (keep / keep.sum(dim=1, keepdim=True))[:, None] @ x
        case Op.ACTIVATION if "curve" in attrs:
            return _through_curve(attrs["curve"], x)
        case Op.ACTIVATION:
            return ACTIVATIONS[attrs["function"]](x)
    raise ValueError(f"cannot apply {op}")


def _through_curve(curve: Callable[[np.ndarray], np.ndarray], x: torch.Tensor) -> torch.Tensor:
    """The gradient is a chord's slope, which is also felt across a step."""
    at = x.detach()
    before, value, after = (torch.from_numpy(curve(at.numpy() + d)) for d in (-_CHORD, 0, _CHORD))
    return value + (x - at) * ((after - before) / (2 * _CHORD)).nan_to_num(0, 0, 0)


def scores(attrs: Mapping[str, Any], q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    """Return an attention's unmasked scores in float32, as [batch, heads, query rows, tokens]."""
    q, k = (_split_heads(x, attrs["heads"]) for x in (q, k))
    products = (q @ k.transpose(2, 3)).float() * attrs["scale"]
    if cap := attrs.get("cap"):
        products = cap * torch.tanh(products / cap)
    if attrs.get("bias") is None:
        return products
    return products + attrs["bias"][:, : q.shape[2], : k.shape[2]]


def masked_softmax(scores: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
    return scores.masked_fill(~keep[:, None, None], -torch.inf).softmax(dim=-1)


def mix(weights: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (weights @ _split_heads(v, weights.shape[1])).transpose(1, 2).flatten(2)


def _split_heads(x: torch.Tensor, heads: int) -> torch.Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)
