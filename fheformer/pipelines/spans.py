"""From start and end logits to answers in the context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.tokens import Piece, Tokens
from fheformer.ir.scores import softmax

ANSWER_KEYS = ("answer", "score", "start", "end")
MAX_ANSWER_TOKENS = 15


def require_contexts(tokens: Tokens) -> None:
    for number, pieces in enumerate(tokens.pieces, 1):
        if {piece.segment for piece in pieces} != {0, 1}:
            raise InputError(
                f"input {number} needs both a question and a context: give them as a pair, as "
                "`text` and `text_pair` do, or in the columns question and context"
            )


def best_answers(
    logits: np.ndarray,
    pieces: Sequence[Piece],
    context: str,
    top_k: int = 1,
    max_tokens: int = MAX_ANSWER_TOKENS,
    allow_empty: bool = False,
    whole_words: bool = True,
) -> list[dict[str, Any]]:
    """Return up to `top_k` different answers, the best first. `logits` is [tokens, 2].

    A span scores P(start) * P(end). Both are taken over the context and the leading special
    token, at which models trained on SQuAD 2 point when there is no answer.
    """
    inside = [piece for piece in pieces if piece.segment == 1]
    leading = [0] if pieces[0].row > 0 else []
    starts, ends = softmax(logits[[*leading, *(piece.row for piece in inside)]], axis=0).T
    scores = np.outer(starts, ends)
    bounds = _word_bounds(inside) if whole_words else [(p.start, p.end) for p in inside]

    spans = {(0, 0): scores[0, 0]} if allow_empty and leading else {}
    for first in range(len(inside)):
        for last in range(first, min(first + max_tokens, len(inside))):
            span = (bounds[first][0], bounds[last][1])
            score = scores[len(leading) + first, len(leading) + last]
            spans[span] = max(spans.get(span, 0.0), score)
    best = sorted(spans.items(), key=lambda item: -item[1])[:top_k]
    return [
        {"answer": context[start:end], "score": float(score), "start": start, "end": end}
        for (start, end), score in best
    ]


def _word_bounds(pieces: list[Piece]) -> list[tuple[int, int]]:
    """Return, for each token, the characters of the word that it is in."""
    starts = {piece.word: piece.start for piece in reversed(pieces)}
    ends = {piece.word: piece.end for piece in pieces}
    return [(starts[piece.word], ends[piece.word]) for piece in pieces]
