"""Plain models: the one to convert, and those that a converted model is compared with.

The functions import torch, which opening a converted folder does not need.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from fheformer.convert.options import ConversionOptions
from fheformer.errors import CheckpointError, InputError, MissingPackageError
from fheformer.inputs.columns import Text
from fheformer.ir.tasks import IMAGE_TASKS, canonical_task, check_pooling, is_for_images, serves
from fheformer.storage.repository import CONFIG, RepositoryFiles
from fheformer.system.packages import require_converter
from fheformer.system.paths import PathLike

if TYPE_CHECKING:
    import torch

    from fheformer.convert.checkpoint.plain import Checkpoint

Source: TypeAlias = "PathLike | torch.nn.Module | Checkpoint"


def load_source(model: Source, options: ConversionOptions) -> Checkpoint:
    require_converter("loading a plain model")
    from fheformer.convert.checkpoint.in_memory import copy_module
    from fheformer.convert.checkpoint.plain import Checkpoint

    if isinstance(model, Checkpoint):
        return model
    common = {"pooling": options.pooling, "normalize": options.normalize, **options.hub}
    common |= {"task": options.task, "tokenizer": options.tokenizer}
    common |= {"image_processor": options.image_processor}
    if not isinstance(model, str | os.PathLike):
        if options.subfolder is not None:
            raise InputError("`subfolder` goes with a checkpoint, and not a module: leave it out")
        common |= {"labels": options.labels, "problem_type": options.problem_type}
        return copy_module(model, max_length=options.max_length, **common)
    if options.labels is not None or options.problem_type is not None:
        raise InputError(
            f"labels and problem_type go with a module: those of {model} are in its config.json"
        )
    return load_plain(model, revision=options.revision, subfolder=options.subfolder, **common)


def takes_images(model: Source, options: ConversionOptions) -> bool | None:
    """Tell without loading any weights. None leaves it, and any error, to the conversion."""
    if options.task is not None:
        return canonical_task(options.task) in IMAGE_TASKS
    if not isinstance(model, str | os.PathLike):
        return options.image_processor is not None
    try:
        where = options.revision, options.hub, options.subfolder
        path = RepositoryFiles.open(os.path.expanduser(model), *where).find(CONFIG)
        config = path and json.loads(path.read_bytes())
    except (CheckpointError, OSError, ValueError, RecursionError):
        return None
    return is_for_images(config) if isinstance(config, dict) else None


def count_windows(
    model: Source, options: ConversionOptions, texts: Iterable[Text], stride: int | None
) -> int:
    """Say how many inputs the texts make, before any conversion. For pairs it is an estimate."""
    plain = load_source(model, options)
    length = plain.length_for(options.max_length)
    width = length - plain.tokenizer.num_special_tokens_to_add()
    step = max(width - (width // 4 if stride is None else stride), 1)
    whole = (" ".join(text) if isinstance(text, tuple) else str(text) for text in texts)
    counts = (len(plain.tokenizer(text, verbose=False)["input_ids"]) for text in whole)
    return sum(1 + max(math.ceil((count - length) / step), 0) for count in counts)


def load_plain(model: PathLike, task: str | None = None, **options: Any) -> Checkpoint:
    """Load a student's folder, or any checkpoint that Transformers loads."""
    require_converter("loading a plain model")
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


@contextmanager
def optional_comparison(notes: list[str], required: bool = False) -> Iterator[None]:
    """A plain model that cannot be had costs only a note, unless the comparison is `required`."""
    try:
        yield
    except MissingPackageError:
        if required:
            raise
        notes.append("Nothing to compare with: a plain model needs `pip install fheformer`.")
    except CheckpointError as error:
        if required:
            raise
        notes.append(f"Nothing to compare with; pass `reference=MODEL`. Cause: {error}")
