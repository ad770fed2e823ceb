"""Each input's answer beside the plain model's, as `run` reports it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.pipelines.spans import ANSWER_KEYS, best_answers
from fheformer.runtime.model_info import ModelInfo
from fheformer.runtime.outputs import unit_length
from fheformer.runtime.pieces import Piece
from fheformer.runtime.texts import Text


def compare(
    info: ModelInfo,
    text: Text,
    pieces: list[Piece],
    ours: np.ndarray | None,
    plain: np.ndarray | None,
) -> dict[str, Any]:
    """`ours` is None for an input out of range, and `plain` where there is no reference."""
    result = {
        "status": "out_of_range" if ours is None else "ok",
        **_read(info, text, pieces, ours),
        **{f"reference_{key}": value for key, value in _read(info, text, pieces, plain).items()},
    }
    if info.task == "feature-extraction":
        result["cosine"] = None if ours is None or plain is None else _least_cosine(ours, plain)
    return result


def _read(
    info: ModelInfo, text: Text, pieces: list[Piece], logits: np.ndarray | None
) -> dict[str, Any]:
    asks = info.task == "question-answering"
    fields = dict.fromkeys(("label", *(ANSWER_KEYS if asks else ()), "logits"))
    if logits is None:
        return fields
    if asks:
        fields.update(best_answers(logits, pieces, text[1])[0])
    elif info.task.endswith("classification"):
        fields["label"] = np.array(info.labels)[logits.argmax(axis=-1)].tolist()
    return {**fields, "logits": logits.tolist()}


def _least_cosine(ours: np.ndarray, plain: np.ndarray) -> float:
    """Without pooling there is a cosine for each token, and this is the worst."""
    cosines = (unit_length(ours) * unit_length(plain.astype(np.float64))).sum(axis=-1)
    return min(float(cosines.min()), 1.0)
