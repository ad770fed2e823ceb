"""Labels that the model never saw, each tested as a hypothesis about the text (Yin et al., 2019).

Every pair of a text and a label is an input of its own, so the labels are encrypted too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.columns import Text
from fheformer.inputs.texts import Texts, is_single
from fheformer.inputs.windows import TextOptions, Windows
from fheformer.ir.scores import softmax
from fheformer.ir.tasks import TEXT_CLASSIFIERS, entailment
from fheformer.pipelines.base import Pipeline, flagged, marked
from fheformer.runtime.readings import Reading
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_info import ModelInfo


@dataclass(kw_only=True)
class Hypotheses(TextOptions):
    candidate_labels: Any = None  # a list, or a string with commas between them
    hypothesis_template: str = "This example is {}."
    multi_label: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        given, template = self.candidate_labels, self.hypothesis_template
        if isinstance(given, str):
            given = [label.strip() for label in given.split(",") if label.strip()]
        self.labels: list[str] = list(given) if isinstance(given, Iterable) else []
        is_text = all(isinstance(label, str) and label.strip() for label in self.labels)
        if given is not None and not (self.labels and is_text):
            raise InputError(
                f"`candidate_labels` must be some words or phrases, but are {given!r:.60}"
            )
        try:
            is_usable = template.format("a") != template.format("b")
        except (AttributeError, LookupError, TypeError, ValueError):
            is_usable = False
        if not is_usable:
            raise InputError(
                f"`hypothesis_template` must be a text with {{}} for the label, but is "
                f"{template!r:.60}"
            )

    def pairs(self, model: ClientModel, texts: Sequence[Text], first: int = 1) -> Windows:
        """Return each text with each hypothesis. A cut never shortens the hypothesis."""
        self.require_fit(model.info)
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                "`candidate_labels` go with single texts: leave the second of each pair out"
            )
        self.tokenize(model.embedder, texts, first=first)  # whose errors number the texts
        hypotheses = list(map(self.hypothesis_template.format, self.labels))
        pairs = [(str(text), hypothesis) for text in texts for hypothesis in hypotheses]
        return self.tokenize(model.embedder, pairs, cuts_first=True)

    def require_fit(self, info: ModelInfo) -> None:
        if not self.labels:
            raise InputError("zero-shot classification needs `candidate_labels`: give at least one")
        if info.task not in TEXT_CLASSIFIERS or info.output_type != "logits":
            raise InputError(
                f"`candidate_labels` need the logits of a classifier of texts, and this model "
                f"gives {info.output_type} for {info.task}: leave them out"
            )
        entailment(info.labels)

    def grouped(self, readings: Iterable[Reading]) -> Iterator[Reading]:
        """Yield each text's [labels, outputs], or no values if any of its pairs has none."""
        for group in zip(*[iter(readings)] * len(self.labels), strict=True):
            values = [each.values for each in group]
            yield Reading(
                None if any(each is None for each in values) else np.array(values),
                any(each.spoiled for each in group),
                any(each.truncated for each in group),
            )

    def ranked(self, info: ModelInfo, logits: np.ndarray) -> dict[str, Any]:
        """Each label against its contradiction, or else all against each other."""
        entails = entailment(info.labels)
        if self.multi_label or len(self.labels) == 1:
            scores = softmax(logits[:, [-1 if entails == 0 else 0, entails]].astype(float))[:, 1]
        else:
            scores = softmax(logits[:, entails].astype(float))
        order = np.argsort(-scores, kind="stable")
        return {"labels": [self.labels[i] for i in order], "scores": scores[order].tolist()}


class ZeroShotPipeline(Pipeline):
    _settings = Hypotheses

    def __call__(self, sequences: Texts, candidate_labels: Any = None, **options: Any) -> Any:
        """Return `sequence`, and `labels` and `scores` from the best on, or a list of those."""
        options |= {} if candidate_labels is None else {"candidate_labels": candidate_labels}
        settings = self.settings(options, self._defaults)
        texts, answers = settings.texts(sequences), []
        readings = settings.grouped(self._read(settings.pairs(self._half, texts)))
        for text, reading in zip(texts, readings, strict=True):
            ranked = flagged(reading.status, "labels", "scores")
            if reading.values is not None:
                ranked = settings.ranked(self._info, reading.values)
            answers.append(marked({"sequence": text, **ranked}, reading.truncated))
        return answers[0] if is_single(sequences) else answers
