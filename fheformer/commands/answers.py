"""Each input's answer as the commands report it, alone or beside the plain model's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.inputs.columns import Text
from fheformer.inputs.tokens import Piece
from fheformer.ir.tasks import FEATURES
from fheformer.pipelines.spans import ANSWER_KEYS, SpanSettings, best_answers
from fheformer.runtime.outputs import label_of, output_of, status_of, unit_length
from fheformer.storage.model_info import ModelInfo


def beside_plain(
    info: ModelInfo,
    text: Text,
    pieces: list[Piece],
    ours: np.ndarray | None,
    plain: np.ndarray | None,
    spoiled: bool = False,
) -> dict[str, Any]:
    """`ours` is None for an input with no answer, and `plain` where there is no reference."""
    theirs = read_answer(_as_plain(info), plain, text, pieces)
    result = {
        **read_answer(info, ours, text, pieces, spoiled),
        **{f"reference_{key}": value for key, value in theirs.items() if key != "status"},
    }
    if info.task in FEATURES:
        result["cosine"] = None if ours is None or plain is None else _least_cosine(ours, plain)
    return result


def read_answer(
    info: ModelInfo,
    logits: np.ndarray | None,
    text: Text = "",
    pieces: list[Piece] | None = None,
    spoiled: bool = False,
) -> dict[str, Any]:
    """Without the text and its `pieces`, a question's answer is only its logits."""
    asks = info.task == "question-answering" and pieces is not None
    fields: dict[str, Any] = {"status": status_of(logits, spoiled)}
    fields.update(dict.fromkeys(("label", *(ANSWER_KEYS if asks else ()), "logits")))
    if logits is None:
        return fields
    if asks:
        fields.update(best_answers(logits, pieces or [], text[1], SpanSettings())[0])
    elif info.task.endswith("classification"):
        fields["label"] = label_of(info, logits)
    if info.output_type != "label":
        fields["logits"] = output_of(info, logits).tolist()
    return fields


def _as_plain(info: ModelInfo) -> ModelInfo:
    """Describe the plain model's outputs, which have been through its last function."""
    threshold = info.threshold
    if threshold is None and info.multi_label:
        threshold = float(output_of(info, np.zeros(1))[0])
    return replace(info, output_type="logits", output_function="none", threshold=threshold)


def _least_cosine(ours: np.ndarray, plain: np.ndarray) -> float:
    """Without pooling there is a cosine for each token, and this is the worst."""
    cosines = (unit_length(ours) * unit_length(plain.astype(np.float64))).sum(axis=-1)
    return min(float(cosines.min()), 1.0)
