"""The client's share of a model of images: its patches' embeddings, class tokens and positions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fheformer.convert.trace.values import Image, Patches, Site, Unsupported, is_constant, to_array


def cut(
    site: Site,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Patches:
    """Convert conv2d."""
    kernel = to_array(weight)
    is_tiling = np.array_equal(np.broadcast_to(stride, 2), kernel.shape[2:]) and set(dilation) == {
        1
    }
    if not (
        isinstance(x, Image)
        and is_tiling
        and groups == 1
        and (padding == "valid" or set(padding) == {0})
    ):
        raise Unsupported("other than to cut an image into patches")
    down, across = np.array(site.walk.probes.pixel_values.shape[2:]) // kernel.shape[2:]
    index = (
        torch.arange(down * across * len(kernel)).reshape(1, down, across, -1).permute(0, 3, 1, 2)
    )
    offset = torch.zeros(index.shape) + (0.0 if bias is None else bias[:, None, None])
    return Patches(kernel, index, offset, site.path)


def moved(parts: list[Any], move: Callable[[list[torch.Tensor]], torch.Tensor]) -> Patches:
    """Rearrange patches, or concatenate them with constants."""
    own, *others = (part for part in parts if not is_constant(part))
    if others or not isinstance(own, Patches):
        raise Unsupported("of patches and other hidden states")
    index = move([x.index.contiguous() if x is own else torch.full(x.shape, -1) for x in parts])
    offset = move([x.offset.contiguous() if x is own else x for x in parts])
    if not torch.is_tensor(index):
        raise Unsupported("that splits the patches")
    return replace(own, index=index, offset=offset)


def extend(arguments: list[Any]) -> Patches | None:
    """Return the patches after an addition, or None if it is not the client's."""
    a, b = arguments[:2] if isinstance(arguments[0], Patches) else arguments[1::-1]
    if arguments[2] != 1 or not is_constant(b) or (a.offset + b).shape != a.index.shape:
        return None
    return replace(a, offset=a.offset + b)


def require_rows(site: Site, patches: Patches) -> None:
    """They must come as a PatchEmbedder makes them."""
    index, width = patches.index.flatten(), len(patches.kernel)
    count = int(
        np.prod(np.array(site.walk.probes.pixel_values.shape[2:]) // patches.kernel.shape[2:])
    )
    wanted = torch.arange((count - site.tokens) * width, count * width).clamp(min=-1)
    if patches.index.shape[-1] != width or not torch.equal(index, wanted):
        raise Unsupported("on patches other than all of them in order, after any class tokens")
