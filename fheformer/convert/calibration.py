"""The texts that ranges are measured on, and those held out to check the result."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress

import numpy as np

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.checkpoint.text_rules import text_rules
from fheformer.convert.corpus import builtin_texts
from fheformer.convert.decoder.texts import as_prompts
from fheformer.convert.trace.tracer import GraphModule
from fheformer.errors import ConversionError
from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder
from fheformer.ir.tasks import GENERATION

_BUILTIN = 512
_FEWEST, _MOST = 128, 1024  # of either kind, however long or short the inputs
_HELD_OUT_EVERY = 4
_LEAST_FAMILIAR = 0.25  # the share of the built-in texts that a student takes in any case
# Long inputs bring more rows each, so fewer of them do, and more would not fit in memory.
_MOST_TOKENS, _MOST_HELD_OUT_TOKENS, _FEWEST_HELD_OUT = 1 << 16, 1 << 13, 32
_MOST_HELD_OUT_PROMPTS = 1 << 11  # each with a logit for the whole vocabulary


@dataclass
class Sample:
    hidden: np.ndarray  # [texts, tokens, width]
    mask: np.ndarray  # [texts, tokens]
    entries: np.ndarray  # the same, for a server that looks the embeddings up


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
    most = min(max(_MOST_TOKENS // embedder.max_length, _FEWEST), _MOST)
    own, extra = _shuffled(texts or [])[:most], builtin_texts(embedder, min(_BUILTIN, most))
    most_held = max(_MOST_HELD_OUT_TOKENS // embedder.max_length, _FEWEST_HELD_OUT)
    if generates := checkpoint.task == GENERATION:
        extra = as_prompts(extra, text_rules(checkpoint.model, checkpoint.tokenizer))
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


def _shuffled(texts: list[Text]) -> list[Text]:
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]


def _hold_out(texts: list[Text], most: int) -> tuple[list[Text], list[Text]]:
    """Return the texts to measure, and about `most` others at the most."""
    every = max(_HELD_OUT_EVERY, len(texts) // most)
    return [text for i, text in enumerate(texts, 1) if i % every], texts[every - 1 :: every]
