"""Labels and scores for whole texts or pairs, and regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.pipelines.base import Pipeline, Settings, flagged, require_count, softmax
from fheformer.runtime.outputs import label_of
from fheformer.runtime.texts import Texts

_FUNCTIONS = {
    "softmax": softmax,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "none": lambda logits: logits,
}


@dataclass
class _Settings(Settings):
    top_k: int | None = 1
    function_to_apply: str | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            require_count("top_k", self.top_k)
        function = self.function_to_apply
        if function is not None and str(function).lower() not in _FUNCTIONS:
            raise InputError(f"function_to_apply is softmax, sigmoid or none, not {function!r}")


class TextClassificationPipeline(Pipeline):
    _settings = _Settings

    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return [{"label": ..., "score": ...}] with the best label of each input.

        With `top_k`, each input has a list of its best labels; None lists all. As in Transformers,
        a lone mapping gives its own entry and not a list of one, and so does a lone string when
        `top_k` is passed to the call. A model that returns only its label has None for a score.
        """
        settings = self.settings(options, self._defaults)
        function = (settings.function_to_apply or self.model.info.score_function).lower()
        results = self._run(self.model.tokenize(texts, text_pair, truncate=settings.truncate))
        entries: list[Any] = [self._rank(logits, function)[: settings.top_k] for logits in results]
        if "top_k" not in {**self._defaults, **options}:
            entries = [ranked[0] for ranked in entries]
        unwrap = isinstance(texts, Mapping) or (isinstance(texts, str) and "top_k" in options)
        return entries[0] if unwrap else entries

    def _rank(self, logits: np.ndarray | None, function: str) -> list[dict[str, Any]]:
        if logits is None:
            return [flagged("label", "score")]
        info = self.model.info
        if info.output_type == "label":
            return [{"label": label_of(info, logits), "score": None}]
        labels = info.labels if info.threshold is None else [label_of(info, logits)]
        scores = _FUNCTIONS[function](logits)
        return [{"label": labels[i], "score": float(scores[i])} for i in np.argsort(-scores)]
