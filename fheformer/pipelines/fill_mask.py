"""The likeliest tokens for each mask. The server answers for every token, and sees no mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.texts import Texts, is_single
from fheformer.inputs.tokens import Tokens
from fheformer.inputs.windows import TextOptions, Windows
from fheformer.ir.scores import softmax
from fheformer.pipelines.base import Pipeline, flagged, marked, require_count
from fheformer.runtime.readings import Reading


@dataclass(kw_only=True)
class MaskSettings(TextOptions):
    top_k: int = 5
    targets: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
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
        settings, embedder = self.settings(options, self._defaults), self._half.embedder
        targets = settings.target_ids(embedder)
        require_masks(embedder, windows := settings.prepare(embedder, inputs))
        answers = []
        for reading in self._read(windows):
            found = [flagged(reading.status, "score", "token", "token_str", "sequence")]
            if reading.values is not None:
                found = predictions(embedder, reading, settings.top_k, targets)
            answers.append(marked(found, reading.truncated))
        return answers[0] if is_single(inputs) or len(answers) == 1 else answers


def require_masks(embedder: Embedder, inputs: Windows, first: int = 1) -> None:
    tokens = cast(Tokens, inputs.rows)
    for number, rows in enumerate(inputs.spans(), first):
        if embedder.mask_id not in tokens.input_ids[rows]:
            cut = tokens.truncated[rows[0]]
            mask = embedder.decode([embedder.mask_id or 0], special=True)
            remedy = "shorten it, since it was cut" if cut else "put that where a word is missing"
            raise InputError(f"input {number} has no {mask}: {remedy}")


def mask_rows(embedder: Embedder, reading: Reading) -> np.ndarray:
    return np.flatnonzero(reading.ids == embedder.mask_id)


def predictions(
    embedder: Embedder, reading: Reading, top_k: int = 5, targets: list[int] | None = None
) -> list[Any]:
    rows, ids, logits, lists = mask_rows(embedder, reading), reading.ids, reading.values, []
    assert ids is not None
    assert logits is not None
    choices = np.arange(logits.shape[1]) if targets is None else np.array(targets)
    for row in rows:
        scores, filled = softmax(logits[row].astype(float)), ids[: len(logits)].copy()
        entries = []
        for token in choices[np.argsort(-scores[choices], kind="stable")[:top_k]].tolist():
            filled[row] = token
            word = embedder.decode([token], True)
            text = embedder.decode(filled.tolist(), len(rows) > 1)
            entries.append(
                {"score": float(scores[token]), "token": token, "token_str": word, "sequence": text}
            )
        lists.append(entries)
    return lists[0] if len(lists) == 1 else lists
