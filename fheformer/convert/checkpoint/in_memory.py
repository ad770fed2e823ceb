"""A Checkpoint from a torch.nn.Module that the user holds, which is never changed."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
import transformers

from fheformer.convert.checkpoint import description
from fheformer.convert.checkpoint.hub import quiet_transformers
from fheformer.convert.checkpoint.plain import Checkpoint, require_finite
from fheformer.convert.checkpoint.tokenizer import given_tokenizer
from fheformer.errors import CheckpointError, InputError, first_line
from fheformer.runtime.embedder import Tokens
from fheformer.runtime.tasks import GENERATION, OWN_POOLING, TASKS, canonical_task, check_pooling

_SHORT = 4  # tokens of the example, where no length is given
_SHAPES = {
    "text-classification": "[batch, labels]",
    "token-classification": "[batch, tokens, labels]",
    "question-answering": "[batch, tokens, 2], or start and end logits of [batch, tokens]",
    GENERATION: "[batch, tokens, vocabulary]",
    "feature-extraction": "[batch, features] or [batch, tokens, features]",
}


def copy_module(
    module: Any,
    tokenizer: Any,
    task: str | None = None,
    *,
    pooling: str | None = None,
    normalize: bool = False,
    labels: Sequence[str] | None = None,
    max_length: int | None = None,
    **hub: Any,
) -> Checkpoint:
    """Copy `module`, and run it once at `max_length` to learn the shape of its output."""
    name = type(module).__name__
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"a model is a hub id, a folder or a torch.nn.Module, but this is {name}")
    if tokenizer is None:
        raise InputError(f"{name} needs its tokenizer: pass tokenizer=")
    task = _choose_task(module, task)
    check_pooling(task, pooling, normalize)
    if task == "feature-extraction" and _is_stock(module):
        module = module.base_model
    source = f"{name} (in memory)"
    model = _float32_copy(module, source)
    with quiet_transformers():
        tokenizer = given_tokenizer(tokenizer, hub)
    draft = Checkpoint(
        model=model,
        tokenizer=tokenizer,
        task=task,
        labels=[],
        score_function="none",
        source=source,
        revision=None,
        max_positions=description.max_positions(model, tokenizer),
        pooling=pooling,
        normalize=normalize,
        in_memory=True,
    )
    if "attention_mask" not in draft.input_names and tokenizer.pad_token_id is None:
        raise InputError(
            f"{name} takes no attention_mask, and its tokenizer has no padding token, so nothing "
            "marks the padding: add one or the other"
        )
    per_token, outputs = _measure_output(draft, max_length)
    # A backbone's configuration says nothing of a head that the user has put on it.
    config = draft.config if isinstance(model, transformers.PreTrainedModel) else None
    is_embedding = task == "feature-extraction" and not per_token
    return replace(
        draft,
        labels=_choose_labels(task, labels, description.labels(task, config, outputs)),
        score_function=description.score_function(task, config, outputs),
        pooling=(pooling or OWN_POOLING) if is_embedding else None,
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
    own = description.task_of([name])
    task = own if task is None else canonical_task(task)
    if task not in (own, "feature-extraction"):
        raise InputError(
            f"{name} has no head for {task}: load it with AutoModel{TASKS[task]}, or pass "
            f"task={own!r}"
        )
    return task


def _float32_copy(module: torch.nn.Module, source: str) -> torch.nn.Module:
    try:
        model = copy.deepcopy(module).cpu().float()
    except MemoryError:
        raise
    except Exception as error:  # a module may hold anything
        raise CheckpointError(
            f"cannot copy {source} to the CPU: {first_line(error)}. Load its weights, and remove "
            "whatever copy.deepcopy cannot copy"
        ) from error
    require_finite(model, source)
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config.use_cache = False
    return model.eval().requires_grad_(False)


def _measure_output(checkpoint: Checkpoint, max_length: int | None) -> tuple[bool, int]:
    """Return whether there is an output for each token, and its width."""
    # A module may take only its own length. A length that is unusable is reported by the trace.
    usable = isinstance(max_length, Integral) and 2 <= max_length <= checkpoint.max_positions
    ones = np.ones((3, int(max_length or 0) if usable else _SHORT), dtype=np.int64)
    word = int(checkpoint.tokenizer.pad_token_id in (None, 0))  # any id but the padding's
    shape = checkpoint.reference(Tokens(word * ones, 0 * ones, ones, np.zeros(3, bool))).shape
    per_input, per_token = shape[:-1] == ones.shape[:1], shape[:-1] == ones.shape
    fits = {
        "text-classification": per_input,
        "token-classification": per_token,
        "question-answering": per_token and shape[-1] == 2,
        GENERATION: per_token,
        "feature-extraction": per_input or per_token,
    }
    if not fits[checkpoint.task]:
        raise InputError(
            f"{checkpoint.source} returns {list(shape)} for a batch of {list(ones.shape)} tokens, "
            f"but {checkpoint.task} needs {_SHAPES[checkpoint.task]}: pass another task"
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
