"""The likeliest tokens for each mask. The server answers for every token, and sees no mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.texts import Texts, is_single
from fheformer.inputs.tokens import Tokens
from fheformer.ir.scores import softmax
from fheformer.pipelines.base import Pipeline, Settings, flagged, require_count


@dataclass
class MaskSettings(Settings):
    top_k: int = 5
    targets: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_count("top_k", self.top_k)
        if not isinstance(self.targets, str | list | tuple | None):
            raise InputError(
                f"targets must be a word or a list of them, but is {self.targets!r:.40}"
            )

    def target_ids(self, embedder: Embedder) -> list[int] | None:
        """As in Transformers, a word that is no single token stands for its first."""
        if self.targets is None:
            return None
        words = [self.targets] if isinstance(self.targets, str) else self.targets
        if not (ids := sorted({i for i in map(embedder.first_id, words) if i is not None})):
            raise InputError("the targets hold no token: give at least one word")
        return ids


class FillMaskPipeline(Pipeline):
    _settings = MaskSettings

    def __call__(self, inputs: Texts, **options: Any) -> Any:
        """Return `score`, `token`, `token_str` and `sequence` for a mask's best tokens.

        A text with several masks has a list for each, and so has a list of several texts.
        """
        settings, embedder = self.settings(options, self._defaults), self.model.client_half.embedder
        targets = settings.target_ids(embedder)
        require_masks(embedder, tokens := self.model.tokenize(inputs, truncate=settings.truncate))
        answers = [
            [flagged("score", "token", "token_str", "sequence")]
            if logits is None
            else predictions(embedder, ids, logits, settings.top_k, targets)
            for ids, logits in zip(tokens.input_ids, self._run(tokens), strict=True)
        ]
        return answers[0] if is_single(inputs) or len(answers) == 1 else answers


def require_masks(embedder: Embedder, tokens: Tokens) -> None:
    for number, (ids, cut) in enumerate(zip(tokens.input_ids, tokens.truncated, strict=True), 1):
        if embedder.mask_id not in ids:
            mask = embedder.decode([embedder.mask_id or 0], special=True)
            remedy = "shorten it, since it was cut" if cut else "put that where a word is missing"
            raise InputError(f"input {number} has no {mask}: {remedy}")


def mask_rows(embedder: Embedder, ids: np.ndarray) -> np.ndarray:
    return np.flatnonzero(ids == embedder.mask_id)


def predictions(
    embedder: Embedder,
    ids: np.ndarray,
    logits: np.ndarray,
    top_k: int = 5,
    targets: list[int] | None = None,
) -> list[Any]:
    """`logits` has a row for each token of the text."""
    rows, lists = mask_rows(embedder, ids), []
    choices = np.arange(logits.shape[1]) if targets is None else np.array(targets)
    for row in rows:
        scores, filled = softmax(logits[row].astype(float)), ids[: len(logits)].copy()
        entries = []
        for token in choices[np.argsort(-scores[choices], kind="stable")[:top_k]].tolist():
            filled[row] = token
            word, text = (
                embedder.decode([token], True),
                embedder.decode(filled.tolist(), len(rows) > 1),
            )
            entries.append(
                {"score": float(scores[token]), "token": token, "token_str": word, "sequence": text}
            )
        lists.append(entries)
    return lists[0] if len(lists) == 1 else lists
