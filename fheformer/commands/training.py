"""The `distill` command: where its examples come from, and how the student is scored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fheformer.commands.columns import take_source
from fheformer.errors import InputError
from fheformer.glue.data import load_split
from fheformer.glue.labels import match_labels
from fheformer.glue.scoring import Answers
from fheformer.glue.tasks import GlueTask, find_task
from fheformer.model import load_plain
from fheformer.runtime.input_files import read_examples
from fheformer.runtime.storage.container import PathLike
from fheformer.runtime.storage.model_folders import check_destination

_HUB_OPTIONS = ("token", "cache_dir", "local_files_only")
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
        raise InputError("give either --glue TASK, with or without --data-dir, or --train FILE")
    check_destination(output)
    source = take_source(data_dir if train is None else train, loading)
    import fheformer.distill as students  # these import torch
    from fheformer.convert.trace import trace

    settings = students.Settings(max_length, epochs, batch_size, learning_rate, seed, keep)
    hub = {name: loading[name] for name in _HUB_OPTIONS if name in loading}
    if train is not None:
        examples = read_examples(source or train)
        data = examples.texts, *_targets(examples.labels, train)
        report = students.distill(model, output, *data, settings, progress=progress, **loading)
        return {**report, "scores": None, "notes": _notes(report)}

    task = find_task(str(glue))
    texts, targets = load_split(task, "train", source, **hub)
    validation = load_split(task, "validation", source, **hub)
    teacher = load_plain(model, **loading)
    if teacher.task != "feature-extraction":
        match_labels(task, teacher.labels)  # before training, and not after it
    elif loading.get("task") or loading.get("pooling"):
        raise InputError("--glue trains a classifier: leave --task and --pooling out")
    report = students.distill(
        model, output, texts, targets, task.labels, settings, progress=progress, **loading
    )
    student = load_plain(output)
    if teacher.task == "feature-extraction":
        teacher = load_plain(report["teacher"])
    tokens = trace(student, student.max_positions)[0].tokenize(validation[0], truncate=True)
    scores = {
        name: _score(task, checkpoint.labels, checkpoint.reference(tokens), validation[1])
        for name, checkpoint in (("teacher", teacher), ("student", student))
    }
    return {**report, "scores": scores, "notes": _notes(report)}


def _targets(labels: list[str] | None, path: PathLike) -> tuple[np.ndarray | None, list[str]]:
    """Return class indices and names, or scores if the labels are numbers and not all whole."""
    if labels is None:
        return None, []
    try:
        numbers = np.array([float(label.replace(",", ".")) for label in labels])
    except ValueError:
        numbers = np.array([math.nan])
    if not np.isfinite(numbers).all():
        names, indices = np.unique(labels, return_inverse=True)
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


def _score(
    task: GlueTask, labels: list[str], logits: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    answers = Answers.read(task, match_labels(task, labels), list(logits))
    return task.score(answers.predictions, targets)


def _notes(report: dict[str, Any]) -> list[str]:
    notes = []
    if report["held_out_exploded"]:
        notes.append(
            f"The student's features explode on {report['held_out_exploded']} of "
            f"{report['held_out']} held-out texts, which will be out of range. Try more --epochs."
        )
    return notes
