"""The examples that a run scores, and the texts that it may calibrate on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.scoring.data import Split, has_split, load_split
from fheformer.scoring.journal import fingerprint
from fheformer.scoring.tasks import GlueTask
from fheformer.system.paths import PathLike


@dataclass(frozen=True)
class Scored:
    """The validation sets end to end, each cut to the limit."""

    texts: list[Text]
    targets: np.ndarray
    splits: np.ndarray  # the name of each example's
    # These three ignore the limit, so that a run can be continued with a higher one.
    numbers: list[int]  # each example's position among them all
    all_texts: frozenset[Text]
    fingerprint: str


def load_scored(
    task: GlueTask, data_dir: PathLike | None, limit: int | None, hub: dict[str, Any]
) -> Scored:
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise InputError(f"`limit` must be a whole number of at least 1, but is {limit!r}")
    splits: list[Split] = ["validation"]
    if has_split(task, "validation_mismatched", data_dir):
        splits.append("validation_mismatched")
    examples: list[tuple[Text, float, str]] = []
    numbers: list[int] = []
    for split in splits:
        texts, targets = load_split(task, split, data_dir, **hub)
        numbers += range(len(examples), len(examples) + len(texts[:limit]))
        examples += zip(texts, targets.tolist(), [split] * len(texts), strict=True)
    return Scored(
        texts=[examples[number][0] for number in numbers],
        targets=np.array([examples[number][1] for number in numbers]),
        splits=np.array([examples[number][2] for number in numbers]),
        numbers=numbers,
        all_texts=frozenset(text for text, _, _ in examples),
        fingerprint=fingerprint([task.name, examples]),
    )


def training_texts(
    task: GlueTask, data_dir: PathLike | None, scored: Scored, hub: dict[str, Any]
) -> list[Text] | None:
    """Return those that no validation set has, or None if there are none."""
    if not has_split(task, "train", data_dir):
        return None
    texts, _ = load_split(task, "train", data_dir, **hub)
    return [text for text in texts if text not in scored.all_texts] or None
