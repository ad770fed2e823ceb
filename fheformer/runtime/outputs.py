"""A model's answers, each with its status."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from fheformer.errors import InputError, OutOfRangeError
from fheformer.ir.scores import FUNCTIONS, logit_threshold, unit_length
from fheformer.storage.model_info import ModelInfo

OnOutOfRange: TypeAlias = Literal["raise", "flag"]

OUT_OF_RANGE_REMEDY = (
    "it left the ranges that the model was calibrated on; convert again with inputs like it in "
    "`calibration`"
)
SPOILED_REMEDY = (
    "an input of its batch was out of range, and spoiled them all; send them again in smaller "
    "groups, as a query with `retry_spoiled=True` does, which shows the server that a batch was "
    "spoiled, or convert again with inputs like them in `calibration`"
)


def check_policy(on_out_of_range: str) -> None:
    if on_out_of_range not in ("raise", "flag"):
        raise InputError(f"on_out_of_range must be 'raise' or 'flag', but is {on_out_of_range!r}")


def require_answers(results: list[np.ndarray | None], spoiled: Sequence[bool] = ()) -> None:
    for number, result in enumerate(results, 1):
        if result is None:
            remedy = SPOILED_REMEDY if spoiled and spoiled[number - 1] else OUT_OF_RANGE_REMEDY
            raise OutOfRangeError(f"input {number} has no answer: {remedy}")


def status_of(result: np.ndarray | None, spoiled: bool = False) -> str:
    return "ok" if result is not None else "spoiled" if spoiled else "out_of_range"


def output_of(info: ModelInfo | None, result: np.ndarray) -> np.ndarray:
    """Apply the sigmoid or softmax that the model ends in, which the server leaves out."""
    return result if info is None else FUNCTIONS[info.output_function](result)


def label_of(info: ModelInfo, result: np.ndarray) -> Any:
    """From logits or a decision's flags: a name, one for each token, a threshold's verdict, or
    the list of a multi-label model's names that apply.
    """
    names, decided = np.array(info.labels), info.output_type == "label"
    limit = 0 if info.threshold is None else logit_threshold(info.threshold, info.output_function)
    if info.multi_label:
        return names[result.astype(bool) if decided else result > limit].tolist()
    if info.threshold is not None:
        return bool(result.argmax() if decided else result[0] > limit)
    return names[result.argmax(axis=-1)].tolist()


class Outputs:
    """`results` has each input's values before any final sigmoid or softmax, or None where there
    is no answer. With `output_type="label"` they are flags, set for the labels that apply.

    `spoiled` is true for every input of a batch that one of them has ruined, though most would
    have an answer in another batch.
    """

    def __init__(
        self,
        results: list[np.ndarray | None],
        shape: tuple[int, ...],
        on_out_of_range: OnOutOfRange = "raise",
        info: ModelInfo | None = None,
        spoiled: Sequence[bool] = (),
    ) -> None:
        check_policy(on_out_of_range)
        self.spoiled = list(spoiled) or [False] * len(results)
        self._info, normalize = info, info is not None and info.normalize
        self.results = [unit_length(x) if normalize and x is not None else x for x in results]
        self._shape = shape  # of the wiring's results: [rows, outputs]
        self._raises = on_out_of_range == "raise"

    @property
    def status(self) -> list[str]:
        """For each input, "ok", "out_of_range" or "spoiled"."""
        return list(map(status_of, self.results, self.spoiled))

    @property
    def labels(self) -> list[Any]:
        """Each input's best label, or whether it passes the threshold. A multi-label model gives
        a list of all that pass it. Flagged inputs are as in `logits`, but with None.
        """
        if self._info is None or not self._info.task.endswith("classification"):
            raise InputError("only a classifier's outputs have labels: read the logits")
        if self._raises:
            require_answers(self.results, self.spoiled)
        return [None if x is None else label_of(self._info, x) for x in self.results]

    @property
    def logits(self) -> np.ndarray | list[np.ndarray]:
        """[inputs, outputs], or for per-token tasks a [tokens, outputs] array for each input.

        Raises OutOfRangeError if an input was flagged. With on_out_of_range="flag", it is NaN.
        """
        if self._info is not None and self._info.output_type == "label":
            raise InputError("this model answers with a label alone: read `labels`")
        if self._raises:
            require_answers(self.results, self.spoiled)
        per_token = self._shape[0] > 1
        missing = np.full((1, self._shape[1]) if per_token else self._shape[1], np.nan)
        values = [missing if x is None else output_of(self._info, x) for x in self.results]
        return values if per_token else np.stack(values)

    def __repr__(self) -> str:
        return f"Outputs(status={self.status}, results={self.results})"


def finite_only(outputs: Iterable[np.ndarray | None]) -> list[np.ndarray | None]:
    """Put None for each input's outputs that overflowed, as a student's can in the clear too."""
    return [x if x is not None and np.isfinite(x).all() else None for x in outputs]
