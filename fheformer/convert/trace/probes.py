"""A few made-up inputs, which identify mask and position arithmetic and then check the trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.adapter import InputAdapter, Prepared
from fheformer.inputs.tokens import Tokens
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph
from fheformer.ir.tasks import GENERATION

# Relative to the largest output. The checkpoint's own float32 rounding is far below it.
_TOLERANCE = 1e-3
# That rounding can also put an element on the other side of a step.
_CURVE_TOLERANCE = 0.05


def configured_pad_id(checkpoint: Checkpoint) -> int | None:
    found = getattr(checkpoint.config, "pad_token_id", None)
    return found if isinstance(found, int) and found >= 0 else None


def pad_id(checkpoint: Checkpoint) -> int:
    """Return the id that fills an input up to its length."""
    choices = (checkpoint.tokenizer.pad_token_id, configured_pad_id(checkpoint), 0)
    return next(int(choice) for choice in choices if choice is not None)


def make_probes(checkpoint: Checkpoint, max_length: int) -> Tokens:
    """Return random tokens: one input with no padding, then two with more and more of it."""
    random = np.random.default_rng(0)
    probes = _random_texts(checkpoint, random, [max_length, 2 * max_length // 3, max_length // 4])
    if not checkpoint.has_source:
        return probes
    source = _random_texts(checkpoint, random, [max_length, max_length // 3, max_length - 1])
    return replace(probes, source_ids=source.input_ids, source_mask=source.attention_mask)


def _random_texts(
    checkpoint: Checkpoint, random: np.random.Generator, lengths: list[int]
) -> Tokens:
    padding, (before, after) = pad_id(checkpoint), checkpoint.special_ids
    vocabulary = min(len(checkpoint.tokenizer), getattr(checkpoint.config, "vocab_size", 1 << 30))
    lengths = [max(length, len(before + after), 1) for length in lengths]
    mask = (np.arange(lengths[0]) < np.array(lengths)[:, None]).astype(np.int64)
    unusual = [x for x in (padding, checkpoint.tokenizer.mask_token_id, *after) if x is not None]
    ids = random.choice(np.setdiff1d(np.arange(vocabulary), unusual), size=mask.shape)
    ids[mask == 0] = padding
    # Random ids would miss a model that treats the special tokens apart. A pair has one inside.
    ids[0, len(before)] = [ids[0, len(before)], *after][-1]
    for row, length in zip(ids, lengths, strict=True):
        row[: len(before)], row[length - len(after) : length] = before, after
    if "attention_mask" in checkpoint.input_names:
        # Text can spell the padding token, which tells what follows the ids from what follows
        # the mask.
        if lengths[1] > max(2, len(after) + 1):
            ids[1, 1] = padding
        last = configured_pad_id(checkpoint)
        if not after and last is not None and last < vocabulary and checkpoint.task != GENERATION:
            ids[0, -1] = last
    types = np.zeros_like(mask)
    if "token_type_ids" in checkpoint.input_names:
        types = mask * (np.arange(lengths[0]) >= (np.array(lengths)[:, None] + 1) // 2)
    return Tokens(ids, types, mask, truncated=np.zeros(len(lengths), dtype=bool))


def check_against_checkpoint(
    checkpoint: Checkpoint,
    adapter: InputAdapter,
    graph: Graph,
    probes: Prepared,
    expected: Sequence[np.ndarray],
) -> None:
    """Raise unless the two halves together compute `expected`, the checkpoint's own outputs."""
    if error := mismatch(adapter, graph, probes, expected):
        raise UnsupportedModelError(
            f"the trace of {checkpoint.source} differs from the model by {error:.3g} on test "
            "inputs. The model does something that torch.export does not record, or that "
            "fheformer misreads: please report it with its config.json"
        )


def mismatch(
    adapter: InputAdapter, graph: Graph, inputs: Prepared, expected: Sequence[np.ndarray]
) -> float | None:
    """Return the trace's worst error, or None if rounding explains it. `expected` is unpadded."""
    traced = evaluate(graph, adapter.embed(inputs), inputs.attention_mask)
    ours, theirs = traced[inputs.attention_mask[:, : traced.shape[1]] > 0], np.vstack(expected)
    error = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
    curves = any("curve" in node.attrs for node in graph.nodes())
    limit = (_CURVE_TOLERANCE if curves else _TOLERANCE) * max(1.0, np.abs(theirs).max())
    return None if error <= limit else float(error)
