"""How a task is scored, and GLUE's nine with their inputs and classes."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.scoring.metrics import METRICS

MAX_SIMILARITY = 5.0  # STS-B's scores run from 0 to this


@dataclass(frozen=True)
class Task:
    name: str
    labels: tuple[str, ...]  # none for a regression
    metrics: tuple[str, ...]  # the headline first

    def predict(self, classes: np.ndarray, values: np.ndarray | None, decided: bool) -> Any:
        """Return a class's index or a score, from a model's outputs. NaN is no answer."""
        if values is None:
            return np.nan
        return classes[values.argmax()] if self.labels else values[0]

    def spell(self, prediction: Any) -> Any:
        if np.isnan(prediction):
            return None
        return self.labels[int(prediction)] if self.labels else float(prediction)

    def score(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Both hold class indices, or scores. A prediction of NaN is no answer, and so is wrong."""
        predictions, targets = (np.asarray(x, np.float64) for x in (predictions, targets))
        if predictions.size != targets.size or not targets.size:
            raise InputError(
                f"there are {predictions.size} predictions for {targets.size} examples: give one "
                "for each, and at least one"
            )
        predictions = predictions.reshape(targets.shape)
        answers = np.where(np.isnan(predictions), self.wrong_answers(targets), predictions)
        return {name: METRICS[name](answers, targets) for name in self.metrics}

    def wrong_answers(self, targets: np.ndarray) -> np.ndarray:
        """A score's is whichever end of the range is further from it."""
        if self.labels:
            return (targets + 1) % len(self.labels)
        least, most = self.score_range(targets)
        return np.where(targets < (least + most) / 2, most, least)

    def score_range(self, targets: np.ndarray) -> tuple[float, float]:
        return targets.min(), targets.max()


@dataclass(frozen=True)
class GlueTask(Task):
    """Its labels are in the hub's order."""

    columns: tuple[str, ...]  # of the texts, on the hub

    def score_range(self, targets: np.ndarray) -> tuple[float, float]:
        return 0.0, MAX_SIMILARITY


def _glue(
    name: str,
    columns: tuple[str, ...],
    labels: tuple[str, ...],
    metrics: tuple[str, ...] = ("accuracy",),
) -> GlueTask:
    return GlueTask(name, labels, metrics, columns)


_PAIR = ("sentence1", "sentence2")
_WITH_F1 = ("accuracy", "f1")

GLUE_TASKS = {
    task.name: task
    for task in (
        _glue("cola", ("sentence",), ("unacceptable", "acceptable"), ("matthews_correlation",)),
        _glue("sst2", ("sentence",), ("negative", "positive")),
        _glue("mrpc", _PAIR, ("not_equivalent", "equivalent"), _WITH_F1),
        _glue("stsb", _PAIR, (), ("pearson", "spearmanr")),
        _glue("qqp", ("question1", "question2"), ("not_duplicate", "duplicate"), _WITH_F1),
        _glue("mnli", ("premise", "hypothesis"), ("entailment", "neutral", "contradiction")),
        _glue("qnli", ("question", "sentence"), ("entailment", "not_entailment")),
        _glue("rte", _PAIR, ("entailment", "not_entailment")),
        _glue("wnli", _PAIR, ("not_entailment", "entailment")),
    )
}


def find_task(name: str) -> GlueTask:
    """Case and hyphens do not matter: SST-2 is sst2."""
    if (task := GLUE_TASKS.get(bare_name(name))) is None:
        raise InputError(f"unknown GLUE task {name!r}: choose one of {', '.join(GLUE_TASKS)}")
    return task


def bare_name(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).lower()))
