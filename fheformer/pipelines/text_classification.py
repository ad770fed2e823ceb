"""Labels and scores for whole texts or pairs, and regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.texts import Texts, is_single
from fheformer.inputs.windows import TextOptions
from fheformer.ir.scores import FUNCTIONS
from fheformer.pipelines.base import Pipeline, flagged, marked, require_count
from fheformer.runtime.outputs import label_of, output_of
from fheformer.runtime.readings import Reading
from fheformer.storage.model_info import ModelInfo


@dataclass(kw_only=True)
class RankSettings(TextOptions):
    top_k: int | None = 1
    function_to_apply: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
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
        settings, info, entries = self.settings(options, self._defaults), self._info, []
        for reading in self._read(settings.prepare(self._half.embedder, texts, text_pair)):
            ranked: Any = ranked_labels(info, reading, settings.function_to_apply)
            if not (info.multi_label and info.output_type == "label"):
                is_listed = "top_k" in {**self._defaults, **options}
                ranked = ranked[: settings.top_k] if is_listed else ranked[0]
            entries.append(marked(ranked, reading.truncated))
        one_row = isinstance(texts, Mapping) and is_single(texts)
        unwrap = one_row or (isinstance(texts, str) and "top_k" in options)
        return entries[0] if unwrap else entries


def ranked_labels(
    info: ModelInfo, reading: Reading, function: str | None = None
) -> list[dict[str, Any]]:
    if (logits := reading.values) is None:
        return [flagged(reading.status, "label", "score")]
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
