"""What to tell someone whose model does not convert."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.ir.tasks import GENERATION, IMAGE_TASKS

FOR_TABLES = "(only with `activation='lut'`)"
_MANUAL = "docs/models.md lists the operations and the families that convert."
# Each kind of model, by the names of its operations or of its modules.
_KINDS = {
    r"topk|grouped_mm|\bexperts?\b|\brouter\b": (
        "This is a mixture of experts, and choosing one would show the server something of the "
        "text. Use a dense model of its family."
    ),
    r"mamba|\bssm\b|rwkv|recurrent|linear_attn|\b(lstm|gru|rnn)": (
        "This model carries a state from token to token. Use one with softmax attention."
    ),
    r"\b(amax|max|adaptive_max_pool1d|max_pool1d)\b": (
        "A maximum does not convert. Pool by the masked mean, the first token or the last."
    ),
    r"as_strided|unfold|im2col|query_global": (
        "This model cuts its text into overlapping chunks. For local attention use one that masks "
        "its scores, such as ModernBERT."
    ),
}


def advice(checkpoint: Checkpoint, problems: Iterable[str] = ()) -> str:
    """`problems` are the lines that name the operations at fault, and their modules."""
    lines = list(problems)
    if lines and all(FOR_TABLES in line for line in lines):
        return "Pass `activation='lut'`, which takes any function of each element."
    found = " ".join(lines or (name for name, _ in checkpoint.model.named_modules()))
    if checkpoint.task in IMAGE_TASKS:
        return "Only attention over all of an image's patches converts. Use ViT or DINOv2."
    if kind := next((text for pattern, text in _KINDS.items() if re.search(pattern, found)), None):
        return kind
    if checkpoint.task == GENERATION and "sees later tokens" in found:
        return "It is an encoder, and cannot generate: pass another `task`."
    if "padding" in found and "attention_mask" not in checkpoint.input_names:
        return "To be given the mask, forward must take a parameter named attention_mask."
    return _MANUAL
