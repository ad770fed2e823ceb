"""A user's labelled file, as a task that the model's own outputs define."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import UNNAMED
from fheformer.inputs.files.reader import NamedSource, read_rows
from fheformer.ir.scores import FUNCTIONS
from fheformer.scoring.examples import Examples, Meaning, require_limit
from fheformer.scoring.journal import fingerprint
from fheformer.scoring.own_labels import OwnLabels
from fheformer.scoring.tasks import Task
from fheformer.system.paths import PathLike

_REGRESSION = ("pearson", "spearmanr", "mse")


@dataclass(frozen=True)
class ThresholdTask(Task):
    """Each output says whether its label applies. With one output, that is one of two classes."""

    limit: float = 0.0
    is_multi_label: bool = False

    def predict(self, classes: np.ndarray, values: np.ndarray | None, decided: bool) -> Any:
        if values is None:
            return np.full(len(self.labels), np.nan) if self.is_multi_label else np.nan
        if not self.is_multi_label:
            return values.argmax() if decided else values[0] > self.limit
        return (values > (0 if decided else self.limit))[np.argsort(classes)]

    def spell(self, prediction: Any) -> Any:
        if not self.is_multi_label or np.isnan(prediction).any():
            return super().spell(np.ravel(prediction)[0])
        return [name for name, applies in zip(self.labels, prediction, strict=True) if applies]

    def wrong_answers(self, targets: np.ndarray) -> np.ndarray:
        return 1 - targets


class OwnExamples(Examples):
    def __init__(self, path: PathLike, limit: int | None = None) -> None:
        require_limit(limit)
        named = path.named if isinstance(path, NamedSource) else UNNAMED
        rows, self._is_column_named = read_rows(NamedSource(path, named)), named.label_column
        self._labels, self._limit, self.name = OwnLabels(rows, path), limit, str(path)
        self.files, self.notes, self.report = [path], [], {"input": str(path)}
        self.fingerprint = fingerprint([(row.text, row.label) for row in rows])
        self.texts = [row.text for row in rows[:limit]]
        self.numbers, self.scored = list(range(len(self.texts))), len(self.texts)
        self.splits = np.full(len(self.texts), "validation")
        self._records = [row.record for row in rows[:limit]]
        self.text_names = {name for row in rows[:limit] for name in row.text_names}

    def own_columns(self, row: int) -> dict[str, Any]:
        return self._records[row]

    def check_early(self, labels: list[str]) -> None:
        """The model may turn out to be multi-label."""
        if len(labels) > 1:
            with suppress(InputError):
                self._labels.sets(labels, bool(self._is_column_named))
                return
            self._labels.classes(labels)

    def fit(self, meaning: Meaning) -> None:
        names, name, limit = tuple(meaning.labels), Path(self.name).name, meaning.threshold
        if limit is None:
            limit = float(FUNCTIONS[meaning.output_function](np.zeros(1))[0])
        is_verdict = meaning.score_function == "sigmoid" and self._labels.are_flags()
        if meaning.multi_label:
            metrics: tuple[str, ...] = ("accuracy", "f1_micro", "f1_macro")
            self.task = ThresholdTask(name, names, metrics, limit, is_multi_label=True)
            targets = self._labels.sets(names, bool(self._is_column_named))
        elif len(names) > 1:
            self.task = Task(name, names, ("accuracy", *["f1"] * (len(names) == 2), "f1_macro"))
            targets = self._labels.classes(names)
        elif is_verdict or meaning.threshold is not None:
            self.task = ThresholdTask(name, ("false", "true"), ("accuracy", "f1"), limit)
            targets = self._labels.classes(("0", "1"))
        else:
            self.task, targets = Task(name, (), _REGRESSION), self._labels.numbers()
        self.targets, self._names = targets[: self._limit], names
        self.notes = self._labels.notes

    def classes(self, labels: list[str]) -> np.ndarray:
        """Another model's outputs are matched by their names, if it has the same ones."""
        if len(set(labels)) == len(labels) and set(labels) == set(self._names):
            return np.array(list(map(self._names.index, labels)))
        return np.arange(len(labels))
