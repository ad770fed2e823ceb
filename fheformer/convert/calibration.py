"""The inputs that ranges are measured on, and those held out to check the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.checkpoint.text_rules import text_rules
from fheformer.convert.corpus import builtin_texts
from fheformer.convert.decoder.answers import with_answers
from fheformer.convert.decoder.texts import as_instructions, as_prompts
from fheformer.convert.drawings import builtin_images
from fheformer.convert.task_texts import as_hypotheses, with_masks
from fheformer.convert.trace.tracer import GraphModule
from fheformer.errors import ConversionError, InputError
from fheformer.inputs.adapter import InputAdapter
from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder
from fheformer.ir.tasks import FILL_MASK, GENERATION, ZERO_SHOT

_BUILTIN = 512
_FEWEST, _MOST = 128, 1024  # of either kind, however long or short the inputs
_HELD_OUT_EVERY = 4
_LEAST_FAMILIAR = 0.25  # the share of the built-in texts that a student takes in any case
# Long inputs bring more rows each, so fewer of them do, and more would not fit in memory.
_MOST_TOKENS, _MOST_HELD_OUT_TOKENS, _FEWEST_HELD_OUT = 1 << 16, 1 << 13, 32
_MOST_HELD_OUT_PROMPTS = 1 << 11  # each with a logit for the whole vocabulary
# An image has no padding, and its attention is far larger than a text's.
_MOST_PATCHES, _FEWEST_IMAGES, _MOST_IMAGES = 1 << 14, 48, 96
_MOST_HELD_OUT_PATCHES, _FEWEST_HELD_OUT_IMAGES = 1 << 11, 8
_Input = TypeVar("_Input")


@dataclass
class Sample:
    hidden: np.ndarray  # [texts, tokens, width]
    mask: np.ndarray  # [texts, tokens]
    entries: np.ndarray | None = None  # the same, for a server that looks the embeddings up


@dataclass
class Calibration:
    measured: Sample
    held_out: Sample
    expected: list[np.ndarray]  # the float32 model's outputs on `held_out`, without padding
    owners: np.ndarray  # the text of each; a decoder has one for each position, which ends a prompt
    user_texts: int
    builtin_texts: int


def calibrate(checkpoint: Checkpoint, embedder: Embedder, texts: list[Text] | None) -> Calibration:
    """Embed the built-in texts and the user's, which can therefore only widen a range.

    Long texts are cut, since they only set ranges.
    """
    if not all(isinstance(text, str | tuple) for text in texts or []):
        raise InputError(f"{checkpoint.source} takes texts: give `calibration` some, or their file")
    most = min(max(_MOST_TOKENS // embedder.max_length, _FEWEST), _MOST)
    own, extra = _shuffled(texts or [])[:most], builtin_texts(embedder, min(_BUILTIN, most))
    most_held = max(_MOST_HELD_OUT_TOKENS // embedder.max_length, _FEWEST_HELD_OUT)
    if generates := checkpoint.task == GENERATION:
        extra = as_prompts(extra, text_rules(checkpoint.model, checkpoint.tokenizer))
    if checkpoint.has_source:
        extra = as_instructions(extra, checkpoint.config)
    if checkpoint.task == ZERO_SHOT:
        own, extra = (as_hypotheses(part, embedder) for part in (own, extra))
    if checkpoint.task == FILL_MASK:
        own, extra = (with_masks(part, checkpoint.tokenizer.mask_token) for part in (own, extra))
    if generates or checkpoint.task == FILL_MASK:
        most_held = min(most_held, max(_MOST_HELD_OUT_PROMPTS // embedder.max_length, 8))
    if isinstance(checkpoint.model, GraphModule):
        # A student only holds on texts like those that it was trained on.
        strays = checkpoint.model.strays(embedder.tokenize(extra, truncate=True))
        extra = list(compress(extra, strays <= max(np.quantile(strays, _LEAST_FAMILIAR), 0)))
    # The built-in texts come in a cycle of kinds, which a fixed stride could fall in step with.
    parts = [_hold_out(part, most_held) for part in (own, _shuffled(extra))]
    kept, held = (own_part + extra_part for own_part, extra_part in zip(*parts, strict=True))

    if isinstance(checkpoint.model, GraphModule):
        # No range could hold such a text. Among the held-out ones it still counts, as flagged.
        kept = list(compress(kept, ~checkpoint.model.explodes(embedder.tokenize(kept, True))))
        if not kept:
            raise ConversionError(
                f"the features of {checkpoint.source} explode on every calibration text: give "
                "`calibration` texts like those it was distilled on, or distil for more `epochs`"
            )
    seen, unseen = (embedder.tokenize(part, truncate=True) for part in (kept, held))
    if checkpoint.has_source:
        seen, unseen = (with_answers(checkpoint, embedder, part) for part in (seen, unseen))
    measured, held_out = [
        Sample(
            embedder.embed(tokens).astype(np.float32),
            tokens.attention_mask,
            embedder.entries(tokens),
        )
        for tokens in (seen, unseen)
    ]
    if generates:
        text = unseen.attention_mask > 0
        expected, owners = list(checkpoint.reference(unseen)[text]), text.nonzero()[0]
    else:
        expected, owners = checkpoint.unpadded_reference(unseen), np.arange(len(held))
    return Calibration(measured, held_out, expected, owners, len(own), len(extra))


def calibrate_images(
    checkpoint: Checkpoint, adapter: InputAdapter, images: Sequence[Any]
) -> Calibration:
    """As `calibrate`. The built-in images are drawn by a program, and none is a photograph."""
    most = min(max(_MOST_PATCHES // adapter.max_length, _FEWEST_IMAGES), _MOST_IMAGES)
    most_held = max(_MOST_HELD_OUT_PATCHES // adapter.max_length, _FEWEST_HELD_OUT_IMAGES)
    own = _shuffled(images)[:most]
    extra = builtin_images(max(most - len(own), most // 2))
    parts = [_hold_out(part, most_held) for part in (own, _shuffled(extra))]
    seen, unseen = (adapter.prepare(a + b, None, False) for a, b in zip(*parts, strict=True))
    measured, held_out = (
        Sample(adapter.embed(part).astype(np.float32), part.attention_mask)
        for part in (seen, unseen)
    )
    expected = checkpoint.unpadded_reference(unseen)
    return Calibration(measured, held_out, expected, np.arange(len(unseen)), len(own), len(extra))


def _shuffled(texts: Sequence[_Input]) -> list[_Input]:
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]


def _hold_out(texts: list[_Input], most: int) -> tuple[list[_Input], list[_Input]]:
    """Return the texts to measure, and about `most` others at the most."""
    every = max(_HELD_OUT_EVERY, len(texts) // most)
    return [text for i, text in enumerate(texts, 1) if i % every], texts[every - 1 :: every]
