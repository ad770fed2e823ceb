"""The examples that a run scores, whether they are GLUE's or a user's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.scoring.tasks import Task
from fheformer.system.paths import PathLike


class Meaning(NamedTuple):
    """What a model's outputs stand for, as in the fields of ModelInfo."""

    labels: list[str]
    multi_label: bool
    score_function: str
    output_function: str
    threshold: float | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Meaning:
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


class Examples(ABC):
    """The first `scored` of `texts` have `targets`, and any others are only to be answered."""

    name: str
    files: list[PathLike]  # that they were read from
    report: dict[str, Any]  # what says which they are
    notes: list[str]
    # These two ignore any limit, so that a run can be continued with a higher one.
    fingerprint: str
    numbers: list[int]  # each one's position among them all
    texts: list[Text]
    text_names: Collection[str] | None = None  # of `own_columns`; None for all of them
    splits: np.ndarray  # the name of each one's set
    scored: int
    task: Task  # this and `targets` may wait for `fit`
    targets: np.ndarray

    @abstractmethod
    def own_columns(self, row: int) -> dict[str, Any]:
        """Return what a file of predictions says of an example."""

    @abstractmethod
    def check_early(self, labels: list[str]) -> None:
        """Refuse a checkpoint by the names in its configuration, before it is converted."""

    @abstractmethod
    def fit(self, meaning: Meaning) -> None: ...

    @abstractmethod
    def classes(self, labels: list[str]) -> np.ndarray:
        """Return the task's class for each of a model's outputs."""

    def training_texts(self) -> list[Text] | None:
        """Return texts to calibrate on, none of which is scored."""
        return None


def require_limit(limit: int | None) -> None:
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise InputError(f"`limit` must be a whole number of at least 1, but is {limit!r}")
