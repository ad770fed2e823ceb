"""What `run`, `encrypt` and `query` are asked, and each input's entry in their report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np

from fheformer.commands.answers import as_plain, beside_plain, read_answer
from fheformer.commands.columns import take_texts
from fheformer.errors import InputError
from fheformer.inputs.adapter import Prepared
from fheformer.inputs.images import as_images, read_image
from fheformer.inputs.tokens import Tokens
from fheformer.ir.tasks import FILL_MASK, IMAGE_TASKS, ZERO_SHOT
from fheformer.pipelines.fill_mask import mask_rows, predictions, require_masks
from fheformer.pipelines.spans import require_contexts
from fheformer.pipelines.zero_shot import Hypotheses
from fheformer.runtime.outputs import Outputs, status_of
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_info import ModelInfo

_Results = Sequence[np.ndarray | None]


def take_hypotheses(options: dict[str, Any], truncate: bool = False) -> Hypotheses | None:
    """Remove the options of zero-shot classification."""
    given = {
        each.name: options.pop(each.name) for each in fields(Hypotheses) if each.name in options
    }
    if given and given.get("candidate_labels") is None:
        raise InputError(f"`{min(given)}` goes with `candidate_labels`: give some, or leave it out")
    return Hypotheses(truncate, **given) if given else None


def label_entry(
    hypotheses: Hypotheses, info: ModelInfo, logits: np.ndarray | None, spoiled: bool = False
) -> dict[str, Any]:
    entry: dict[str, Any] = dict.fromkeys(("label", "labels", "scores", "logits"))
    if logits is not None:
        entry |= (ranked := hypotheses.ranked(info, logits))
        entry |= {"label": ranked["labels"][0], "logits": logits.tolist()}
    return {"status": status_of(logits, spoiled), **entry}


def by_text(hypotheses: Hypotheses | None, flags: Any) -> list[bool]:
    """A text has whatever any of its hypotheses has."""
    return [
        any(row) for row in np.reshape(flags, (-1, len(hypotheses.labels) if hypotheses else 1))
    ]


class Asking:
    """Takes its options out of a command's. Whatever needs no model is checked at once."""

    def __init__(self, texts: Any, truncate: bool, options: dict[str, Any]) -> None:
        images = options.pop("images", None)
        if (texts is None) == (images is None):
            raise InputError("give either texts or `images`")
        self.hypotheses, self._truncate = take_hypotheses(options, truncate), truncate
        self.has_images = images is not None
        self.items: list[Any] = as_images(images) if self.has_images else take_texts(texts, options)
        for number, image in enumerate(self.items if self.has_images else [], 1):
            read_image(image, f"input {number}")

    @property
    def count(self) -> int:
        """Of the inputs that a server sees."""
        return len(self.items) * (len(self.hypotheses.labels) if self.hypotheses else 1)

    def require_kind(self, takes_images: bool) -> None:
        if takes_images != self.has_images:
            wanted = "images: give `images`" if takes_images else "texts: leave `images` out"
            raise InputError(f"this model takes {wanted}")

    def prepare(self, model: ClientModel) -> Prepared:
        self.require_kind(model.info.task in IMAGE_TASKS)
        lone = model.info.task == ZERO_SHOT and all(isinstance(item, str) for item in self.items)
        if self.hypotheses or lone:
            return (self.hypotheses or Hypotheses()).tokens(model, self.items)
        prepared = model.adapter.prepare(self.items, None, self._truncate)
        if model.info.task == FILL_MASK:
            require_masks(model.embedder, cast(Tokens, prepared))
        return prepared

    def answerable(self, model: ClientModel) -> Prepared:
        """As `prepare`, for a command that reads the answers too."""
        prepared = self.prepare(model)
        if model.info.task == "question-answering":
            require_contexts(cast(Tokens, prepared))
        return prepared

    def entries(
        self,
        model: ClientModel,
        prepared: Prepared,
        outputs: Outputs,
        plain: _Results | None = None,
    ) -> list[dict[str, Any]]:
        """With `plain` outputs, each has the reference's answer too."""
        spoiled = by_text(self.hypotheses, outputs.spoiled)
        entries = list(self._read(model, model.info, prepared, outputs.results, spoiled))
        if plain is None:
            entries = [
                entry | {"spoiled": lost} for entry, lost in zip(entries, spoiled, strict=True)
            ]
        else:
            theirs = self._read(model, as_plain(model.info), prepared, plain, spoiled)
            entries = [
                beside_plain(model.info, *pair) for pair in zip(entries, theirs, strict=True)
            ]
        cuts = by_text(self.hypotheses, prepared.truncated)
        return [entry | {"truncated": cut} for entry, cut in zip(entries, cuts, strict=True)]

    def _read(
        self,
        model: ClientModel,
        info: ModelInfo,
        prepared: Any,
        results: _Results,
        spoiled: list[bool],
    ) -> Iterator[dict[str, Any]]:
        results = self.hypotheses.grouped(results) if self.hypotheses else results
        for row, (logits, lost) in enumerate(zip(results, spoiled, strict=True)):
            if self.hypotheses:
                yield label_entry(self.hypotheses, info, logits, lost)
            elif info.task == FILL_MASK and logits is not None:
                ids = prepared.input_ids[row]
                entry = read_answer(info, logits[mask_rows(model.embedder, ids)])
                yield entry | {"predictions": predictions(model.embedder, ids, logits)}
            elif info.task == "question-answering":
                yield read_answer(info, logits, self.items[row], prepared.pieces[row], lost)
            else:
                yield read_answer(info, logits, spoiled=lost)
