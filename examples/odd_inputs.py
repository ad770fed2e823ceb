"""Inputs unlike any that a model is meant for, made apart from the calibration texts."""

from __future__ import annotations

import inspect
import json
import random
import string
import textwrap
from typing import TYPE_CHECKING

from fheformer import FHEModel

if TYPE_CHECKING:
    from fheformer.inputs.tokens import Tokens

# Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, kana, Han, Hangul and emoji.
SCRIPTS = [
    (0x3B1, 0x3C9),
    (0x430, 0x44F),
    (0x5D0, 0x5EA),
    (0x627, 0x64A),
    (0x905, 0x939),
    (0xE01, 0xE2E),
    (0x3041, 0x3096),
    (0x4E00, 0x5200),
    (0xAC00, 0xB000),
    (0x1F600, 0x1F64F),
]
KINDS = ("repeated token", "punctuation", "script", "digits", "code", "random ids")
# Ids under this are in any full-size vocabulary.
COMMON_IDS = 28_000


def odd_inputs(model: FHEModel, count: int, seed: int = 0) -> Tokens:
    """Return the empty text, and then each of KINDS in turn, at lengths up to the model's."""
    draw, longest = random.Random(seed), model.info.max_length
    code = (inspect.getsource(json.decoder) + inspect.getsource(textwrap)).split("\n")

    def characters(alphabet: str) -> str:
        return "".join(draw.choices(alphabet, k=draw.randint(1, 2 * longest)))

    def text(kind: str) -> str:
        if kind == "punctuation":
            return characters("".join(draw.sample(string.punctuation, draw.randint(1, 32))))
        if kind == "script":
            letters = "".join(map(chr, range(*draw.choice(SCRIPTS))))
            return characters(letters + " " * (len(letters) // 4))
        if kind == "digits":
            return characters(string.digits + " " * draw.randint(0, 6))
        if kind == "code":
            return "\n".join(code[draw.randrange(len(code)) :][: draw.randint(1, 6)])
        return "a " * draw.randint(1, longest)  # its ids are replaced below

    kinds = ["empty"] + [KINDS[i % len(KINDS)] for i in range(count - 1)]
    tokens = model.tokenize(["", *map(text, kinds[1:])], truncate=True)
    for ids, mask, kind in zip(tokens.input_ids, tokens.attention_mask, kinds, strict=True):
        inner = ids[1 : mask.sum() - 1]
        if kind == "repeated token":
            inner[:] = draw.randrange(COMMON_IDS)
        elif kind == "random ids":
            inner[:] = draw.choices(range(COMMON_IDS), k=len(inner))
    return tokens
