"""A model's server half as a graph of tensors, in plain data.

A tensor is a matrix of rows by features. It has one row per token, or one row in all after
FIRST_TOKEN, LAST_TOKEN or TOKEN_MEAN. Attention's scores are [heads, query rows, tokens]. The graph
handles one input; evaluation in the clear adds a leading batch axis.

An encoder-decoder that generates has a second text, its source, with a padding mask of its own. A
node marked `source` reads that mask.

A traced graph is exact. Approximation replaces its NORMALIZE, ACTIVATION and ATTENTION nodes by the
operations listed after them, which leaves only sums, products and look-up tables.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np


class Op(str, Enum):
    """What a node computes. `attrs` and `inputs` are listed beside each."""

    # The client's embeddings: () -> [tokens, width]. Where there are two, each has the features
    # from `first` on, of `total`. A source's mask is the last of all.
    INPUT = "input"
    # (x): x @ weight.T + bias, with `weight` [out, in] and `bias` [out].
    LINEAR = "linear"
    # (x): x * scale + shift. Both broadcast to x's shape.
    AFFINE = "affine"
    # (a, b), element by element. b has a's shape, or is a SUM over a tensor of that shape.
    # A sum is marked `scaled` where it is a multiple of the plain model's.
    ADD = "add"
    MULTIPLY = "multiply"
    # (x): row 0, as [1, features].
    FIRST_TOKEN = "first_token"
    # (x): the last row that the padding mask keeps, as [1, features].
    LAST_TOKEN = "last_token"
    # (x): the mean of the rows that the padding mask keeps, as [1, features].
    TOKEN_MEAN = "token_mean"
    # (): for each token, its position's row of `table`, which broadcasts to [tokens, features].
    # Padding counts as position 0. With the shape and `head_width` of scores, `table` has that
    # shape too. One that is `added` to a matrix must leave its empty slots empty.
    POSITIONS = "positions"
    # (x): row t is row t + `steps` of x, or zero if that is no token of the text.
    SHIFT = "shift"
    # (x): scores, with their `head_width`, that are linear in the row of the query, or else
    # `by_key`. `weight` [heads, distances, features] and `bias` [heads, distances] have the key's
    # distance from the query, with 0 in the middle.
    RELATIVE = "relative"

    # (x): each row, less its mean if `centred`, over sqrt(its mean square + `epsilon`).
    # LayerNorm's gain and offset follow as an AFFINE node. With a number as `denominator`, that
    # takes the root's place: this is a student's Batch LayerNorm. With `groups`, a row is that
    # many runs of features, each normalised alone.
    NORMALIZE = "normalize"
    # (x): `function`, a key of `ir.functions.ACTIVATIONS`, of each element. With a `curve`, a
    # function of arrays, that is applied, and `function` only names it.
    ACTIVATION = "activation"
    # (q, k, v), each [tokens, heads * head width] with a head's features side by side:
    # softmax(`scale` * q k^T + `bias`) v per head, over the keys that the padding mask keeps.
    # `heads` is an int; `bias` is None or a finite [heads, tokens, tokens]. With `denominators`
    # [heads], a student's BPMax takes softmax's place: (score + `offset`)^`power` over those.
    # `visible` [tokens, tokens] says which keys the query at each position sees. With a `cap`,
    # the scaled product x becomes cap * tanh(x / cap). A fourth input is added to the scores.
    # A model that generates has a `cache` of keys and values, "growing" or "fixed".
    # A student's attentions and activations have `seen`: the least and the greatest score or input
    # on its training texts.
    ATTENTION = "attention"

    # (x): `scale` times the sum over the last axis, which keeps length 1.
    SUM = "sum"
    # (x in [-1, 1]): the Chebyshev series whose `coefficients[k]` broadcast to x's shape.
    # `guard_depth`, if given, asks for a sharper guard than the degree's own, and `wide` allows a
    # blunter one.
    POLYNOMIAL = "polynomial"
    # (x): each element's entry in `table`, as `ir.tables.look_up` reads it.
    LOOK_UP = "look_up"
    # (q, k): `scale` * q k^T per head of `head_width`, as [heads, query rows, tokens].
    SCORES = "scores"
    # (): with the shape and `head_width` of scores; 1 where the key is text, 0 where padding.
    # With the shape of a matrix, the same for each row's token. `visible` is as in ATTENTION.
    # When it is packed, that of one query may have that of all queries as its input.
    MASK = "mask"
    # (weights, v): weights v per head, with the heads side by side again.
    MIX = "mix"

    # (x): x, which the server also keeps for a later program under `name`, at `level` if given.
    # One that is `fixed` is never computed again.
    KEEP = "keep"

    # The rest are only packed, and never evaluated in the clear.
    # (x): a batch's single row, unchanged, on a grid with one row for each input. Like `slices` on
    # the operations of attention, it comes from convert/pack/arrange.py.
    REGROUP = "regroup"
    # (): what an earlier program kept under `name`, at `level` if given.
    STATE = "state"
    # (): 1 in the row of the text's last token, and 0 in the others.
    NEWEST = "newest"
    # (x): a single row's features from `first` on, cut into the rows of one ciphertext.
    STACK = "stack"
    # (parts): the single row again, from all its STACKs.
    UNSTACK = "unstack"
    # (x): one ciphertext, rotated by `steps` slots.
    ROLL = "roll"


@dataclass(eq=False)
class Node:
    """One tensor and the operation that makes it. Nodes compare and hash by identity."""

    op: Op
    inputs: tuple[Node, ...] = field(repr=False)
    shape: tuple[int, ...]
    attrs: dict[str, Any] = field(default_factory=dict, repr=False)
    path: str = ""  # the source module, such as "bert.encoder.layer.0.output.LayerNorm"
    refreshable: bool = True  # false where a bootstrap's noise would swamp the small values
    peak: float = 1.0  # the largest size seen in calibration, which scales a bootstrap
    probe: str = ""  # its name in `run --compare`, if it has one


@dataclass
class Graph:
    """Everything that `output` depends on. Constants are float64 NumPy arrays."""

    output: Node
    tokens: int
    shown: Node | None = None  # what the client gets, where `output` is only kept

    @property
    def source_start(self) -> int:
        """The first of the embeddings' features that belong to a source, or 0 if there is none."""
        inputs = (node for node in self.nodes() if node.op is Op.INPUT)
        return next((node.attrs["first"] for node in inputs if node.attrs.get("source")), 0)

    @property
    def is_causal(self) -> bool:
        """Some attention hides every later token, as a decoder's does."""
        patterns = (node.attrs["visible"] for node in self.nodes() if "visible" in node.attrs)
        return any(not np.triu(visible, 1).any() for visible in patterns)

    def nodes(self, after: tuple[Node, ...] = ()) -> list[Node]:
        """Return the nodes, each after its inputs. The search stops at those in `after`."""
        ordered: dict[Node, None] = dict.fromkeys(after)
        stack = [] if self.output in ordered else [self.output]
        while stack:
            waiting = [source for source in stack[-1].inputs if source not in ordered]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                ordered[stack.pop()] = None
        return [node for node in ordered if node not in after]
