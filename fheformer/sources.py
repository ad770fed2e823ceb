"""Plain models: the one to convert, and those that a converted model is compared with.

The functions import torch, which opening a converted folder does not need.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from fheformer.convert.options import ConversionOptions
from fheformer.errors import CheckpointError, InputError
from fheformer.ir.tasks import OWN_POOLING, canonical_task, check_pooling, serves
from fheformer.storage import origins
from fheformer.storage.model_files import ClientModel
from fheformer.storage.model_info import ModelInfo
from fheformer.system.paths import PathLike

if TYPE_CHECKING:
    import torch

    from fheformer.convert.checkpoint.plain import Checkpoint

Source: TypeAlias = "PathLike | torch.nn.Module"


def load_source(model: Source, options: ConversionOptions) -> Checkpoint:
    from fheformer.convert.checkpoint.in_memory import copy_module

    common = {"pooling": options.pooling, "normalize": options.normalize, **options.hub}
    common |= {"task": options.task, "tokenizer": options.tokenizer}
    if not isinstance(model, str | os.PathLike):
        common |= {"labels": options.labels, "problem_type": options.problem_type}
        return copy_module(model, max_length=options.max_length, **common)
    if options.labels is not None or options.problem_type is not None:
        raise InputError(
            f"labels and problem_type go with a module: those of {model} are in its config.json"
        )
    return load_plain(model, revision=options.revision, **common)


def load_plain(model: PathLike, task: str | None = None, **options: Any) -> Checkpoint:
    """Load a student's folder, or any checkpoint that Transformers loads."""
    from fheformer.convert.checkpoint.loading import load_checkpoint
    from fheformer.distill.files import as_checkpoint, is_student

    if not is_student(model):
        return load_checkpoint(model, task, **options)
    student, pooling = as_checkpoint(model), options.get("pooling")
    same_task = not task or serves(student.task, student.pooling, canonical_task(task))
    if not same_task or pooling not in (None, student.pooling):
        raise InputError(
            f"{model} is a student for {student.task}: leave `task` and `pooling` out, or distil "
            "again with them"
        )
    if options.get("tokenizer") is not None:
        raise InputError(f"{model} is a student, with its own tokenizer: leave tokenizer out")
    if options.get("normalize") is not None:
        student.normalize = options["normalize"]
    check_pooling(student.task, None, student.normalize)
    return student


@dataclass
class References:
    """Loads plain models for a converted one's task and pooling, and keeps its own source."""

    info: ModelInfo
    half: ClientModel
    source: Checkpoint | None
    hub: Mapping[str, Any]

    def load(self, model: Source | None) -> Checkpoint:
        checkpoint = self._own() if model is None else self._load(model)
        checkpoint.require_like(self.half.embedder, *self.half.wiring.results.shape)
        return checkpoint

    def _own(self) -> Checkpoint:
        if self.source is None:
            if self.info.in_memory:
                raise CheckpointError(
                    f"this model was converted from {self.info.source}, which cannot be loaded "
                    "again: in Python, pass that module as the model to compare with"
                )
            if origins.is_unresolved(self.info.source):
                raise CheckpointError(
                    "this model was converted from a local checkpoint, whose path only the "
                    "machine that converted it keeps: give that checkpoint to compare with"
                )
            self.source = self._load(self.info.source, self.info.revision)
        return self.source

    def _load(self, model: Source, revision: str | None = None) -> Checkpoint:
        from fheformer.convert.checkpoint.tokenizer import stand_in_tokenizer

        info, own, tokenizer = self.info, self.source, None
        if info.given_tokenizer or not isinstance(model, str | os.PathLike):
            # The user's own is not saved, so after that the client's stands in for it.
            tokenizer = stand_in_tokenizer(self.half.embedder) if own is None else own.tokenizer
        options = ConversionOptions(
            task=info.task,
            tokenizer=tokenizer,
            pooling=None if info.pooling == OWN_POOLING else info.pooling,
            max_length=info.max_length,
            revision=revision,
            **self.hub,
        )
        plain = load_source(model, options)
        if plain.ending is None:
            plain.output_function = info.output_function
        return plain
