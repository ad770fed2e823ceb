"""What a tensor of the exported model stands for while it is traced.

A tensor that does not depend on the input is simply a torch.Tensor. The others are below.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fheformer.inputs.tokens import Tokens
from fheformer.ir.graph import Node


class Unsupported(Exception):
    """An operation has no place in a Graph. The message, if any, says in what form it came."""


@dataclass(eq=False)
class Probed:
    """A function of the ids and the mask alone, known by its value on each probe.

    Such arithmetic is never converted. Where its result is used, it is recognised by its values.
    """

    samples: list[Any]


@dataclass(eq=False)
class Lookups:
    """A sum of embedding look-ups, [1, tokens, width], in the arrays that an Embedder takes."""

    arrays: dict[str, np.ndarray]
    shape: tuple[int, int]
    path: str
    position_pad_id: int | None = None


@dataclass(eq=False)
class Hidden:
    """A node's elements in some arrangement.

    `index` has the tensor's shape, and holds row * features + feature for each element. Reshaping,
    transposing and slicing act on it alone, so none of them needs a rule or leaves a node.
    """

    node: Node
    index: torch.Tensor


@dataclass(eq=False)
class Weighted:
    """Hidden states times a function of the mask, or the sum of that over the tokens.

    Once `summed`, `hidden` arranges the TOKEN_MEAN that the sum may yet turn out to be.
    """

    hidden: Hidden  # over the whole of its node
    weights: np.ndarray  # [probes, tokens, features]
    summed: bool = False


@dataclass(eq=False)
class Scores:
    """scale * q k^T + offset per head, or its softmax: an attention that is not yet complete."""

    q: Node
    k: Node
    heads: int
    scale: float
    offsets: list[torch.Tensor]  # per probe, broadcastable to [1, heads, tokens, tokens]
    normalised: bool = False


@dataclass(eq=False)
class MeanSquare:
    """(each row's mean square + epsilon)^power: an RMSNorm that is not yet complete."""

    node: Node
    epsilon: float = 0.0
    power: float = 1.0


class Unknown:
    """The result of an unsupported operation, which lets the walk go on and find the others."""


@dataclass
class Site:
    """Where an operation is being converted."""

    path: str
    probes: Tokens
    generates: bool = False  # the model is a decoder


def is_constant(value: Any) -> bool:
    """Say whether a value is a number or a tensor that does not depend on the input."""
    return isinstance(value, torch.Tensor | int | float)


def to_array(value: Any) -> np.ndarray:
    """Return a float64 copy of a constant."""
    if not is_constant(value):
        raise Unsupported("with an operand that depends on the input")
    return np.array(value.detach().numpy() if torch.is_tensor(value) else value, dtype=np.float64)
