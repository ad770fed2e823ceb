"""Each input's answer as the commands report it, alone or beside the plain model's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fheformer.ir.scores import unit_length
from fheformer.ir.tasks import CLASSIFIERS, FEATURES, FILL_MASK
from fheformer.pipelines.entities import EntitySettings, entities, tagged_words
from fheformer.pipelines.fill_mask import mask_rows, predictions
from fheformer.pipelines.spans import ANSWER_KEYS, SpanSettings, best_answers
from fheformer.pipelines.text_classification import ranked_labels
from fheformer.pipelines.zero_shot import Hypotheses
from fheformer.runtime.outputs import label_of, output_of, score_of
from fheformer.runtime.readings import Reading
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_info import ModelInfo

Entry = dict[str, Any]
_TAGS, _SPANS = "token-classification", "question-answering"
_RANKING = ("score", "labels", "scores")
# What an entry gains from its text, and which of its keys have a value for each token.
_FROM_TEXT = {_TAGS: ("words", "entities"), _SPANS: ANSWER_KEYS}
_PER_TOKEN = {_TAGS: ("label", "words", "logits"), _SPANS: ("label", "logits")}
_PER_TOKEN[FILL_MASK] = _PER_TOKEN[_SPANS]


@dataclass
class AnswerReader:
    half: ClientModel
    hypotheses: Hypotheses | None
    grouping: EntitySettings

    def entry(self, reading: Reading, item: Any, info: ModelInfo | None = None) -> Entry:
        """Without the input's `item`, an answer has no words, entities or span."""
        info = info or self.half.info
        keys = [*_RANKING * (info.task in CLASSIFIERS), *["predictions"] * (info.task == FILL_MASK)]
        keys += _FROM_TEXT.get(info.task, ()) if item is not None else ()
        entry = {"status": reading.status, **dict.fromkeys(("label", *keys, "logits"))}
        return entry if reading.values is None else entry | self._found(reading, item, info)

    def beside_plain(self, ours: Entry, plain: Reading, item: Any) -> Entry:
        """Either may have no answer."""
        theirs = self.entry(plain, item, _as_plain(self.half.info))
        del theirs["status"]
        entry = ours | {f"reference_{key}": value for key, value in theirs.items()}
        if self.half.info.task in FEATURES:
            sides = ours["logits"], theirs["logits"]
            entry["cosine"] = None if None in sides else _least_cosine(*map(np.array, sides))
        return entry

    def for_a_spreadsheet(self, entry: Entry) -> Entry:
        bulky = _PER_TOKEN.get(self.half.info.task, ())
        return {key: x for key, x in entry.items() if key.removeprefix("reference_") not in bulky}

    def _found(self, reading: Reading, item: Any, info: ModelInfo) -> Entry:
        values, found = reading.values, dict[str, Any]()
        assert values is not None
        if self.hypotheses:
            found = self.hypotheses.ranked(info, values)
            best = {"label": found["labels"][0], "score": found["scores"][0]}
            return {**found, **best, "logits": values.tolist()}
        if info.task.endswith("classification"):
            found["label"] = label_of(info, values)
        if info.task in CLASSIFIERS and info.output_type != "label":
            ranked = ranked_labels(info, reading)
            found["score"] = score_of(info, values)
            found |= {f"{key}s": [each[key] for each in ranked] for key in ("label", "score")}
        elif item is not None and info.task == _TAGS:
            found["words"] = tagged_words(info, reading, [item] if isinstance(item, str) else item)
            found["entities"] = entities(info, self.half.embedder, reading.windows, self.grouping)
        elif item is not None and info.task == _SPANS:
            found |= best_answers(reading.windows, item[1], SpanSettings())[0]
        elif item is not None and info.task == FILL_MASK:
            found["predictions"] = predictions(self.half.embedder, reading)
            values = values[mask_rows(self.half.embedder, reading)]
        if info.output_type != "label":
            found["logits"] = output_of(info, values).tolist()
        return found


def _as_plain(info: ModelInfo) -> ModelInfo:
    """Describe the plain model's outputs, which have been through its last function."""
    threshold = info.threshold
    if threshold is None and info.multi_label:
        threshold = float(output_of(info, np.zeros(1))[0])
    if info.score_function == info.output_function:
        info = replace(info, score_function="none")
    return replace(info, output_type="logits", output_function="none", threshold=threshold)


def _least_cosine(ours: np.ndarray, plain: np.ndarray) -> float:
    """Without pooling there is a cosine for each token, and this is the worst."""
    cosines = (unit_length(ours) * unit_length(plain)).sum(axis=-1)
    return min(float(cosines.min()), 1.0)
