"""From each token's logits to tagged words, and to the entities that runs of them make."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.tokens import Piece
from fheformer.inputs.windows import TextOptions
from fheformer.ir.scores import FUNCTIONS
from fheformer.runtime.readings import Reading, Window
from fheformer.storage.model_info import ModelInfo

# From the probabilities of a word's tokens, [tokens, labels], to the word's.
_WORD_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(axis=0),
    "max": lambda scores: scores[scores.max(axis=1).argmax()],
}
STRATEGIES = ("none", "simple", *_WORD_SCORES)
_Entity = dict[str, Any]


@dataclass(kw_only=True)
class EntitySettings(TextOptions):
    aggregation_strategy: str | None = None
    ignore_labels: Collection[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        strategy = self.aggregation_strategy or "none"
        self.aggregation_strategy = str(getattr(strategy, "value", strategy)).lower()
        if self.aggregation_strategy not in STRATEGIES:
            raise InputError(
                f"unknown aggregation_strategy {strategy!r}: choose one of {', '.join(STRATEGIES)}"
            )
        if self.ignore_labels is None:
            self.ignore_labels = ["O"]
        if isinstance(self.ignore_labels, str) or not isinstance(self.ignore_labels, Collection):
            raise InputError(f"ignore_labels must be a list, but is {self.ignore_labels!r}")

    @property
    def key(self) -> str:
        """Under which an entity has its label."""
        return "entity" if self.aggregation_strategy == "none" else "entity_group"


class _Labelled(NamedTuple):
    """A token or a word."""

    label: str
    score: float
    text: str
    pieces: list[Piece]


def entities(
    info: ModelInfo, embedder: Embedder, windows: Sequence[Window], settings: EntitySettings
) -> list[_Entity]:
    strategy, found = str(settings.aggregation_strategy), list[_Entity]()
    for logits, pieces in windows:
        units = _label(info, embedder, FUNCTIONS[info.score_function](logits), pieces, strategy)
        if strategy == "none":
            found += map(_describe_token, units)
        else:
            found += (_describe_run(embedder, run) for run in _runs(units, _extends))
    found = [each for each in found if each[settings.key] not in (settings.ignore_labels or ())]
    return found if len(windows) == 1 else _without_overlaps(found)


def tagged_words(info: ModelInfo, reading: Reading, texts: Sequence[str]) -> list[_Entity]:
    """Return each word as its text spells it, with its first token's label."""
    assert reading.values is not None
    scores, words = FUNCTIONS[info.score_function](reading.values), []
    for run in _runs(reading.pieces, lambda a, b: (a.segment, a.word) == (b.segment, b.word)):
        own, text = scores[run[0].row], texts[run[0].segment][run[0].start : run[-1].end]
        tag = {"label": info.labels[own.argmax()], "score": float(own.max())}
        start = run[-1].end - len(text.lstrip())
        words.append({"word": text.lstrip(), **tag, "start": start, "end": run[-1].end})
    return [word for word in words if word["word"]]


def _label(
    info: ModelInfo, embedder: Embedder, scores: np.ndarray, pieces: list[Piece], strategy: str
) -> list[_Labelled]:
    by_word, units = strategy in _WORD_SCORES, []
    for word in _runs(pieces, lambda _, piece: by_word and piece.continues):
        own, text = scores[word[0].row], word[0].token
        if by_word:
            own = _WORD_SCORES[strategy](scores[[piece.row for piece in word]])
            text = embedder.join([piece.token for piece in word])
        units.append(_Labelled(info.labels[own.argmax()], float(own.max()), text, word))
    return units


def _describe_run(embedder: Embedder, run: list[_Labelled]) -> _Entity:
    return {
        "entity_group": run[0].label.split("-", 1)[-1],
        "score": float(np.mean([unit.score for unit in run])),
        "word": embedder.join([unit.text for unit in run]),
        "start": run[0].pieces[0].start,
        "end": run[-1].pieces[-1].end,
    }


def _describe_token(unit: _Labelled) -> _Entity:
    (piece,) = unit.pieces
    place = {"index": piece.row, "word": unit.text, "start": piece.start, "end": piece.end}
    return {"entity": unit.label, "score": unit.score, **place}


def _without_overlaps(found: list[_Entity]) -> list[_Entity]:
    """Where two windows both see an entity, the longer reading wins, and then the surer one."""
    kept: list[_Entity] = []
    for entity in sorted(found, key=lambda each: each["start"]):
        if kept and entity["start"] < kept[-1]["end"]:
            entity = max(kept.pop(), entity, key=lambda x: (x["end"] - x["start"], x["score"]))
        kept.append(entity)
    return kept


def _runs(items: Sequence[Any], joins: Callable[[Any, Any], bool]) -> list[list[Any]]:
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
