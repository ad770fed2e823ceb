"""Calibration texts as two tasks meet them: with a mask to fill, or beside a label to test."""

from __future__ import annotations

import random

from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder

_TEMPLATES = ("This example is {}.", "This example is {}.", "This text is about {}.", "It is {}")
_LABELS = "positive negative urgent travel cooking sport politics science health money art spam"
_MASKED_WITHIN = 12  # words from the start, so that few masks are cut off


def with_masks(texts: list[Text], mask: str) -> list[Text]:
    """Hide a word of each text that hides none yet, and now and then two."""
    draw, masked = random.Random(0), list[Text]()
    for text in texts:
        first, *rest = [text] if isinstance(text, str) else text
        words = first.split() or [""]
        for _ in range(0 if mask in first else draw.choice((1, 1, 1, 2))):
            place = draw.randrange(min(len(words), draw.choice((_MASKED_WITHIN, len(words)))))
            words[place] = mask + words[place][len(words[place].rstrip(".,!?")) :]
        masked.append((" ".join(words), rest[0]) if rest else " ".join(words))
    return masked


def as_hypotheses(texts: list[Text], embedder: Embedder) -> list[Text]:
    """Pair each lone text with a label: a common one, or one of its own words."""
    draw, pairs = random.Random(0), list[Text]()
    for text in texts:
        if isinstance(text, str) and embedder.takes_pairs:
            label = draw.choice(draw.choice([_LABELS, _LABELS, text]).split() or [""])
            text = text, draw.choice(_TEMPLATES).format(label)
        pairs.append(text)
    return pairs
