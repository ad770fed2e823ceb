"""A label for each token, and the entities that runs of them make."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.texts import Texts, as_list, is_single
from fheformer.inputs.tokens import Piece
from fheformer.ir.scores import FUNCTIONS
from fheformer.pipelines.base import Pipeline, Settings, flagged

# From the probabilities of a word's tokens, [tokens, labels], to the word's.
_WORD_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(axis=0),
    "max": lambda scores: scores[scores.max(axis=1).argmax()],
}
_STRATEGIES = ("none", "simple", *_WORD_SCORES)


@dataclass
class _Settings(Settings):
    aggregation_strategy: str | None = None
    ignore_labels: Collection[str] | None = None

    def __post_init__(self) -> None:
        strategy = self.aggregation_strategy or "none"
        self.aggregation_strategy = str(getattr(strategy, "value", strategy)).lower()
        if self.aggregation_strategy not in _STRATEGIES:
            raise InputError(
                f"unknown aggregation_strategy {strategy!r}: choose one of {', '.join(_STRATEGIES)}"
            )
        if self.ignore_labels is None:
            self.ignore_labels = ["O"]
        if isinstance(self.ignore_labels, str) or not isinstance(self.ignore_labels, Collection):
            raise InputError(f"ignore_labels must be a list, but is {self.ignore_labels!r}")


class _Labelled(NamedTuple):
    """A token or a word."""

    label: str
    score: float
    text: str
    pieces: list[Piece]


class TokenClassificationPipeline(Pipeline):
    _settings = _Settings

    def __call__(self, texts: Texts, **options: Any) -> Any:
        """Return a text's entities, or a list with each text's.

        An entity has `entity`, `score`, `index`, `word`, `start` and `end`. With an
        `aggregation_strategy`, `entity_group` replaces `entity` and `index`.
        """
        settings, items = self.settings(options, self._defaults), as_list(texts)
        if any(isinstance(item, tuple | list) for item in items):
            raise InputError("token-classification takes single texts: give several as a list")
        tokens = self.model.tokenize(items, truncate=settings.truncate)
        found = [
            self._entities(logits, pieces, settings)
            for logits, pieces in zip(self._run(tokens), tokens.pieces, strict=True)
        ]
        return found[0] if is_single(texts) else found

    def _entities(
        self, logits: np.ndarray | None, pieces: list[Piece], settings: Any
    ) -> list[dict[str, Any]]:
        strategy = settings.aggregation_strategy
        key = "entity" if strategy == "none" else "entity_group"
        if logits is None:
            return [flagged(key, "score", "word", "start", "end")]
        scores = FUNCTIONS[self.model.info.score_function](logits)
        units = self._label(scores, pieces, strategy)
        if strategy == "none":
            entities = list(map(_describe_token, units))
        else:
            entities = list(map(self._describe_run, _runs(units, _extends)))
        return [entity for entity in entities if entity[key] not in settings.ignore_labels]

    def _label(self, scores: np.ndarray, pieces: list[Piece], strategy: str) -> list[_Labelled]:
        by_word, units = strategy in _WORD_SCORES, []
        for word in _runs(pieces, lambda _, piece: by_word and piece.continues):
            own, text = scores[word[0].row], word[0].token
            if by_word:
                own = _WORD_SCORES[strategy](scores[[piece.row for piece in word]])
                text = self.model.detokenize([piece.token for piece in word])
            label = self.model.info.labels[own.argmax()]
            units.append(_Labelled(label, float(own.max()), text, word))
        return units

    def _describe_run(self, run: list[_Labelled]) -> dict[str, Any]:
        return {
            "entity_group": run[0].label.split("-", 1)[-1],
            "score": float(np.mean([unit.score for unit in run])),
            "word": self.model.detokenize([unit.text for unit in run]),
            "start": run[0].pieces[0].start,
            "end": run[-1].pieces[-1].end,
        }


def _describe_token(unit: _Labelled) -> dict[str, Any]:
    (piece,) = unit.pieces
    place = {"index": piece.row, "word": unit.text, "start": piece.start, "end": piece.end}
    return {"entity": unit.label, "score": unit.score, **place}


def _runs(items: list[Any], joins: Callable[[Any, Any], bool]) -> list[list[Any]]:
    """Split `items` wherever one does not join the one before."""
    runs: list[list[Any]] = []
    for item in items:
        if not runs or not joins(runs[-1][-1], item):
            runs.append([])
        runs[-1].append(item)
    return runs


def _extends(before: _Labelled, unit: _Labelled) -> bool:
    """B- begins an entity. I-, or a label with neither, goes on with one of its kind."""
    kind = before.label[2:] if before.label.startswith(("B-", "I-")) else before.label
    return not unit.label.startswith("B-") and unit.label.removeprefix("I-") == kind
