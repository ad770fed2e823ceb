"""What a tensor of the exported model stands for while it is traced.

A tensor that does not depend on the input is simply a torch.Tensor. The others are below. Most
have an `index`, which has the tensor's shape and numbers its elements. Reshaping, transposing and
slicing act on that alone, so none of them needs a rule or leaves a node.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fheformer.ir.graph import Graph, Node, Op


class Unsupported(Exception):
    """An operation has no place in a Graph. The message, if any, says in what form it came."""


@dataclass(eq=False)
class Probed:
    """A function of the ids and the mask alone, known by its value on each probe.

    Such arithmetic is never converted. Where its result is used, it is recognised by its values.
    `apart` has the tokens that it has told from all others, apart from the padding.
    """

    samples: list[Any]
    apart: frozenset[int] = frozenset()


@dataclass(eq=False)
class Lookups:
    """A sum of embedding look-ups, in the arrays that EmbeddingTables take."""

    arrays: dict[str, np.ndarray]
    shape: tuple[int, ...]  # [tokens, width], with any axes of length 1
    path: str
    position_pad_id: int | None = None
    start_id: int | None = None  # set where the words are the text's, one place later
    source: bool = False  # the words are those of an encoder-decoder's source


class Image:
    """The pixels, as a processor gives them."""


@dataclass(eq=False)
class Patches:
    """An image's patches times `kernel`, plus `offset`. The index is -1 where there is no patch."""

    kernel: np.ndarray
    index: torch.Tensor
    offset: torch.Tensor
    path: str


@dataclass(eq=False)
class Hidden:
    """A node's elements in some arrangement. The index is row * features + feature."""

    node: Node
    index: torch.Tensor


@dataclass(eq=False)
class Padded:
    """Hidden states, and zeros where the index is -1."""

    node: Node
    index: torch.Tensor


@dataclass(eq=False)
class Chosen:
    """Hidden states whose arrangement depends on the input, with an index for each probe."""

    node: Node
    samples: list[torch.Tensor]


@dataclass(eq=False)
class Terms:
    """A sum of hidden states that differ in arrangement, which only attention scores can take."""

    parts: list[Hidden]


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
    """An attention that is not yet complete: ATTENTION's scores, or their softmax.

    The index numbers the elements of [heads, tokens, tokens].
    """

    q: Node
    k: Node
    heads: int
    index: torch.Tensor
    offsets: list[torch.Tensor]  # per probe, broadcastable to [heads, tokens, tokens]
    scale: float = 1.0
    cap: float | None = None
    relative: tuple[Node, ...] = ()
    normalised: bool = False


@dataclass(eq=False)
class Root:
    """(factor * mean square + epsilon)^power, for each run of `size` features of a node.

    It is a norm that is not yet complete. The index numbers the runs.
    """

    node: Node
    size: int
    index: torch.Tensor
    factor: float
    epsilon: float
    power: float


class Unknown:
    """The result of an unsupported operation, which lets the walk go on and find the others."""


ENCRYPTED = (Lookups, Image, Patches, Hidden, Padded, Chosen, Terms, Weighted, Scores, Root)


@dataclass
class Walk:
    """What all the operations of one model share."""

    probes: Any  # Tokens or Pixels
    generates: bool = False
    pad_id: int | None = None  # as the model's configuration has it
    selections: dict[tuple[Node, bytes, bytes], Node] = field(default_factory=dict)
    # What the client must know, as in EmbedderSettings.
    reserved_ids: set[int] = field(default_factory=set)
    trailing_pad_id: int | None = None


@dataclass
class Site:
    """Where an operation is being converted."""

    path: str
    walk: Walk

    @property
    def mask(self) -> np.ndarray:
        """The probes' padding mask, [probes, tokens]."""
        return np.asarray(self.walk.probes.attention_mask)

    @property
    def tokens(self) -> int:
        return int(self.mask.shape[1])

    def in_source(self, node: Node) -> bool:
        """Say whether a node belongs to the encoder of a model that generates."""
        if not self.walk.generates:
            return False
        inputs = (each for each in Graph(node, 0).nodes() if each.op is Op.INPUT)
        return all(each.attrs.get("source") for each in inputs)


def is_constant(value: Any) -> bool:
    """Say whether a value is a number or a tensor that does not depend on the input."""
    return isinstance(value, torch.Tensor | int | float)


def as_number(value: Any) -> float | None:
    """Return the one value of a constant whose elements are all alike."""
    flat = to_array(value).ravel() if is_constant(value) else np.zeros(0)
    return float(flat[0]) if flat.size and (flat == flat[0]).all() else None


def to_array(value: Any) -> np.ndarray:
    """Return a float64 copy of a constant."""
    if not is_constant(value):
        raise Unsupported("with an operand that depends on the input")
    return np.array(value.detach().numpy() if torch.is_tensor(value) else value, dtype=np.float64)
