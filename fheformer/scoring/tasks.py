"""The nine tasks: their inputs, their classes and how each is scored."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass

import numpy as np

from fheformer.errors import InputError
from fheformer.scoring.metrics import METRICS

MAX_SIMILARITY = 5.0  # STS-B's scores run from 0 to this


@dataclass(frozen=True)
class GlueTask:
    name: str
    columns: tuple[str, ...]  # of the texts, on the hub
    labels: tuple[str, ...]  # in the hub's order; none for a regression
    metrics: tuple[str, ...] = ("accuracy",)  # the headline first

    def score(self, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Both hold class indices, or scores. A prediction of NaN is no answer, and so is wrong."""
        predictions, targets = (np.asarray(x, np.float64).ravel() for x in (predictions, targets))
        if len(predictions) != len(targets) or not len(targets):
            raise InputError(
                f"there are {len(predictions)} predictions for {len(targets)} examples: give one "
                "for each, and at least one"
            )
        wrong: np.ndarray
        if self.labels:
            wrong = (targets + 1) % len(self.labels)
        else:
            wrong = np.where(targets < MAX_SIMILARITY / 2, MAX_SIMILARITY, 0.0)
        answers = np.where(np.isnan(predictions), wrong, predictions)
        return {name: METRICS[name](answers, targets) for name in self.metrics}


_PAIR = ("sentence1", "sentence2")
_WITH_F1 = ("accuracy", "f1")

GLUE_TASKS = {
    task.name: task
    for task in (
        GlueTask("cola", ("sentence",), ("unacceptable", "acceptable"), ("matthews_correlation",)),
        GlueTask("sst2", ("sentence",), ("negative", "positive")),
        GlueTask("mrpc", _PAIR, ("not_equivalent", "equivalent"), _WITH_F1),
        GlueTask("stsb", _PAIR, (), ("pearson", "spearmanr")),
        GlueTask("qqp", ("question1", "question2"), ("not_duplicate", "duplicate"), _WITH_F1),
        GlueTask("mnli", ("premise", "hypothesis"), ("entailment", "neutral", "contradiction")),
        GlueTask("qnli", ("question", "sentence"), ("entailment", "not_entailment")),
        GlueTask("rte", _PAIR, ("entailment", "not_entailment")),
        GlueTask("wnli", _PAIR, ("not_entailment", "entailment")),
    )
}


def find_task(name: str) -> GlueTask:
    """Case and hyphens do not matter: SST-2 is sst2."""
    if (task := GLUE_TASKS.get(bare_name(name))) is None:
        raise InputError(f"unknown GLUE task {name!r}: choose one of {', '.join(GLUE_TASKS)}")
    return task


def bare_name(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).lower()))
