"""From a checkpoint to the client's adapter and the server's Graph.

`export` records the model as ATen operations, and `interpreter` walks them once with the symbolic
`values`, emitting nodes by the rules in `operations`, `products`, `norms`, `attention`, `pooling`
and their like. `activations` and `elementwise` then fuse functions that arrived in pieces,
`embeddings` or `patches` gives the client's share, and `probes` and `own_inputs` check the result.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.images import ImageCheckpoint
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.activations import fuse_activations
from fheformer.convert.trace.elementwise import fuse_curves
from fheformer.convert.trace.embeddings import reading_settings, split_off_embedder, tokenizer_json
from fheformer.convert.trace.export import export
from fheformer.convert.trace.interpreter import Interpreter
from fheformer.convert.trace.own_inputs import (
    require_same_outputs,
    require_same_pixels,
    require_same_tokens,
)
from fheformer.convert.trace.probes import check_against_checkpoint, configured_pad_id, make_probes
from fheformer.convert.trace.values import Walk, to_array
from fheformer.errors import InputError, UnsupportedModelError
from fheformer.inputs.embedder import Embedder, without_trailing
from fheformer.inputs.patches import PatchEmbedder, Pixels
from fheformer.inputs.tokens import Tokens
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.tasks import GENERATION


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
    checkpoint.reference(probes)  # first, since export obscures a model's own errors
    walk = Walk(probes, checkpoint.task == GENERATION, configured_pad_id(checkpoint))
    graph, inputs = _graph(checkpoint, walk, tables)
    embedder = split_off_embedder(graph, inputs, checkpoint, walk)
    expected, probes = checkpoint.each_alone(probes), without_trailing(probes, walk.trailing_pad_id)
    check_against_checkpoint(checkpoint, embedder, graph, probes, expected)
    require_same_tokens(checkpoint, embedder)
    require_same_outputs(checkpoint, embedder, graph)
    return embedder, graph


def trace_images(checkpoint: ImageCheckpoint, tables: bool = False) -> tuple[PatchEmbedder, Graph]:
    """As `trace`. The processor's size sets the length."""
    steps, rows = checkpoint.preprocessing, checkpoint.length_for(None)
    pixels = np.random.default_rng(0).normal(size=(1, 3, *steps.crop)).astype(np.float32)
    probes = Pixels(pixels, np.ones((1, rows), np.int64))
    graph, inputs = _graph(checkpoint, Walk(probes), tables)
    patches, *others = inputs.values()
    if others:
        raise UnsupportedModelError(f"{checkpoint.source} embeds an image twice: use ViT or DINOv2")
    embedder = PatchEmbedder(steps, patches.kernel, to_array(patches.offset).reshape(rows, -1))
    check_against_checkpoint(
        checkpoint, embedder, graph, probes, checkpoint.unpadded_reference(probes)
    )
    require_same_pixels(checkpoint, embedder)
    return embedder, graph


def _graph(checkpoint: Checkpoint, walk: Walk, tables: bool) -> tuple[Graph, dict[Node, Any]]:
    """Also return what each INPUT node stands for."""
    output, inputs = Interpreter(checkpoint, walk, tables).run(export(checkpoint, walk.probes))
    graph = Graph(output, walk.probes.attention_mask.shape[1])
    fuse_activations(graph)
    if tables:
        fuse_curves(graph)
    nodes = graph.nodes()
    if {Op.TOKEN_MEAN, Op.LAST_TOKEN} <= {node.op for node in nodes}:
        raise UnsupportedModelError(
            f"{checkpoint.source} pools by both the mean and the last token: keep one of them"
        )
    return graph, {node: inputs[node] for node in nodes if node in inputs}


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
