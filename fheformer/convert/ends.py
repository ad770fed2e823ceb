"""A program's two ends under TFHE: embeddings that the server looks up, and a label for logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fheformer import _native
from fheformer.convert.label import logit_limit
from fheformer.convert.schedule.batching import Batching
from fheformer.errors import InputError
from fheformer.ir.tasks import GENERATION

OUTPUT_TYPES, EMBEDDING_SIDES = ("logits", "label"), ("client", "server")
_LARGEST_THRESHOLD = 1e9


@dataclass(frozen=True)
class Ends:
    """The options as the user gave them. None is the default."""

    output_type: str | None = None
    threshold: float | None = None
    embeddings: str | None = None

    def __post_init__(self) -> None:
        for flag, value, known in (
            ("`output_type`", self.output_type, OUTPUT_TYPES),
            ("`embeddings`", self.embeddings, EMBEDDING_SIDES),
        ):
            if value not in (None, *known):
                raise InputError(f"{flag} must be {' or '.join(known)}, but is {value!r:.40}")
        limit = self.threshold
        if limit is not None and not (isinstance(limit, Real) and abs(limit) <= _LARGEST_THRESHOLD):
            raise InputError(f"`threshold` must be a number within ±1e9, but is {limit!r:.40}")

    @property
    def decides(self) -> bool:
        return self.output_type == "label"

    @property
    def looks_up(self) -> bool:
        return self.embeddings == "server"

    def require_fit(self, meaning: Mapping[str, Any], batching: Batching, packets: bool) -> None:
        """`meaning` has the checkpoint's fields of ModelInfo."""
        task, labels = meaning["task"], len(meaning["labels"])
        classifies, scores = task == "text-classification", self.threshold is not None
        several = meaning["multi_label"]
        faults = {
            f"`output_type='label'` is for text-classification, not {task}: leave it out": (
                self.decides and not classifies
            ),
            "`threshold` is for a model with one output, or a multi-label one: leave it out": (
                scores and not (classifies and (labels == 1 or several))
            ),
            "this model has one output, so `output_type='label'` needs `threshold=X`": (
                self.decides and labels == 1 and not scores
            ),
            f"`output_type='label'` takes up to {_native.MOST_LABELS} labels: leave it out": (
                self.decides and labels > _native.MOST_LABELS
            ),
            "`embeddings='server'` is not for decoders: leave it out": (
                self.looks_up and task == GENERATION
            ),
            "`embeddings='server'` fills small requests: leave `large_requests=True` out": (
                self.looks_up and not packets
            ),
            "`output_type='label'` and `embeddings='server'` take one input at a time: leave "
            "`batch_size` out": (self.decides or self.looks_up) and not batching.allows(1),
        }
        for message, found in faults.items():
            if found:
                raise InputError(message)
        logit_limit(meaning, self.threshold)
