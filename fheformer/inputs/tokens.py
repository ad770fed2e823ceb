"""Tokenised inputs, and where each token came from in its text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

INPUTS = ("input_ids", "attention_mask", "token_type_ids")  # the fields that a model can take
SOURCE = ("source_ids", "source_mask")  # and those that an encoder-decoder generates from


@dataclass
class Tokens:
    """A tokenised batch. The first three are int64 [batch, max_length], padded on the right."""

    input_ids: np.ndarray
    token_type_ids: np.ndarray
    attention_mask: np.ndarray
    truncated: np.ndarray  # bool [batch]
    pieces: list[list[Piece]] = field(default_factory=list, repr=False)  # of each input's text
    texts: list[str | tuple[str, str]] = field(default_factory=list, repr=False)  # as given
    source_ids: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64), repr=False)
    source_mask: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64), repr=False)

    def __len__(self) -> int:
        return len(self.input_ids)

    def batches(self, size: int) -> Iterator[Tokens]:
        for start in range(0, len(self.input_ids), size):
            yield Tokens(*(array[start : start + size] for array in vars(self).values()))

    def take(self, rows: Sequence[int] | np.ndarray) -> Tokens:
        """Return these inputs, without their pieces."""
        texts = [self.texts[row] for row in np.arange(len(self.texts))[rows]] if self.texts else []
        names = (*INPUTS, "truncated", *(SOURCE if self.source_ids.size else ()))
        arrays = {name: getattr(self, name)[rows] for name in names}
        return Tokens(**arrays, texts=texts)


class Piece(NamedTuple):
    """A token that stands for part of a text, as opposed to one that the tokenizer adds."""

    row: int  # its position among all of the input's tokens
    segment: int  # 1 in the second text of a pair
    token: str  # as the vocabulary spells it, or as the text does if it is unknown
    start: int  # in characters
    end: int
    word: int | None  # its number in the text, by the tokenizer's own splitting
    continues: bool  # whether it is part of the word before, when entities are grouped


class Whole(NamedTuple):
    """One input's tokens, however many they are."""

    ids: np.ndarray
    type_ids: np.ndarray
    pieces: dict[int, Piece]  # by their rows


def locate_pieces(
    tokenizer: Tokenizer, joined: Encoding, parts: Sequence[Encoding], texts: Sequence[str]
) -> list[Piece]:
    """`joined` is `parts` with the special tokens added.

    Its own offsets are of no use: a byte-level tokenizer has trimmed their spaces a second time.
    """
    rows = (row for row, added in enumerate(joined.special_tokens_mask) if not added)
    unknown = getattr(tokenizer.model, "unk_token", None)
    prefix = getattr(tokenizer.model, "continuing_subword_prefix", None)
    pieces = []
    for segment, (part, text) in enumerate(zip(parts, texts, strict=True)):
        found = zip(part.tokens, part.offsets, part.word_ids, rows, strict=False)
        for token, (start, end), word, row in found:
            if token == unknown:
                token, continues = text[start:end], False
            elif prefix:
                continues = token.startswith(prefix)
            else:  # as in Transformers, only a space then ends a word
                continues = start > 0 and " " not in text[start - 1 : start + 1]
            pieces.append(Piece(row, segment, token, start, end, word, continues))
    return pieces
