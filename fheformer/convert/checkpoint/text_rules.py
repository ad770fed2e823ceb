"""How a decoder's texts begin and end, as its checkpoint and its tokenizer say."""

from __future__ import annotations

from typing import Any

import torch

from fheformer.convert.checkpoint.description import backbone


def text_rules(model: torch.nn.Module, tokenizer: Any) -> dict[str, Any]:
    """Return a decoder's fields of ModelInfo."""
    stops = getattr(getattr(backbone(model), "generation_config", None), "eos_token_id", None)
    stops = tokenizer.eos_token_id if stops is None else stops
    if isinstance(template := tokenizer.chat_template, dict):
        template = template.get("default")
    named = tokenizer.special_tokens_map.items()
    return {
        "stop_ids": [i for i in (stops if isinstance(stops, list) else [stops]) if i is not None],
        "chat_template": template or "",
        "special_tokens": {name: token for name, token in named if isinstance(token, str)},
    }
