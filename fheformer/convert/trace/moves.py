"""Operations that only rearrange elements, and so act on a value's index."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch.fx.node import map_aggregate

from fheformer.convert.trace import joins, patches
from fheformer.convert.trace.export import leaves, operation_name
from fheformer.convert.trace.values import (
    ENCRYPTED,
    Chosen,
    Hidden,
    Patches,
    Probed,
    Site,
    Unsupported,
)

REORDERS = {
    *("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("transpose", "t", "permute", "movedim", "swapaxes", "mT", "numpy_T", "view_as", "reshape_as"),
}
VIEWS = REORDERS | {"select", "slice", "narrow", "expand", "alias", "detach"}
JOINS = {"cat", "concat", "concatenate", "stack"}
NAMES = (
    REORDERS
    | JOINS
    | {
        *("expand", "expand_as", "repeat", "repeat_interleave", "flip", "roll"),
        *(
            "select",
            "slice",
            "narrow",
            "split",
            "split_with_sizes",
            "chunk",
            "unbind",
            "tensor_split",
        ),
        *("index", "index_select", "gather"),
    }
)


def move(site: Site, step: torch.fx.Node, args: list[Any], kwargs: dict) -> Any:
    first, *rest = args
    parts = list(first) if operation_name(step) in JOINS else [first]
    parts = [part for part in parts if not _is_empty(part)] or parts[:1]

    def apply(tensors: list[torch.Tensor], others: Any = (rest, kwargs)) -> Any:
        if operation_name(step) in JOINS:
            return step.target(tensors, *others[0], **others[1])
        return step.target(tensors[0].contiguous(), *others[0], **others[1])  # as a view needs

    if any(isinstance(x, ENCRYPTED) for x in leaves((rest, kwargs))):
        raise Unsupported("by hidden states")
    if isinstance(first, Chosen) or any(isinstance(x, Probed) for x in leaves((rest, kwargs))):
        if not isinstance(first, Hidden | Chosen):
            raise Unsupported("by the mask or the ids")
        samples = first.samples if isinstance(first, Chosen) else [first.index] * len(site.mask)
        return Chosen(
            first.node, [apply([x], on_probe((rest, kwargs), i)) for i, x in enumerate(samples)]
        )
    if any(isinstance(part, Patches) for part in parts):
        return patches.moved(parts, apply)
    if len(parts) > 1 and not all(isinstance(part, Hidden) for part in parts):
        raise Unsupported("of hidden states and something else")
    if len({part.node for part in parts if isinstance(part, Hidden)}) > 1:
        return joins.join(site, parts, apply)
    moved = apply([part.index for part in parts])
    if torch.is_tensor(moved):
        return replace(parts[0], index=moved)
    return [replace(parts[0], index=index) for index in moved]


def _is_empty(part: Any) -> bool:
    """Such as a cache before its first use."""
    tensor = part.index if isinstance(part, Hidden) else part
    return torch.is_tensor(tensor) and not tensor.numel()


def on_probe(arguments: Any, probe: int) -> Any:
    return map_aggregate(arguments, lambda x: x.samples[probe] if isinstance(x, Probed) else x)
