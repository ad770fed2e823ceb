"""What a model's outputs mean and how long its inputs may be. `config` is None if it has none."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from fheformer.ir.tasks import GENERATION, TASKS, UNLABELLED

MULTI_LABEL = "multi_label_classification"
_UNLIMITED = 1 << 20


def task_of(class_names: list[str]) -> str:
    if any(name.endswith("LMHeadModel") for name in class_names):  # as older decoders are named
        return GENERATION
    for task, head in TASKS.items():
        if any(name.endswith(head) for name in class_names):
            return task
    return "feature-extraction"


def labels(task: str, config: Any, outputs: int) -> list[str]:
    if task in UNLABELLED:
        return []
    if task == "question-answering":
        return ["start", "end"]
    names = config.id2label if config is not None and config.num_labels == outputs else {}
    return [str(names.get(i, f"LABEL_{i}")) for i in range(outputs)]


def score_function(task: str, problem_type: str | None, outputs: int) -> str:
    if task != "text-classification":
        return "softmax" if task == "token-classification" else "none"
    if problem_type == "regression":
        return "none"
    return "sigmoid" if problem_type == MULTI_LABEL or outputs == 1 else "softmax"


def is_multi_label(task: str, problem_type: str | None, outputs: int, ending: str | None) -> bool:
    by_ending = ending == "sigmoid" or (problem_type == MULTI_LABEL and ending != "softmax")
    return task == "text-classification" and outputs > 1 and by_ending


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
