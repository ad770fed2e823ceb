"""A GLUE task's validation sets end to end, and its test sets if they are to be submitted."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.scoring.data import Split, has_split, load_split, load_test_texts
from fheformer.scoring.examples import Examples, Meaning, require_limit
from fheformer.scoring.folders import all_files
from fheformer.scoring.journal import fingerprint
from fheformer.scoring.labels import are_named, match_labels
from fheformer.scoring.tasks import MAX_SIMILARITY, GlueTask
from fheformer.storage.container import atomic_file, check_writable
from fheformer.system.paths import PathLike, user_path

_SUBMITTED_BY_NAME = ("mnli", "qnli", "rte")  # and the other classes by their numbers


class GlueExamples(Examples):
    task: GlueTask

    def __init__(
        self,
        task: GlueTask,
        data_dir: PathLike | None,
        limit: int | None,
        hub: dict[str, Any],
        submission: PathLike | None = None,
    ) -> None:
        require_limit(limit)
        self.task, self.name, self._data_dir, self._hub = task, task.name, data_dir, hub
        self.files = [] if data_dir is None else [*all_files(task, data_dir)]
        self.report, self.notes = {"glue_task": task.name}, []
        self._all: list[tuple[Text, float, str]] = []
        self.numbers = []
        for split in self._splits("validation", "validation_mismatched"):
            texts, targets = load_split(task, split, data_dir, **hub)
            self._add(split, texts, targets.tolist(), limit)
        self.fingerprint, self.scored = fingerprint([task.name, self._all]), len(self.numbers)
        self.targets = np.array([self._all[number][1] for number in self.numbers])
        if task.name == "mnli" and not has_split(task, "validation_mismatched", data_dir):
            self.notes.append(f"{data_dir} has no mismatched set, so only one set was scored.")

        self._submitted: dict[str, Path] = {}
        for split in self._splits("test", "test_mismatched") if submission is not None else ():
            self._submitted[split] = path = _submission_path(submission, split)
            check_writable(path, self.files, "submission")
            texts = load_test_texts(task, split, data_dir, **hub)
            self._add(split, texts, [np.nan] * len(texts), limit)
            self.fingerprint = fingerprint([self.fingerprint, texts])
            if len(texts[:limit]) < len(texts):
                self.notes.append(f"With `limit`, {path} is too short for GLUE to accept.")
        self.texts = [self._all[number][0] for number in self.numbers]
        self.splits = np.array([self._all[number][2] for number in self.numbers])

    def own_columns(self, row: int) -> dict[str, Any]:
        parts = [text] if isinstance(text := self.texts[row], str) else text
        label = self.task.spell(self.targets[row]) if row < self.scored else None
        texts = dict(zip(("text", "text_pair"), parts, strict=False))
        return {"split": str(self.splits[row]), **texts, "label": label}

    def check_early(self, labels: list[str]) -> None:
        if self.task.labels:
            match_labels(self.task, labels)

    def fit(self, meaning: Meaning) -> None:
        if self.task.labels and not are_named(meaning.labels):
            self.notes.append(
                "The checkpoint does not name its labels, so they are taken in GLUE's order: "
                f"{', '.join(self.task.labels)}."
            )

    def classes(self, labels: list[str]) -> np.ndarray:
        return match_labels(self.task, labels)

    def training_texts(self) -> list[Text] | None:
        if not has_split(self.task, "train", self._data_dir):
            return None
        texts, _ = load_split(self.task, "train", self._data_dir, **self._hub)
        seen = {text for text, _, _ in self._all}
        return [text for text in texts if text not in seen] or None

    def submit(self, predictions: np.ndarray) -> list[str]:
        """Write the files that gluebenchmark.com takes, and return their paths."""
        if lost := int(np.isnan(predictions[self.scored :]).sum()):
            self.notes.append(f"{lost} test examples have no answer, and are submitted as 0.")
        for split, path in self._submitted.items():
            own = np.nan_to_num(predictions[self.splits == split])
            lines = (f"{index}\t{self._submitted_as(value)}\n" for index, value in enumerate(own))
            with atomic_file(path) as stream:
                stream.write("".join(["index\tprediction\n", *lines]).encode())
        return list(map(str, self._submitted.values()))

    def _submitted_as(self, value: float) -> object:
        if not self.task.labels:
            return f"{np.clip(value, 0, MAX_SIMILARITY):.3f}"
        return self.task.spell(value) if self.name in _SUBMITTED_BY_NAME else int(value)

    def _splits(self, first: Split, second: Split) -> list[Split]:
        return [first, *[second] * has_split(self.task, second, self._data_dir)]

    def _add(self, split: str, texts: list[Text], targets: list[float], limit: int | None) -> None:
        self.numbers += range(len(self._all), len(self._all) + len(texts[:limit]))
        self._all += zip(texts, targets, [split] * len(texts), strict=True)


def _submission_path(given: Any, split: str) -> Path:
    """MNLI-m.tsv has MNLI-mm.tsv beside it."""
    if (path := user_path(given)).suffix.lower() != ".tsv":
        raise InputError(f"GLUE takes tab-separated files: end `submission={given}` in .tsv")
    return path if split == "test" else path.with_stem(path.stem.removesuffix("-m") + "-mm")
