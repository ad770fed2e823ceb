"""Each input's answer as the commands report it, alone or beside the plain model's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fheformer.inputs.columns import Text
from fheformer.inputs.tokens import Piece
from fheformer.ir.scores import unit_length
from fheformer.ir.tasks import FEATURES, FILL_MASK
from fheformer.pipelines.spans import ANSWER_KEYS, SpanSettings, best_answers
from fheformer.runtime.outputs import label_of, output_of, status_of
from fheformer.storage.model_info import ModelInfo


def beside_plain(info: ModelInfo, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Join an input's two entries. Either may have no answer."""
    result = {
        **ours,
        **{f"reference_{key}": value for key, value in theirs.items() if key != "status"},
    }
    if info.task in FEATURES:
        sides = ours["logits"], theirs["logits"]
        result["cosine"] = None if None in sides else _least_cosine(*map(np.array, sides))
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
    fields.update({"predictions": None} if info.task == FILL_MASK else {})
    if logits is None:
        return fields
    if asks:
        fields.update(best_answers(logits, pieces or [], text[1], SpanSettings())[0])
    elif info.task.endswith("classification"):
        fields["label"] = label_of(info, logits)
    if info.output_type != "label":
        fields["logits"] = output_of(info, logits).tolist()
    return fields


def as_plain(info: ModelInfo) -> ModelInfo:
    """Describe the plain model's outputs, which have been through its last function."""
    threshold = info.threshold
    if threshold is None and info.multi_label:
        threshold = float(output_of(info, np.zeros(1))[0])
    return replace(info, output_type="logits", output_function="none", threshold=threshold)


def _least_cosine(ours: np.ndarray, plain: np.ndarray) -> float:
    """Without pooling there is a cosine for each token, and this is the worst."""
    cosines = (unit_length(ours) * unit_length(plain)).sum(axis=-1)
    return min(float(cosines.min()), 1.0)
