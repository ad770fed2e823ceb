"""From two models' outputs to their scores, their agreement and a record of each example."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.runtime.outputs import finite_only
from fheformer.scoring.examples import Scored
from fheformer.scoring.tasks import GlueTask

_PAIR = ("text", "text_pair")


@dataclass(frozen=True)
class Answers:
    """One model's."""

    outputs: Sequence[np.ndarray | None]  # None where the input was flagged, or only labelled
    predictions: np.ndarray  # the task's class indices, or scores; NaN where flagged

    @classmethod
    def read(
        cls,
        task: GlueTask,
        classes: np.ndarray,
        outputs: Sequence[np.ndarray | None],
        decided: bool = False,
    ) -> Answers:
        """`classes` is what `match_labels` returned for this model."""
        outputs = finite_only(outputs)
        predictions = np.full(len(outputs), np.nan)
        for row, values in enumerate(outputs):
            if values is not None:
                predictions[row] = classes[values.argmax()] if task.labels else values[0]
        return cls([None] * len(outputs) if decided else outputs, predictions)


def scores(scored: Scored, answers: Answers) -> dict[str, float]:
    """The metrics of MNLI's second set end in _mismatched."""
    task, metrics = scored.task, {}
    for split in dict.fromkeys(scored.splits.tolist()):
        rows = scored.splits == split
        for name, value in task.score(answers.predictions[rows], scored.targets[rows]).items():
            metrics[name + split.removeprefix("validation")] = value
    return metrics


def agreement(task: GlueTask, ours: Answers, plain: Answers, tolerance: float) -> float:
    """The share of examples with the same class, or with scores within `tolerance`."""
    distances = np.abs(ours.predictions - plain.predictions)
    return float(np.mean(distances <= (0 if task.labels else tolerance)))


def output_error(ours: Answers, plain: Answers) -> dict[str, float] | None:
    pairs = zip(ours.outputs, plain.outputs, strict=True)
    errors = [np.abs(a - b) for a, b in pairs if a is not None and b is not None]
    return {"mean": float(np.mean(errors)), "worst": float(np.max(errors))} if errors else None


def records(
    scored: Scored, truncated: np.ndarray, spoiled: list[bool], ours: Answers, plain: Answers | None
) -> Iterator[dict[str, Any]]:
    def spell(value: float) -> str | float | None:
        if np.isnan(value):
            return None
        return scored.task.labels[int(value)] if scored.task.labels else float(value)

    def logits(answers: Answers | None, row: int) -> list[float] | None:
        values = None if answers is None else answers.outputs[row]
        return None if values is None else list(map(float, values))

    for row, text in enumerate(scored.texts):
        flagged = "spoiled" if spoiled[row] else "out_of_range"
        yield {
            "split": str(scored.splits[row]),
            **({"text": text} if isinstance(text, str) else dict(zip(_PAIR, text, strict=True))),
            "label": spell(scored.targets[row]),
            "plain": None if plain is None else spell(plain.predictions[row]),
            "converted": spell(ours.predictions[row]),
            "status": flagged if np.isnan(ours.predictions[row]) else "ok",
            "truncated": bool(truncated[row]),
            "plain_logits": logits(plain, row),
            "converted_logits": logits(ours, row),
        }
