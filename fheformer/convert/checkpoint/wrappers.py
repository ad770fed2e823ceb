"""What a module that wraps a Transformers model inherits from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from fheformer.convert.checkpoint.libraries import failing_as
from fheformer.errors import CheckpointError


def is_from(library: str, module: object) -> bool:
    """Say whether this is one of a library's classes, without importing the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(module).__mro__)


def is_peft_model(module: torch.nn.Module) -> bool:
    return type(module).__module__.startswith("peft.") and hasattr(module, "get_base_model")


def merged(model: Any, source: str) -> torch.nn.Module:
    """Return a PEFT model's base with the adapter in its weights, where it costs no depth."""
    remedy = "Use one that changes the weights, such as LoRA"
    with failing_as(CheckpointError, f"cannot merge the adapter of {source}", remedy):
        return model.merge_and_unload()


def passes_logits_on(inner: transformers.PreTrainedModel, run: Callable[[], np.ndarray]) -> bool:
    """Say whether `run` returns the logits of `inner`, or a rising straight line of them."""
    seen: list[Any] = []
    with inner.register_forward_hook(lambda _, __, returned: seen.append(returned)):
        outputs = run()
    if len(seen) != 1:
        return False
    logits: Any = seen[0][0] if isinstance(seen[0], tuple) else getattr(seen[0], "logits", None)
    if not torch.is_tensor(logits) or logits.numel() != outputs.size:
        return False
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(logits.numpy().ravel(), outputs.ravel())[0, 1] > 1 - 1e-6)
