"""A model's answers, each with its status."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from fheformer.errors import InputError, OutOfRangeError
from fheformer.ir.scores import FUNCTIONS, logit_threshold, unit_length
from fheformer.storage.model_info import ModelInfo
from fheformer.system.packages import require_package

OnOutOfRange: TypeAlias = Literal["raise", "flag"]
_SHOWN = 8  # inputs, in a repr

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
            _refuse(number, bool(spoiled and spoiled[number - 1]))


def _refuse(number: int, spoiled: bool) -> NoReturn:
    remedy = SPOILED_REMEDY if spoiled else OUT_OF_RANGE_REMEDY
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


def score_of(info: ModelInfo, result: np.ndarray) -> Any:
    """Return the pipeline's score for each label that `label_of` gives, if the server sent any."""
    if info.output_type == "label":
        return None
    scores = FUNCTIONS[info.score_function](result)
    if info.multi_label:
        return scores[np.isin(info.labels, label_of(info, result))].tolist()
    return scores.max(axis=-1).tolist()


class Outputs:
    """The answers to some inputs. `outputs[i]` is one as a dictionary, and a slice is an `Outputs`.

    Attributes:
        results: Each input's values before any final sigmoid or softmax, or None where there is no
            answer. With `output_type="label"` they are flags, set for the labels that apply.
        spoiled: For each input, whether some input that was far out of range ruined its whole
            batch. Most such inputs would have an answer in another batch.
        truncated: For each input, whether its text was cut.
    """

    def __init__(
        self,
        results: list[np.ndarray | None],
        shape: tuple[int, ...],
        on_out_of_range: OnOutOfRange = "raise",
        info: ModelInfo | None = None,
        spoiled: Sequence[bool] = (),
        truncated: Sequence[bool] = (),
    ) -> None:
        check_policy(on_out_of_range)
        self.truncated = list(truncated) or [False] * len(results)
        self._index: Any = None  # of the DataFrame that the inputs came in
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
        """Each input's best label, or whether its lone output passes the threshold.

        A multi-label model gives a list of all that apply. With `on_out_of_range="flag"`, an input
        without an answer has None.

        Raises:
            OutOfRangeError: An input has no answer.
            InputError: The model is no classifier.
        """
        if self._info is None or not self._info.task.endswith("classification"):
            raise InputError("only a classifier's outputs have labels: read the logits")
        if self._raises:
            require_answers(self.results, self.spoiled)
        return [None if x is None else label_of(self._info, x) for x in self.results]

    @property
    def logits(self) -> np.ndarray | list[np.ndarray]:
        """An array `[inputs, outputs]`, or for per-token tasks one `[tokens, outputs]` per input.

        With `on_out_of_range="flag"`, an input without an answer has NaN.

        Raises:
            OutOfRangeError: An input has no answer.
            InputError: The server sent labels alone.
        """
        if self._info is not None and self._info.output_type == "label":
            raise InputError("this model answers with a label alone: read `labels`")
        if self._raises:
            require_answers(self.results, self.spoiled)
        per_token = self._shape[0] > 1
        missing = np.full((1, self._shape[1]) if per_token else self._shape[1], np.nan)
        values = [missing if x is None else output_of(self._info, x) for x in self.results]
        return values if per_token else np.stack(values)

    def to_pandas(self) -> Any:
        """Put the answers in a table.

        Returns:
            A DataFrame with a row for each input, in which one without an answer has its status. If
            the inputs were a DataFrame or a Series, it has their index.

        Raises:
            MissingPackageError: pandas is not installed.
        """
        require_package("pandas", "to_pandas")
        import pandas

        return pandas.DataFrame(map(self._answer, range(len(self))), index=self._index)

    def indexed_like(self, inputs: Any) -> Outputs:
        if hasattr(inputs, "iloc") and len(inputs.index) == len(self):
            self._index = inputs.index
        return self

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            part = copy(self)
            part.results, part.spoiled = self.results[key], self.spoiled[key]
            part.truncated = self.truncated[key]
            part._index = None if self._index is None else self._index[key]
            return part
        if self.results[key] is None and self._raises:
            _refuse(key % len(self) + 1, self.spoiled[key])
        return self._answer(key)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        more = f", and {len(self) - _SHOWN} more" if len(self) > _SHOWN else ""
        return f"Outputs(status={self.status[:_SHOWN]}, results={self.results[:_SHOWN]}{more})"

    def _answer(self, row: int) -> dict[str, Any]:
        info, values = self._info, self.results[row]
        answer: dict[str, Any] = {"status": status_of(values, self.spoiled[row])}
        if info is not None and info.task.endswith("classification"):
            answer["label"] = None if values is None else label_of(info, values)
            answer["score"] = None if values is None else score_of(info, values)
        if info is None or info.output_type != "label":
            answer["logits"] = None if values is None else output_of(info, values)
        return {**answer, "truncated": self.truncated[row]}


def finite_only(outputs: Iterable[np.ndarray | None]) -> list[np.ndarray | None]:
    """Put None for each input's outputs that overflowed, as a student's can in the clear too."""
    return [x if x is not None and np.isfinite(x).all() else None for x in outputs]
