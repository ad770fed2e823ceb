"""Where each token of an input came from in its text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer


class Piece(NamedTuple):
    """A token that stands for part of a text, as opposed to one that the tokenizer adds."""

    row: int  # its position among all of the input's tokens
    segment: int  # 1 in the second text of a pair
    token: str  # as the vocabulary spells it, or as the text does if it is unknown
    start: int  # in characters
    end: int
    word: int | None  # its number in the text, by the tokenizer's own splitting
    continues: bool  # whether it is part of the word before, when entities are grouped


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
