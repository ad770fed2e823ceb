"""From a checkpoint and texts to a saved student."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.checkpoint.libraries import quiet_transformers, reading
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.trace.tracer import trace
from fheformer.distill import files
from fheformer.distill.augment import joined
from fheformer.distill.batches import Texts
from fheformer.distill.loop import Job, Schedule, choose_device, has_bfloat16, train
from fheformer.distill.network import require_teachable
from fheformer.distill.student import Lesson
from fheformer.distill.teacher import fine_tuning
from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.tokens import INPUTS
from fheformer.ir.tasks import FEATURES, FILL_MASK, GENERATION, IMAGE_TASKS
from fheformer.system.paths import PathLike, user_path

TEACHER_FOLDER = "teacher"
_FEWEST_TEXTS, _CALIBRATION_TEXTS = 20, 1024
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000
# By default, as many epochs as make this many steps. A teacher soon overfits a small set.
_STUDENT_STEPS, _TEACHER_STEPS, _MOST_TEACHER_EPOCHS = 1000, 4000, 6
# A learning rate times the model's width: 1e-4 and 3e-5 for BERT-base.
_STUDENT_RATE, _TEACHER_RATE = 0.08, 0.025


@dataclass(frozen=True)
class Settings:
    """None picks a value from the size of the model and of the data."""

    max_length: int | None = None  # the most tokens that the student will take
    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    seed: int = 0
    keep: float = 1.0  # the share of the heads, and of the feed-forward features

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is None and name == "epochs":
                continue
            if not (isinstance(value, Integral) and least <= int(value) < 1 << 31):
                raise InputError(
                    f"`{name}` must be a whole number from {least} to 2^31, but is {value!r}"
                )
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < 1):
            raise InputError(f"`learning_rate` must be between 0 and 1, but is {rate!r}")
        if not (isinstance(self.keep, Real) and 0 < self.keep <= 1):
            raise InputError(f"`keep` must be above 0 and at most 1, but is {self.keep!r}")


def distill(
    model: PathLike,
    output: PathLike,
    texts: Sequence[Text],
    targets: np.ndarray | None = None,
    labels: Sequence[str] = (),
    settings: Settings | None = None,
    *,
    progress: bool = True,
    **loading: Any,
) -> dict[str, Any]:
    """Distil `model` on `texts` into the folder `output`, and return what was done.

    `targets` are indices into `labels`, or floats for a regression. They serve only to fine-tune a
    checkpoint that has no head, which is saved as `output`/teacher. `loading` has the `task`,
    `pooling` and hub options of `FHEModel.from_pretrained`.
    """
    settings, root = settings or Settings(), user_path(output)
    if len(texts) < _FEWEST_TEXTS:
        raise InputError(
            f"{len(texts)} texts are too few to distil on: give {_FEWEST_TEXTS} or more"
        )
    if (root / "config.json").exists() and not files.is_student(root):
        raise InputError(f"{output} holds another checkpoint: choose a new folder as `output`")
    if files.is_student(model):
        raise InputError(f"{model} is a student already: give its teacher")
    teacher = load_checkpoint(model, **loading)
    if teacher.task == GENERATION:
        raise InputError(
            f"{model} is a decoder, and only encoders are distilled: convert it as it is"
        )
    if teacher.task in (FILL_MASK, *IMAGE_TASKS):
        raise InputError(f"a model for {teacher.task} is not distilled: convert it as it is")
    unnamed = loading.get("task") is None and loading.get("pooling") is None
    if needs_head := unnamed and targets is not None and teacher.task in FEATURES:
        teacher = load_checkpoint(model, **{**loading, "task": "feature-extraction"})
    max_length = teacher.length_for(None) if settings.max_length is None else settings.max_length
    embedder, graph = trace(teacher, max_length)
    require_teachable(graph, teacher.source)
    run = _Run(root, embedder, list(texts), settings, progress)

    # Training draws random numbers, which must not disturb the caller's.
    with torch.random.fork_rng():
        if needs_head:
            hub = {
                k: v
                for k, v in loading.items()
                if k not in ("task", "pooling", "revision", "subfolder")
            }
            teacher = run.fine_tune(teacher, np.asarray(targets), list(labels), hub)
            embedder, graph = trace(teacher, max_length)
        rows, held_out = run.split(with_runs=True)
        lesson = Lesson(embedder, graph, run.texts, rows, settings.keep)
        epochs = settings.epochs or math.ceil(_STUDENT_STEPS * settings.batch_size / len(texts))
        rate = settings.learning_rate or _STUDENT_RATE / embedder.width
        student, quality = lesson.student, run.train(lesson.job(held_out, progress), epochs, rate)

    def tame(chosen: np.ndarray) -> list[Text]:
        strings = [run.strings[row] for row in chosen]
        return list(compress(strings, ~student.explodes(embedder.tokenize(strings, truncate=True))))

    student.note_ranges(embedder.tokenize(tame(rows[:_CALIBRATION_TEXTS]), truncate=True))
    files.save(student, teacher, root)
    rows, held_out = run.split(with_runs=False)
    run.clean_up()
    return {
        "student": str(root),
        "teacher": teacher.source,
        "texts": len(rows),
        "held_out": len(held_out),
        "truncated": run.truncated,
        "kept": lesson.kept(),
        "epochs": epochs,
        "held_out_loss": -quality,
        "held_out_exploded": len(held_out) - len(tame(held_out)),
        "device": run.device.type,
        "bfloat16": has_bfloat16(run.device),
    }


class _Run:
    """What fine-tuning and distilling share: the texts, their split, and the saved progress."""

    def __init__(
        self, root: Path, embedder: Embedder, texts: list[Text], settings: Settings, progress: bool
    ) -> None:
        own, random = embedder.tokenize(texts, truncate=True), np.random.default_rng(settings.seed)
        self.device, self.truncated = choose_device(), int(own.truncated.sum())
        self._own, self.strings = len(texts), list(texts)
        held = min(math.ceil(_HELD_OUT_SHARE * len(texts)), _MOST_HELD_OUT)
        lengths, self._parts = own.attention_mask.sum(axis=1), []
        for rows in np.split(random.permutation(len(texts)), [len(texts) - held]):
            runs = joined([texts[i] for i in rows], lengths[rows], embedder.max_length, random)
            numbers = np.r_[rows, len(self.strings) + np.arange(len(runs))]
            self._parts.append(random.permutation(numbers))
            self.strings += runs
        extra = embedder.tokenize(self.strings[self._own :], truncate=True)
        tables = {name: np.vstack([getattr(own, name), getattr(extra, name)]) for name in INPUTS}
        self.texts = Texts(tables, self.device)

        self._root, self._width = root, embedder.width
        self._settings, self._progress = settings, progress
        self._data = hashlib.sha256(b"".join(table.tobytes() for table in tables.values()))
        self._saved: list[Path] = []

    def split(self, with_runs: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on and those held out. Runs of texts have no label."""
        rows, held_out = (part if with_runs else part[part < self._own] for part in self._parts)
        return rows, held_out

    def train(self, job: Job, epochs: int, rate: float) -> float:
        schedule = Schedule(epochs, self._settings.batch_size, rate, self._settings.seed)
        identity = self._data.copy()
        identity.update(repr(schedule).encode())
        for weight in job.model.parameters():
            identity.update(weight.detach().cpu().contiguous().numpy().data)
        self._saved.append(self._root / f"progress-{len(self._saved)}.safetensors")
        return train(job, schedule, self._saved[-1], identity.hexdigest(), self._progress)

    def fine_tune(
        self, body: Checkpoint, targets: np.ndarray, labels: list[str], hub: dict[str, Any]
    ) -> Checkpoint:
        regresses = targets.dtype.kind == "f"
        valid = np.isfinite(targets) if regresses else np.isin(targets, np.arange(len(labels)))
        if targets.shape != (self._own,) or not valid.all() or len(set(targets)) < 2:
            raise InputError(
                "fine-tuning needs a label or a finite score for each text, and at least two "
                "different ones: correct them, or leave the labels out"
            )
        names = ["score"] if regresses else labels
        torch.manual_seed(self._settings.seed)
        with quiet_transformers(), reading(body.source, "weights"):
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                body.source,
                revision=body.revision,
                dtype=torch.float32,
                id2label=dict(enumerate(names)),
                label2id={name: number for number, name in enumerate(names)},
                problem_type="regression" if regresses else "single_label_classification",
                trust_remote_code=False,
                **hub,
            )
        teacher = copy_module(model, body.tokenizer)
        teacher.model.requires_grad_(True).to(self.device)
        self._data.update(targets.tobytes())
        job = fine_tuning(teacher, self.texts, targets, *self.split(with_runs=False))
        epochs = math.ceil(_TEACHER_STEPS * self._settings.batch_size / self._own)
        self.train(job, min(epochs, _MOST_TEACHER_EPOCHS), _TEACHER_RATE / self._width)
        with files.drafted(self._root / TEACHER_FOLDER) as draft:
            teacher.model.cpu().save_pretrained(draft)
            teacher.tokenizer.save_pretrained(draft)
        return load_checkpoint(self._root / TEACHER_FOLDER)

    def clean_up(self) -> None:
        for path in self._saved:
            path.unlink(missing_ok=True)
