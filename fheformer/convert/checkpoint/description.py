"""What a model's outputs mean and how long its inputs may be. `config` is None if it has none."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from fheformer.ir.tasks import (
    CLASSIFIERS,
    FILL_MASK,
    GENERATION,
    IMAGE_FEATURES,
    TASKS,
    UNLABELLED,
    is_for_images,
)

MULTI_LABEL = "multi_label_classification"
_UNLIMITED = 1 << 20


def task_of(class_names: list[str], config: Any = None) -> str:
    """A masked language model is most often wanted for its features."""
    generating = ["LMHeadModel"]  # as older decoders are named
    generating += ["ForConditionalGeneration"] * bool(getattr(config, "is_encoder_decoder", False))
    if any(name.endswith(tuple(generating)) for name in class_names):
        return GENERATION
    for task, head in TASKS.items():
        if head and task != FILL_MASK and any(name.endswith(head) for name in class_names):
            return task
    return IMAGE_FEATURES if takes_images(config) else "feature-extraction"


def takes_images(config: Any) -> bool:
    return is_for_images(dir(config))


def auto_class(task: str, config: Any) -> Any:
    """Return the class of Transformers that builds this task's model."""
    if task == GENERATION and config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if not TASKS[task] and any(str(x).endswith("EncoderModel") for x in config.architectures or []):
        return transformers.AutoModelForTextEncoding
    return getattr(transformers, f"AutoModel{TASKS[task]}")


def labels(task: str, config: Any, outputs: int) -> list[str]:
    if task in UNLABELLED:
        return []
    if task == "question-answering":
        return ["start", "end"]
    names = config.id2label if config is not None and config.num_labels == outputs else {}
    return [str(names.get(i, f"LABEL_{i}")) for i in range(outputs)]


def score_function(task: str, problem_type: str | None, outputs: int) -> str:
    if task not in CLASSIFIERS:
        return "softmax" if task == "token-classification" else "none"
    if problem_type == "regression":
        return "none"
    return "sigmoid" if problem_type == MULTI_LABEL or outputs == 1 else "softmax"


def is_multi_label(task: str, problem_type: str | None, outputs: int, ending: str | None) -> bool:
    by_ending = ending == "sigmoid" or (problem_type == MULTI_LABEL and ending != "softmax")
    return task in CLASSIFIERS and outputs > 1 and by_ending


def backbone(model: torch.nn.Module) -> Any:
    """Return the outermost Transformers model in `model`, or None."""
    return next((m for m in model.modules() if isinstance(m, transformers.PreTrainedModel)), None)


def max_positions(model: torch.nn.Module, tokenizer: Any) -> int:
    model = backbone(model)
    rows = None if model is None else getattr(model.config, "max_position_embeddings", None)
    if rows is None or rows < 0:
        return int(min(tokenizer.model_max_length, _UNLIMITED))
    for module in model.modules():
        is_table = isinstance(module, torch.nn.Embedding) and module.num_embeddings == rows
        if is_table and module.padding_idx is not None:
            if module is model.get_input_embeddings():
                continue
            # A position table with a padding row numbers the tokens from the row after it.
            return int(rows - module.padding_idx - 1)
    return int(rows)
