"""The examples that a run scores, and the texts that it may calibrate on."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.scoring.data import Split, has_split, load_split
from fheformer.scoring.journal import fingerprint
from fheformer.scoring.tasks import GlueTask
from fheformer.system.paths import PathLike


class Scored:
    """The validation sets end to end, each cut to the limit."""

    def __init__(
        self, task: GlueTask, data_dir: PathLike | None, limit: int | None, hub: dict[str, Any]
    ) -> None:
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InputError(f"`limit` must be a whole number of at least 1, but is {limit!r}")
        self.task, self._data_dir, self._hub = task, data_dir, hub
        splits: list[Split] = ["validation"]
        if has_split(task, "validation_mismatched", data_dir):
            splits.append("validation_mismatched")
        # These three ignore the limit, so that a run can be continued with a higher one.
        self._all: list[tuple[Text, float, str]] = []
        self.numbers: list[int] = []  # each example's position among them all
        for split in splits:
            texts, targets = load_split(task, split, data_dir, **hub)
            self.numbers += range(len(self._all), len(self._all) + len(texts[:limit]))
            self._all += zip(texts, targets.tolist(), [split] * len(texts), strict=True)
        self.fingerprint = fingerprint([task.name, self._all])

        self.texts = [self._all[number][0] for number in self.numbers]
        self.targets = np.array([self._all[number][1] for number in self.numbers])
        self.splits = np.array([self._all[number][2] for number in self.numbers])  # their names

    def training_texts(self) -> list[Text] | None:
        """Return those that no validation set has, or None if there are none."""
        if not has_split(self.task, "train", self._data_dir):
            return None
        texts, _ = load_split(self.task, "train", self._data_dir, **self._hub)
        seen = {text for text, _, _ in self._all}
        return [text for text in texts if text not in seen] or None
