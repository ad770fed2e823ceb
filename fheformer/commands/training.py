"""The `distill` command: where its examples come from, and how the student is scored."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.commands.columns import take_columns
from fheformer.errors import InputError
from fheformer.inputs.files.reader import Examples, read_examples
from fheformer.ir.tasks import FEATURES
from fheformer.scoring.data import load_split
from fheformer.scoring.labels import as_number, match_labels
from fheformer.scoring.scoring import Answers
from fheformer.scoring.tasks import find_task
from fheformer.sources import load_plain
from fheformer.storage.hub import hub_access
from fheformer.storage.model_folders import check_destination
from fheformer.system.paths import PathLike

_MOST_CLASSES = 1000


def distill(
    model: PathLike,
    output: PathLike,
    *,
    glue: str | None = None,
    data_dir: PathLike | None = None,
    train: PathLike | None = None,
    max_length: int | None = None,
    epochs: int | None = None,
    batch_size: int = 32,
    learning_rate: float | None = None,
    seed: int = 0,
    keep: float = 1.0,
    progress: bool = True,
    **loading: Any,
) -> dict[str, Any]:
    """Distil `model` into the folder `output`, on a GLUE task or on the file `train`.

    `loading` has `task`, `pooling`, the hub's options, and the names of the data's columns.
    """
    if (glue is None) == (train is None) or (data_dir is not None and glue is None):
        raise InputError("give either `glue=TASK`, with or without `data_dir`, or `train=FILE`")
    check_destination(output)
    source = take_columns(loading, data_dir if train is None else train)
    import fheformer.distill as students  # these import torch
    from fheformer.convert.trace.tracer import trace

    settings = students.Settings(max_length, epochs, batch_size, learning_rate, seed, keep)
    hub = hub_access(loading)
    if train is not None:
        examples = read_examples(source or train)
        data = examples.texts, *_targets(examples, train)
        report = students.distill(model, output, *data, settings, progress=progress, **loading)
        return {**report, "scores": None, "notes": _notes(report)}

    task = find_task(str(glue))
    texts, targets = load_split(task, "train", source, **hub)
    validation = load_split(task, "validation", source, **hub)
    teacher = load_plain(model, **loading)
    if teacher.task not in FEATURES:
        match_labels(task, teacher.labels)  # before training, and not after it
    elif loading.get("task") or loading.get("pooling"):
        raise InputError("`glue` trains a classifier: leave `task` and `pooling` out")
    report = students.distill(
        model, output, texts, targets, task.labels, settings, progress=progress, **loading
    )
    student = load_plain(output)
    if teacher.task in FEATURES:
        teacher = load_plain(report["teacher"])
    tokens = trace(student, student.max_positions)[0].tokenize(validation[0], truncate=True)
    scores = {}
    for name, plain in (("teacher", teacher), ("student", student)):
        classes, logits = match_labels(task, plain.labels), list(plain.reference(tokens))
        scores[name] = task.score(Answers.read(task, classes, logits).predictions, validation[1])
    return {**report, "scores": scores, "notes": _notes(report)}


def _targets(examples: Examples, path: PathLike) -> tuple[np.ndarray | None, list[str]]:
    """Return class indices and names, or scores if the labels are numbers and not all whole."""
    if (labels := examples.labels) is None:
        return None, []
    numbers = np.array([as_number(label) for label in labels])
    words = np.flatnonzero(~np.isfinite(numbers))
    if 0 < len(words) <= len(labels) / 2:  # or one "n/a" would make a class of every score
        raise InputError(
            f"{examples.places[words[0]]} of {path} has the label {labels[words[0]]!r:.40} among "
            "numbers: correct it, or give every class a name"
        )
    if len(words):
        names, indices = np.unique(labels, return_inverse=True)
        _require_one_spelling(names.tolist(), path)
    elif (numbers != numbers.round()).any():
        return numbers, []
    else:
        values, indices = np.unique(numbers, return_inverse=True)
        names = np.array([f"{value:.0f}" for value in values])
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"{path} has {len(names)} different labels, and {_MOST_CLASSES} is the limit: check "
            "its label column, or remove it"
        )
    return indices, names.tolist()


def _require_one_spelling(names: list[str], path: PathLike) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"{path} has the labels {other!r:.40} and {name!r:.40}: spell them alike, or "
                "rename one if they are two classes"
            )


def _notes(report: dict[str, Any]) -> list[str]:
    note = (
        f"The student's features explode on {report['held_out_exploded']} of "
        f"{report['held_out']} held-out texts, which will be out of range. Try more `epochs`."
    )
    return [note] if report["held_out_exploded"] else []
