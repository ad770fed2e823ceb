"""A model's server half as a graph of tensors, in plain data.

A tensor is a matrix of rows by features. It has one row per token, or one row in all after
`first_token`. The graph handles one input; evaluation in the clear adds a leading batch axis.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class Op(str, Enum):
    """What a node computes. `attrs` and `inputs` are listed beside each."""

    # The client's embeddings: () -> [tokens, width].
    INPUT = "input"
    # (x): x @ weight.T + bias, with `weight` [out, in] and `bias` [out].
    LINEAR = "linear"
    # (x): x * scale + shift. `scale` is [features]; `shift` is [features] or [rows, features].
    AFFINE = "affine"
    # (a, b) of one shape, element by element.
    ADD = "add"
    MULTIPLY = "multiply"
    # (x): each row, less its mean if `centred`, over sqrt(its mean square + `epsilon`).
    # LayerNorm's gain and offset follow as an AFFINE node.
    NORMALIZE = "normalize"
    # (x): `function`, a key of `ir.functions.ACTIVATIONS`, of each element.
    ACTIVATION = "activation"
    # (q, k, v), each [tokens, heads * head width] with a head's features side by side:
    # softmax(`scale` * q k^T + `bias`) v per head, over the keys that the padding mask keeps.
    # `heads` is an int; `bias` is None or a finite [heads, tokens, tokens].
    ATTENTION = "attention"
    # (x): row 0, as [1, features].
    FIRST_TOKEN = "first_token"


@dataclass(eq=False)
class Node:
    """One tensor and the operation that makes it. Nodes compare and hash by identity."""

    op: Op
    inputs: tuple[Node, ...]
    shape: tuple[int, int]
    attrs: dict[str, Any] = field(default_factory=dict, repr=False)
    path: str = ""  # the source module, such as "bert.encoder.layer.0.output.LayerNorm"


@dataclass
class Graph:
    """Everything that `output` depends on. Constants are float64 NumPy arrays."""

    output: Node
    tokens: int

    def nodes(self) -> list[Node]:
        """Return the nodes, each after its inputs."""
        ordered: dict[Node, None] = {}
        stack = [self.output]
        while stack:
            waiting = [source for source in stack[-1].inputs if source not in ordered]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                ordered[stack.pop()] = None
        return list(ordered)
