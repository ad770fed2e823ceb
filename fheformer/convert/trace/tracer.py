"""From a checkpoint to the client's Embedder and the server's Graph.

`export` records the model as ATen operations, and `interpreter` walks them once with the symbolic
`values`, emitting nodes through `operations`, `attention` and `pooling`. `activations` and
`elementwise` then fuse functions that arrived in pieces, `embeddings` splits off the client's
share, and `probes` and `own_texts` check the result.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.activations import fuse_activations
from fheformer.convert.trace.elementwise import fuse_curves
from fheformer.convert.trace.embeddings import reading_settings, split_off_embedder, tokenizer_json
from fheformer.convert.trace.export import export
from fheformer.convert.trace.interpreter import Interpreter
from fheformer.convert.trace.own_texts import require_same_outputs, require_same_tokens
from fheformer.convert.trace.probes import check_against_checkpoint, make_probes
from fheformer.errors import InputError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.tokens import Tokens
from fheformer.ir.graph import Graph


class GraphModule(torch.nn.Module):
    """A module that was built from a graph, and so needs no tracing."""

    def split(self, max_length: int, tokenizer_json: str, **reading: Any) -> tuple[Embedder, Graph]:
        """`reading` has the EmbedderSettings that follow from the tokenizer."""
        raise NotImplementedError

    def explodes(self, tokens: Tokens) -> np.ndarray:
        """Say for each input whether its features grow out of all proportion."""
        raise NotImplementedError

    def strays(self, tokens: Tokens) -> np.ndarray:
        """Return how far each input leaves the ranges seen in training, or 0 if it does not."""
        raise NotImplementedError


def trace(checkpoint: Checkpoint, max_length: int, tables: bool = False) -> tuple[Embedder, Graph]:
    """Split a model into its two halves, for inputs padded to `max_length` tokens.

    With `tables`, an activation may be any function of each element.
    Raises UnsupportedModelError, listing every operation that has no place in a Graph.
    """
    _check_length(checkpoint, max_length)
    max_length = int(max_length)
    if isinstance(checkpoint.model, GraphModule):
        reading = reading_settings(checkpoint)
        return checkpoint.model.split(max_length, tokenizer_json(checkpoint), **reading)
    probes = make_probes(checkpoint, max_length)
    expected = checkpoint.reference(probes)  # first, since export obscures a model's own errors
    output, lookups = Interpreter(checkpoint, probes, tables).run(export(checkpoint, probes))
    graph = Graph(output, max_length)
    fuse_activations(graph)
    if tables:
        fuse_curves(graph)
    embedder = split_off_embedder(graph, lookups, checkpoint)
    check_against_checkpoint(checkpoint, embedder, graph, probes, expected)
    require_same_tokens(checkpoint, embedder)
    require_same_outputs(checkpoint, embedder, graph)
    return embedder, graph


def _check_length(checkpoint: Checkpoint, max_length: int) -> None:
    if isinstance(max_length, bool) or not isinstance(max_length, Integral):
        raise InputError(f"`max_length` must be a whole number, but is {max_length!r}")
    special = checkpoint.tokenizer.num_special_tokens_to_add(pair=False)
    least = max(special + 1, 2)
    if max_length < least:
        raise InputError(
            f"`max_length={max_length}` leaves no room for text beside the {special} special "
            f"tokens of {checkpoint.source}: pass at least {least}"
        )
    if max_length > checkpoint.max_positions:
        raise InputError(
            f"`max_length={max_length}` is more than the {checkpoint.max_positions} positions of "
            f"{checkpoint.source}: pass at most {checkpoint.max_positions}"
        )
