"""The `distill` command: where its examples come from, and how the student is scored."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.commands.columns import take_columns
from fheformer.errors import InputError
from fheformer.inputs.files.reader import LabelledTexts, read_examples
from fheformer.ir.scores import FUNCTIONS
from fheformer.ir.tasks import FEATURES
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.model import FHEModel
from fheformer.scoring.data import load_split
from fheformer.scoring.examples import Examples, Meaning
from fheformer.scoring.glue_examples import GlueExamples
from fheformer.scoring.labels import as_number
from fheformer.scoring.own_examples import OwnExamples
from fheformer.scoring.scoring import Answers, agreement, scores
from fheformer.scoring.tasks import find_task
from fheformer.sources import load_plain
from fheformer.storage import origins
from fheformer.storage.hub import hub_access
from fheformer.storage.model_folders import check_destination
from fheformer.storage.model_info import ModelInfo
from fheformer.system.paths import PathLike

_MOST_CLASSES = 1000


def distill(
    model: PathLike | FHEModel,
    output: PathLike,
    *,
    glue: str | None = None,
    data_dir: PathLike | None = None,
    train: PathLike | None = None,
    validation: PathLike | None = None,
    max_length: int | None = None,
    epochs: int | None = None,
    batch_size: int = 32,
    learning_rate: float | None = None,
    seed: int = 0,
    keep: float = 1.0,
    progress: bool = True,
    **loading: Any,
) -> dict[str, Any]:
    """Train a student that is cheaper to encrypt than its teacher.

    Args:
        model: The teacher's checkpoint, or an `FHEModel` that was converted from it.
        output: The student's folder. The same call goes on with a run that was stopped.
        glue: The GLUE task to train on, in place of `train`.
        data_dir: A folder of GLUE's files. The default is the data on the hub.
        train: A file of your own texts, with or without labels.
        validation: A labelled file on which the teacher and the student of `train` are scored.
        max_length: The most tokens that the student will take, 128 by default.
        epochs: How often to go through the texts. The default is enough for 1,000 steps.
        batch_size: How many texts of average length make a step.
        learning_rate: The default is 0.08 over the model's width.
        seed: Seeds the training.
        keep: The share of the attention heads and feed-forward features that the student keeps.
        progress: Whether to show progress bars on standard error.
        **loading: `task`, `pooling`, the hub's options, and the names of the data's columns.

    Returns:
        A report of the training, with both models' scores if there is labelled data to score.

    Raises:
        InputError: The data or an option is not usable.
        UnsupportedModelError: The model cannot be a teacher.
    """
    if (glue is None) == (train is None) or (data_dir is not None and glue is None):
        raise InputError("give either `glue=TASK`, with or without `data_dir`, or `train=FILE`")
    if validation is not None and train is None:
        raise InputError("`validation` goes with `train`, since a GLUE task has its own")
    check_destination(output)
    if isinstance(model, FHEModel):
        model, loading = _source_of(model.info, loading)
    named = take_columns({**loading}, validation) if validation is not None else None
    held_out = None if named is None else OwnExamples(named)
    source = take_columns(loading, data_dir if train is None else train)
    import fheformer.distill as students  # which imports torch

    settings = students.Settings(max_length, epochs, batch_size, learning_rate, seed, keep)
    hub = hub_access(loading)
    if train is not None:
        examples = read_examples(source or train)
        data = examples.texts, *_targets(examples, train)
        if held_out is not None:
            held_out.check_early(_labels_to_come(load_plain(model, **loading), data, loading))
        report = students.distill(model, output, *data, settings, progress=progress, **loading)
        return _reported(report, held_out, model, loading)

    task = find_task(str(glue))
    texts, targets = load_split(task, "train", source, **hub)
    task_examples = GlueExamples(task, source, None, hub)
    teacher = load_plain(model, **loading)
    if teacher.task not in FEATURES:
        task_examples.classes(teacher.labels)  # before training, and not after it
    elif loading.get("task") or loading.get("pooling"):
        raise InputError("`glue` trains a classifier: leave `task` and `pooling` out")
    report = students.distill(
        model, output, texts, targets, task.labels, settings, progress=progress, **loading
    )
    return _reported(report, task_examples, model, loading)


def _source_of(info: ModelInfo, loading: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if info.in_memory or origins.is_unresolved(info.source):
        raise InputError(
            "this FHEModel has no checkpoint here to distil: save the plain model, and give that"
        )
    where = {"revision": info.revision, "subfolder": info.subfolder}
    return info.source, {**{name: value for name, value in where.items() if value}, **loading}


def _labels_to_come(teacher: Any, data: tuple[Any, ...], loading: dict[str, Any]) -> list[str]:
    """Return the student's, which a teacher without a head takes from the training file."""
    _, targets, names = data
    is_named = loading.get("task") or loading.get("pooling")
    if teacher.task in FEATURES and targets is not None and not is_named:
        return list(names)
    if teacher.task != "text-classification":
        raise InputError(
            f"`validation` is for a classifier of texts, and not {teacher.task}: leave it out"
        )
    return list(teacher.labels)


def _reported(
    report: dict[str, Any], examples: Examples | None, model: PathLike, loading: dict[str, Any]
) -> dict[str, Any]:
    """Add the teacher's and the student's scores, both in the clear, and how often they agree."""
    from fheformer.convert.trace.tracer import trace  # which imports torch

    report = {**report, "scores": None, "agreement": None, "notes": _notes(report)}
    if examples is None:
        return report
    student, teacher = load_plain(report["student"]), load_plain(model, **loading)
    if teacher.task in FEATURES:
        teacher = load_plain(report["teacher"])
    examples.fit(Meaning.of(student.info_fields()))
    tokens = trace(student, student.max_positions)[0].tokenize(examples.texts, truncate=True)
    answers = {}
    for name, plain in (("teacher", teacher), ("student", student)):
        outputs = list(FUNCTIONS[plain.output_function](plain.reference(tokens)))
        answers[name] = Answers.read(examples.task, examples.classes(plain.labels), outputs)
    report["scores"] = {name: scores(examples, each) for name, each in answers.items()}
    sides = answers["student"], answers["teacher"]
    return {**report, "agreement": agreement(examples.task, *sides, NOMINAL_TOLERANCE)}


def _targets(examples: LabelledTexts, path: PathLike) -> tuple[np.ndarray | None, list[str]]:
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
