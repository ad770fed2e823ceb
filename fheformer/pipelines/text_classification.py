"""Labels and scores for whole texts or pairs, and regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.texts import Texts, is_single
from fheformer.ir.scores import FUNCTIONS
from fheformer.pipelines.base import Pipeline, Settings, flagged, require_count
from fheformer.runtime.outputs import label_of, output_of
from fheformer.storage.model_info import ModelInfo


@dataclass
class RankSettings(Settings):
    top_k: int | None = 1
    function_to_apply: str | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            require_count("top_k", self.top_k)
        function = self.function_to_apply
        if function is not None and str(function).lower() not in FUNCTIONS:
            raise InputError(f"function_to_apply is softmax, sigmoid or none, not {function!r}")


class TextClassificationPipeline(Pipeline):
    _settings = RankSettings

    def __call__(self, texts: Texts, text_pair: str | None = None, **options: Any) -> Any:
        """Return [{"label": ..., "score": ...}] with the best label of each input.

        With `top_k`, each input has a list of its best labels; None lists all. As in Transformers,
        a lone mapping gives its own entry and not a list of one, and so does a lone string when
        `top_k` is passed to the call. A model that returns only its label has None for a score,
        and if it is multi-label, always a list of all the labels that apply.
        """
        settings = self.settings(options, self._defaults)
        function = settings.function_to_apply
        results = self._run(self.model.tokenize(texts, text_pair, truncate=settings.truncate))
        entries: list[Any] = [
            ranked_labels(self.model.info, logits, function)[: settings.top_k] for logits in results
        ]
        if self.model.info.multi_label and self.model.info.output_type == "label":
            entries = [ranked_labels(self.model.info, flags, function) for flags in results]
        elif "top_k" not in {**self._defaults, **options}:
            entries = [ranked[0] for ranked in entries]
        one_row = isinstance(texts, Mapping) and is_single(texts)
        unwrap = one_row or (isinstance(texts, str) and "top_k" in options)
        return entries[0] if unwrap else entries


def ranked_labels(
    info: ModelInfo, logits: np.ndarray | None, function: str | None
) -> list[dict[str, Any]]:
    if logits is None:
        return [flagged("label", "score")]
    if info.output_type == "label":
        chosen = label_of(info, logits) if info.multi_label else [label_of(info, logits)]
        return [{"label": label, "score": None} for label in chosen]
    is_verdict = info.threshold is not None and not info.multi_label
    labels = [label_of(info, logits)] if is_verdict else info.labels
    if function is None:
        scores = FUNCTIONS[info.score_function](logits)
    else:
        scores = FUNCTIONS[function.lower()](output_of(info, logits))
    return [{"label": labels[i], "score": float(scores[i])} for i in np.argsort(-scores)]
