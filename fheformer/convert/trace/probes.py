"""A few made-up inputs, which identify mask and position arithmetic and then check the trace."""

from __future__ import annotations

import numpy as np

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.tokens import Tokens
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph

# Relative to the largest output. The checkpoint's own float32 rounding is far below it.
_TOLERANCE = 1e-3
# That rounding can also put an element on the other side of a step.
_CURVE_TOLERANCE = 0.05


def pad_id(checkpoint: Checkpoint) -> int:
    """Return the id that fills an input up to its length."""
    configured = getattr(checkpoint.config, "pad_token_id", None)
    choices = (checkpoint.tokenizer.pad_token_id, configured, 0)
    return next(int(choice) for choice in choices if choice is not None)


def make_probes(checkpoint: Checkpoint, max_length: int) -> Tokens:
    """Return random tokens: one input with no padding, then two with more and more of it."""
    random = np.random.default_rng(0)
    config, padding = checkpoint.config, pad_id(checkpoint)
    vocabulary = min(len(checkpoint.tokenizer), getattr(config, "vocab_size", 1 << 30))
    lengths = np.array([max_length, max(1, 2 * max_length // 3), max(1, max_length // 4)])
    mask = (np.arange(max_length) < lengths[:, None]).astype(np.int64)
    ids = random.choice(np.setdiff1d(np.arange(vocabulary), [padding]), size=mask.shape)
    ids[mask == 0] = padding
    # Random ids would miss a model that treats the special tokens apart.
    special = [i for i in checkpoint.tokenizer("")["input_ids"] if i != padding][: max_length - 1]
    ids[0, : len(special)] = special
    if lengths[1] > 2 and "attention_mask" in checkpoint.input_names:
        # Text can spell the padding token, which tells what follows the ids from what follows
        # the mask.
        ids[1, 1] = padding
    types = np.zeros_like(mask)
    if "token_type_ids" in checkpoint.input_names:
        types = mask * (np.arange(max_length) >= (lengths[:, None] + 1) // 2)
    return Tokens(ids, types, mask, truncated=np.zeros(len(lengths), dtype=bool))


def check_against_checkpoint(
    checkpoint: Checkpoint, embedder: Embedder, graph: Graph, probes: Tokens, expected: np.ndarray
) -> None:
    """Raise unless the two halves together compute `expected`, the checkpoint's own outputs."""
    if error := mismatch(embedder, graph, probes, expected):
        raise UnsupportedModelError(
            f"the trace of {checkpoint.source} differs from the model by {error:.3g} on test "
            "inputs. The model does something that torch.export does not record, or that "
            "fheformer misreads: please report it with its config.json"
        )


def mismatch(
    embedder: Embedder, graph: Graph, tokens: Tokens, expected: np.ndarray
) -> float | None:
    """Return the trace's worst error, or None if rounding explains it."""
    traced = evaluate(graph, embedder.embed(tokens), tokens.attention_mask)
    expected = expected.reshape(traced.shape)
    text = tokens.attention_mask[:, : traced.shape[1]] == 1
    error = np.abs(traced - expected)[text].max()
    curves = any("curve" in node.attrs for node in graph.nodes())
    limit = (_CURVE_TOLERANCE if curves else _TOLERANCE) * max(1.0, np.abs(expected[text]).max())
    return None if error <= limit else float(error)
