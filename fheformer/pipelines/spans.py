"""From start and end logits to answers in the context."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.tokens import Piece
from fheformer.inputs.windows import TextOptions, Windows, pieces_of
from fheformer.ir.scores import softmax
from fheformer.pipelines.base import require_count
from fheformer.runtime.readings import Window

ANSWER_KEYS = ("answer", "score", "start", "end")
_NO_ANSWER = (0, 0)


@dataclass(kw_only=True)
class SpanSettings(TextOptions):
    top_k: int = 1
    max_answer_len: int = 15  # in tokens
    handle_impossible_answer: bool = False  # the empty answer may win
    align_to_words: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("top_k", self.top_k)
        require_count("max_answer_len", self.max_answer_len)


def require_contexts(inputs: Windows, first: int = 1) -> None:
    for number, rows in enumerate(inputs.spans(), first):
        if {piece.segment for piece in pieces_of(inputs.rows, rows[0])} != {0, 1}:
            raise InputError(
                f"input {number} needs both a question and a context: give them as a pair, as "
                "`text` and `text_pair` do, or in the columns question and context"
            )


def best_answers(
    windows: Sequence[Window], context: str, settings: SpanSettings
) -> list[dict[str, Any]]:
    """Return up to `top_k` different answers, the best first.

    A span has its best score in any window, and the empty answer its worst.
    """
    spans: dict[tuple[int, int], float] = {}
    for window in windows:
        for span, score in _span_scores(*window, settings).items():
            spans[span] = (min if span == _NO_ANSWER else max)(spans.get(span, score), score)
    best = sorted(spans.items(), key=lambda item: -item[1])[: settings.top_k]
    return [
        {"answer": context[start:end], "score": float(score), "start": start, "end": end}
        for (start, end), score in best
    ]


def _span_scores(
    logits: np.ndarray, pieces: Sequence[Piece], settings: SpanSettings
) -> dict[tuple[int, int], float]:
    """`logits` is [tokens, 2].

    A span scores P(start) * P(end). Both are taken over the context and the leading special
    token, at which models trained on SQuAD 2 point when there is no answer.
    """
    inside = [piece for piece in pieces if piece.segment == 1]
    leading = [0] if pieces[0].row > 0 else []
    starts, ends = softmax(logits[[*leading, *(piece.row for piece in inside)]], axis=0).T
    scores = np.outer(starts, ends)
    bounds = _word_bounds(inside) if settings.align_to_words else [(p.start, p.end) for p in inside]

    spans = {_NO_ANSWER: scores[0, 0]} if settings.handle_impossible_answer and leading else {}
    for first in range(len(inside)):
        for last in range(first, min(first + settings.max_answer_len, len(inside))):
            span = (bounds[first][0], bounds[last][1])
            score = scores[len(leading) + first, len(leading) + last]
            spans[span] = max(spans.get(span, 0.0), score)
    return spans


def _word_bounds(pieces: list[Piece]) -> list[tuple[int, int]]:
    """Return, for each token, the characters of the word that it is in."""
    starts = {piece.word: piece.start for piece in reversed(pieces)}
    ends = {piece.word: piece.end for piece in pieces}
    return [(starts[piece.word], ends[piece.word]) for piece in pieces]
