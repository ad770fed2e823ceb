"""From the labels that files and checkpoints use to a task's own."""

from __future__ import annotations

import math
import re
import unicodedata

import numpy as np

from fheformer.errors import InputError
from fheformer.scoring.tasks import MAX_SIMILARITY, GlueTask, bare_name

_NUMBERED = re.compile(r"(?:label[_ ]?)?(\d{1,9})(?:[.,]0*)?(?:e[+-]?0+)?", re.IGNORECASE)
_SHORT_FORMS: dict[str, tuple[str, ...]] = {"negative": ("neg",), "positive": ("pos",)}
_SYNONYMS = {
    **_SHORT_FORMS,
    "unacceptable": ("notacceptable", "ungrammatical"),
    "acceptable": ("grammatical",),
    "not_equivalent": ("notparaphrase", "nonparaphrase", "notduplicate"),
    "equivalent": ("paraphrase", "duplicate"),
    "not_duplicate": ("nonduplicate", "notparaphrase", "notequivalent"),
    "duplicate": ("paraphrase", "equivalent"),
    "entailment": ("entails", "entailed"),
    # So a three-way inference model can be scored on a two-way task.
    "not_entailment": ("nonentailment", "notentailed", "neutral", "contradiction"),
}


def match_labels(task: GlueTask, model_labels: list[str]) -> np.ndarray:
    """Return the task's class for each of the model's outputs; [0] for a regression.

    Names are matched by meaning. LABEL_0, LABEL_1 and so on are taken as the task's indices.
    """
    if not task.labels:
        if len(model_labels) != 1:
            raise InputError(
                f"{task.name} needs one output, a similarity, but the model has "
                f"{len(model_labels)}: use a checkpoint that was fine-tuned on {task.name}"
            )
        return np.zeros(1, dtype=np.int64)
    classes = [_class_of(task, label) for label in model_labels]
    if set(classes) != set(range(len(task.labels))):
        raise InputError(
            f"the model's labels {model_labels!r:.200} do not match {task.name}'s, which are "
            f"{', '.join(task.labels)}: use a checkpoint that was fine-tuned on {task.name}, or "
            "put those names in id2label and label2id in its config.json"
        )
    return np.array(classes, dtype=np.int64)


def are_named(labels: list[str]) -> bool:
    """Say whether these tell more than their own positions."""
    return not all(_NUMBERED.fullmatch(label) for label in labels)


def other_spellings(name: str) -> tuple[str, ...]:
    """Return the other words for a model's negative or positive class."""
    return _SHORT_FORMS.get(bare_name(name), ())


def parse_target(task: GlueTask, label: str, place: str) -> float:
    """Return the class index or the score that a data file's `label` stands for."""
    target = _class_of(task, label) if task.labels else _similarity(label)
    if target is None:
        classes = ", ".join(f"{index} or {name}" for index, name in enumerate(task.labels))
        raise InputError(
            f"{place} has the label {label!r:.40}, but {task.name}'s are "
            f"{classes or f'numbers from 0 to {MAX_SIMILARITY:g}'}: correct it, or check the task"
        )
    return target


def _class_of(task: GlueTask, label: str) -> int | None:
    if numbered := _NUMBERED.fullmatch(label.strip()):
        return int(numbered[1]) if int(numbered[1]) < len(task.labels) else None
    spelled = bare_name(label)
    for index, name in enumerate(task.labels):
        if spelled in (bare_name(name), *_SYNONYMS.get(name, ())):
            return index
    return None


def _similarity(label: str) -> float | None:
    return value if 0 <= (value := as_number(label)) <= MAX_SIMILARITY else None


def as_number(label: str) -> float:
    """NaN for a word. No score has thousands, so a comma is a point."""
    try:
        return float(unicodedata.normalize("NFKC", label).replace(",", "."))
    except ValueError:
        return math.nan
