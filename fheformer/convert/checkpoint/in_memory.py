"""A Checkpoint from a torch.nn.Module that the user holds, which is never changed."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
import transformers

from fheformer.convert.checkpoint import description, wrappers
from fheformer.convert.checkpoint.description import MULTI_LABEL
from fheformer.convert.checkpoint.ending import find_ending
from fheformer.convert.checkpoint.images import ImageCheckpoint, load_processor
from fheformer.convert.checkpoint.libraries import failing_as, quiet_transformers, reading
from fheformer.convert.checkpoint.loading import load_checkpoint
from fheformer.convert.checkpoint.plain import Checkpoint, require_finite
from fheformer.convert.checkpoint.tokenizer import given_tokenizer
from fheformer.errors import CheckpointError, FHEFormerError, InputError, UnsupportedModelError
from fheformer.inputs.adapter import Prepared
from fheformer.inputs.patches import Pixels
from fheformer.inputs.tokens import Tokens
from fheformer.ir.scores import FUNCTIONS, unit_length
from fheformer.ir.tasks import (
    CLASSIFIERS,
    EMBEDDING,
    FEATURES,
    FILL_MASK,
    GENERATION,
    IMAGE_TASKS,
    OWN_POOLING,
    TASKS,
    canonical_task,
    check_pooling,
)

_WORDS = 32  # the first ids, which any table of embeddings has
_SHORT = 4  # tokens of the example, where no length is given
_ANSWER_SHAPES = "[batch, tokens, 2], or start and end logits of [batch, tokens]"
_FEATURE_SHAPES = "[batch, features] or [batch, tokens, features]"
_PROBLEM_TYPES = ("single_label_classification", MULTI_LABEL, "regression")


def copy_module(
    module: Any,
    tokenizer: Any,
    task: str | None = None,
    *,
    pooling: str | None = None,
    normalize: bool | None = None,
    labels: Sequence[str] | None = None,
    problem_type: str | None = None,
    max_length: int | None = None,
    image_processor: Any = None,
    **hub: Any,
) -> Checkpoint:
    """Copy `module`, and run it once at `max_length` to learn the shape of its output."""
    name = type(module).__name__
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"a model is a hub id, a folder or a torch.nn.Module, but this is {name}")
    source = f"{name} (in memory)"
    if wrappers.is_from("sentence_transformers", module):
        if problem_type is not None:
            raise InputError(f"{name} has an activation of its own: leave problem_type out")
        options = {"pooling": pooling, "normalize": normalize, "tokenizer": tokenizer, **hub}
        found = _saved_and_loaded(module, source, task, options)
        return replace(found, labels=_choose_labels(found.task, labels, found.labels))
    is_adapted = wrappers.is_peft_model(module)
    task = _choose_task(module.get_base_model() if is_adapted else module, task)
    if tokenizer is None and task not in IMAGE_TASKS:
        raise InputError(f"{name} needs its tokenizer: pass tokenizer=")
    check_pooling(task, pooling, normalize)
    if problem_type is not None and (problem_type not in _PROBLEM_TYPES or task not in CLASSIFIERS):
        raise InputError(
            f"problem_type goes with text-classification, and is one of {', '.join(_PROBLEM_TYPES)}"
        )
    model = _float32_copy(module, source)
    known: dict[str, Any] = {"pooling": pooling, "normalize": bool(normalize), "in_memory": True}
    with quiet_transformers():
        if task in IMAGE_TASKS:
            known["processor"] = load_processor(
                image_processor, {**hub, "trust_remote_code": False}
            )
            draft: Checkpoint = ImageCheckpoint(model, None, task, source, 0, **known)
        else:
            tokenizer = given_tokenizer(tokenizer, hub)
            positions = description.max_positions(model, tokenizer)
            draft = Checkpoint(model, tokenizer, task, source, positions, **known)
    example = _example(draft, max_length)
    if is_adapted:
        draft = _merged(draft, example)
    if task in FEATURES and _is_stock(draft.model):
        draft = replace(draft, model=draft.model.base_model)
    per_token, outputs = _measure_output(draft, example)
    if task.endswith("classification"):
        draft = _as_classifier(draft, example, outputs, problem_type)
    else:
        draft.labels = description.labels(task, None, outputs)
    if task in FEATURES and not (_is_stock(draft.model) or pooling or normalize is False):
        is_pooled_later = task == EMBEDDING and per_token
        draft = draft if is_pooled_later else _with_client_ending(draft, example)
    if task in FEATURES and not per_token:
        draft.pooling = pooling or OWN_POOLING
    elif task == EMBEDDING:
        draft.pooling = draft.usual_pooling()
    return replace(draft, labels=_choose_labels(task, labels, draft.labels))


def _saved_and_loaded(module: Any, source: str, task: str | None, options: Any) -> Checkpoint:
    """sentence-transformers states in its files all that it does around its model."""
    if not type(module).__module__.startswith("sentence_transformers."):
        raise CheckpointError(
            f"{source} is a subclass, whose encode or predict may do anything. If it does what "
            "its parent's does, save it and give the folder"
        )
    with tempfile.TemporaryDirectory() as folder:
        with quiet_transformers(), reading(source, "modules"):
            module.save(folder, create_model_card=False)
        try:
            found = load_checkpoint(folder, task, **options)
        except FHEFormerError as error:
            raise type(error)(str(error).replace(folder, source)) from error
        # The weights may still be mapped from the folder's files.
        return replace(found, model=copy.deepcopy(found.model), source=source, in_memory=True)


def _merged(draft: Checkpoint, example: Prepared) -> Checkpoint:
    own = description.task_of([type(draft.model.get_base_model()).__name__], draft.config)
    if draft.task in FEATURES and own not in FEATURES:
        return replace(draft, model=wrappers.merged(draft.model, draft.source))  # less its head
    before = draft.reference(example)
    found = replace(draft, model=wrappers.merged(draft.model, draft.source))
    if not np.allclose(found.reference(example), before, atol=1e-3 * max(1, np.abs(before).max())):
        raise CheckpointError(
            f"{draft.source} answers otherwise once its adapter is merged: enable the adapter, "
            "or pass what its merge_and_unload() or unload() returns"
        )
    return found


def _with_client_ending(draft: Checkpoint, example: Prepared) -> Checkpoint:
    """Leave the last normalisation or softmax of some features to the client."""
    functions = {"normalize": unit_length} | ({} if draft.normalize else FUNCTIONS)
    ending, _ = find_ending(partial(draft.reference, example), functions)
    if ending is None:
        return draft
    if ending.function == "normalize":
        return replace(draft, ending=ending, normalize=True)
    return replace(draft, ending=ending, output_function=ending.function)


def _as_classifier(
    draft: Checkpoint, example: Prepared, outputs: int, problem_type: str | None
) -> Checkpoint:
    """Add the labels, and what the outputs mean."""
    ending, is_score = None, False
    if not _is_stock(draft.model):
        ending, is_score = find_ending(partial(draft.reference, example), FUNCTIONS)
    draft, inner = replace(draft, ending=ending), description.backbone(draft.model)
    # A backbone's configuration does not name the outputs of a head that the user has put on it.
    names_them = inner is draft.model or (
        inner is not None and wrappers.passes_logits_on(inner, partial(draft.reference, example))
    )
    if problem_type is None and getattr(draft.config, "num_labels", None) == outputs:
        problem_type = draft.config.problem_type
    if is_score and ending is None and problem_type == MULTI_LABEL:
        raise UnsupportedModelError(
            f"{draft.source} is multi-label and returns neither logits nor their plain sigmoid, so "
            "nothing says which labels apply: return one or the other"
        )
    scores = "none" if is_score else description.score_function(draft.task, problem_type, outputs)
    if ending is not None:
        scores = ending.function.removeprefix("log_")
    ends_in = scores if ending is not None and problem_type in (None, MULTI_LABEL) else None
    return replace(
        draft,
        labels=description.labels(draft.task, draft.config if names_them else None, outputs),
        score_function=scores,
        multi_label=description.is_multi_label(draft.task, problem_type, outputs, ends_in),
        output_function="none" if ending is None else ending.function,
    )


def _is_stock(module: torch.nn.Module) -> bool:
    """Say whether this is one of Transformers' classes, whose name tells its head."""
    is_model = isinstance(module, transformers.PreTrainedModel)
    return is_model and type(module).__module__.startswith("transformers.")


def _choose_task(module: torch.nn.Module, task: str | None) -> str:
    name = type(module).__name__
    if not _is_stock(module):
        if task is None:
            raise InputError(f"say what {name} is for: pass task= with one of {', '.join(TASKS)}")
        return canonical_task(task)
    own = description.task_of([name], module.config)
    task = own if task is None else canonical_task(task)
    if task not in (own, *FEATURES) and not name.endswith(TASKS[task]):
        raise InputError(
            f"{name} has no head for {task}: load it with AutoModel{TASKS[task]}, or pass "
            f"task={own!r}"
        )
    return task


def _float32_copy(module: torch.nn.Module, source: str) -> torch.nn.Module:
    remedy = "Load its weights, and remove whatever copy.deepcopy cannot copy"
    with failing_as(CheckpointError, f"cannot copy {source} to the CPU", remedy):
        model = copy.deepcopy(module).cpu().float()
    require_finite(model, source)
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config.use_cache = False
    return model.eval().requires_grad_(False)


def _example(checkpoint: Checkpoint, max_length: int | None) -> Prepared:
    if isinstance(checkpoint, ImageCheckpoint):
        pixels = np.random.default_rng(0).normal(size=(3, 3, *checkpoint.preprocessing.crop))
        return Pixels(
            pixels.astype(np.float32), np.ones((3, checkpoint.length_for(max_length)), np.int64)
        )
    tokenizer = checkpoint.tokenizer
    if "attention_mask" not in checkpoint.input_names and tokenizer.pad_token_id is None:
        raise InputError(
            f"{type(checkpoint.model).__name__} takes no attention_mask, and its tokenizer has no "
            "padding token, so nothing marks the padding: add one or the other"
        )
    # A module may take only its own length. A length that is unusable is reported by the trace.
    usable = isinstance(max_length, Integral) and 2 <= max_length <= checkpoint.max_positions
    ones = np.ones((3, int(max_length or 0) if usable else _SHORT), dtype=np.int64)
    words = np.setdiff1d(np.arange(min(len(tokenizer), _WORDS)), [tokenizer.pad_token_id or 0])
    ids = np.random.default_rng(0).choice(words, ones.shape)
    ids[:, -1] = [ids[:, -1], *checkpoint.special_ids[1]][-1]  # by which some models classify
    return Tokens(ids, 0 * ones, ones, np.zeros(len(ones), bool), source_ids=ids, source_mask=ones)


def _measure_output(checkpoint: Checkpoint, example: Prepared) -> tuple[bool, int]:
    """Return whether there is an output for each token, and its width."""
    shape, ones = checkpoint.reference(example).shape, example.attention_mask
    per_input, per_token = shape[:-1] == ones.shape[:1], shape[:-1] == ones.shape
    fits, needed = {
        **dict.fromkeys(CLASSIFIERS, (per_input, "[batch, labels]")),
        "token-classification": (per_token, "[batch, tokens, labels]"),
        "question-answering": (per_token and shape[-1] == 2, _ANSWER_SHAPES),
        **dict.fromkeys((GENERATION, FILL_MASK), (per_token, "[batch, tokens, vocabulary]")),
        **dict.fromkeys(FEATURES, (per_input or per_token, _FEATURE_SHAPES)),
    }[checkpoint.task]
    if not fits:
        raise InputError(
            f"{checkpoint.source} returns {list(shape)} for a batch of {list(ones.shape)} tokens, "
            f"but {checkpoint.task} needs {needed}: pass another task"
        )
    return per_token, shape[-1]


def _choose_labels(task: str, given: Sequence[str] | None, default: list[str]) -> list[str]:
    if given is None:
        return default
    if not task.endswith("classification"):
        raise InputError(f"labels name the outputs of a classifier: leave them out for {task}")
    is_list = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    if not is_list or len(given) != len(default):
        raise InputError(
            f"labels must be a list of {len(default)} strings, one for each output, but is "
            f"{given!r:.80}"
        )
    return list(given)
