"""From two models' outputs to their scores, their agreement and a record of each example."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.runtime.outputs import finite_only
from fheformer.runtime.readings import Reading
from fheformer.scoring.examples import Examples
from fheformer.scoring.tasks import Task


@dataclass(frozen=True)
class Answers:
    """One model's."""

    outputs: Sequence[np.ndarray | None]  # None where the input was flagged, or only labelled
    predictions: np.ndarray  # the task's class indices, flags or scores; NaN where flagged

    @classmethod
    def read(
        cls,
        task: Task,
        classes: np.ndarray,
        outputs: Sequence[np.ndarray | None],
        decided: bool = False,
    ) -> Answers:
        """`classes` has the task's class for each of this model's outputs."""
        outputs = finite_only(outputs)
        predictions = np.array([task.predict(classes, each, decided) for each in outputs], float)
        return cls([None] * len(outputs) if decided else outputs, predictions)

    @property
    def missing(self) -> np.ndarray:
        return np.asarray(np.isnan(self.predictions).reshape(len(self.outputs), -1).any(axis=1))

    def first(self, count: int) -> Answers:
        return Answers(self.outputs[:count], self.predictions[:count])


def scores(examples: Examples, answers: Answers) -> dict[str, float]:
    """The metrics of MNLI's second set end in _mismatched."""
    splits, metrics = examples.splits[: examples.scored], dict[str, float]()
    for split in dict.fromkeys(splits.tolist()):
        rows = np.flatnonzero(splits == split)
        found = examples.task.score(answers.predictions[rows], examples.targets[rows])
        metrics |= {name + split.removeprefix("validation"): x for name, x in found.items()}
    return metrics


def agreement(task: Task, ours: Answers, plain: Answers, tolerance: float) -> float:
    """The share of examples with the same classes, or with scores within `tolerance`."""
    distances = np.abs(ours.predictions - plain.predictions).reshape(len(ours.outputs), -1)
    return float(np.mean(distances.max(axis=1) <= (0 if task.labels else tolerance)))


def output_error(ours: Answers, plain: Answers) -> dict[str, float] | None:
    pairs = zip(ours.outputs, plain.outputs, strict=True)
    errors = [np.abs(a - b) for a, b in pairs if a is not None and b is not None]
    return {"mean": float(np.mean(errors)), "worst": float(np.max(errors))} if errors else None


def records(
    examples: Examples, readings: list[Reading], ours: Answers, plain: Answers | None
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each example's own columns, and both models' answers to it."""

    def logits(answers: Answers | None, row: int) -> list[float] | None:
        values = None if answers is None else answers.outputs[row]
        return None if values is None else list(map(float, values))

    for row, (reading, is_missing) in enumerate(zip(readings, ours.missing, strict=True)):
        flagged = "spoiled" if reading.spoiled else "out_of_range"
        answers = {
            "plain": None if plain is None else examples.task.spell(plain.predictions[row]),
            "converted": examples.task.spell(ours.predictions[row]),
            "status": flagged if is_missing else "ok",
            "truncated": reading.truncated,
            "plain_logits": logits(plain, row),
            "converted_logits": logits(ours, row),
        }
        yield examples.own_columns(row), answers
