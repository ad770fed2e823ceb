"""`pipeline`: the call that Transformers' users know, really encrypted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fheformer.backends import Runner
from fheformer.errors import InputError, OutOfRangeError
from fheformer.model import FHEModel
from fheformer.runtime.container import PathLike
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY, OnOutOfRange, check_policy
from fheformer.runtime.tasks import canonical_task
from fheformer.runtime.texts import Texts, as_list

_DEFAULT: Any = object()


class TextClassificationPipeline:
    """Holds both sides in one process. The keys are made on the first call."""

    def __init__(self, model: FHEModel, runner: Runner, on_out_of_range: OnOutOfRange) -> None:
        self.model = model
        self._runner = runner
        self._on_out_of_range = on_out_of_range

    def __call__(
        self,
        texts: Texts,
        text_pair: str | None = None,
        *,
        top_k: int | None = _DEFAULT,
        function_to_apply: str | None = None,
        truncation: bool = False,
        truncate: bool = False,
    ) -> Any:
        """Return [{"label": ..., "score": ...}] with the best label of each input.

        With `top_k`, each input has a list of its best labels; None lists all. As in Transformers,
        one input that is not a plain string gives its own entry and not a list of one.
        `truncation` is Transformers' name for `truncate`.
        """
        function = (function_to_apply or self.model.info.score_function).lower()
        if function not in ("softmax", "sigmoid", "none"):
            raise InputError(f"function_to_apply is softmax, sigmoid or none, not {function!r}")
        results = self._runner.run(self.model, as_list(texts, text_pair), truncation or truncate)
        ranked = [self._rank(number, logits, function) for number, logits in enumerate(results, 1)]
        if top_k is _DEFAULT:
            return ranked[0][0] if isinstance(texts, Mapping) else [entry[0] for entry in ranked]
        best = [entry[:top_k] for entry in ranked]
        return best[0] if isinstance(texts, str | Mapping) else best

    def _rank(self, number: int, logits: np.ndarray | None, function: str) -> list[dict[str, Any]]:
        if logits is None:
            if self._on_out_of_range == "raise":
                raise OutOfRangeError(f"input {number} has no answer: {OUT_OF_RANGE_REMEDY}")
            return [{"label": None, "score": None, "status": "out_of_range"}]
        scores = logits
        if function == "softmax":
            scores = np.exp(logits - np.logaddexp.reduce(logits))
        elif function == "sigmoid":
            scores = np.exp(-np.logaddexp(0, -logits))
        labels = self.model.info.labels
        return [{"label": labels[i], "score": float(scores[i])} for i in np.argsort(-scores)]


def pipeline(
    task: str,
    model: FHEModel | PathLike,
    *,
    backend: str = "native",
    threads: int | None = None,
    progress: bool = True,
    on_out_of_range: OnOutOfRange = "raise",
    **conversion: Any,
) -> TextClassificationPipeline:
    """Convert or open `model`. `conversion` goes to `FHEModel.from_pretrained`."""
    if canonical_task(task) != "text-classification":
        raise InputError(
            f"there is no pipeline for {task}: use FHEModel.from_pretrained(..., task={task!r}) "
            "and read its logits"
        )
    check_policy(on_out_of_range)
    runner = Runner(backend, threads, progress)
    if not isinstance(model, FHEModel):
        model = FHEModel.from_pretrained(model, task=task, **conversion)
    elif conversion or model.info.task != canonical_task(task):
        raise InputError(f"{model} is already converted: give no options, and its own task")
    return TextClassificationPipeline(model, runner, on_out_of_range)
