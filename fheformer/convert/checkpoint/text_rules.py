"""How a decoder's texts begin, go on and end, as its checkpoint and its tokenizer say."""

from __future__ import annotations

import json
import re
from dataclasses import fields
from typing import Any

import torch
from transformers import GenerationConfig

from fheformer.convert.checkpoint.description import backbone
from fheformer.runtime.generation.rules import Rules

# These change speed, what else is returned, the length that callers give, or a search that another
# setting must turn on. Any other setting is kept, and generation follows or refuses it.
_BESIDE_THE_CHOICE = re.compile(
    r"_.*|transformers_version|(pad|bos|eos|decoder_start)_token_id|do_sample|max_length"
    r"|max_new_tokens|.*(cache|compile|assistant|lookbehind).*|output_.*|return_dict_in_generate"
    r"|prompt_lookup_num_tokens|max_matching_ngram_size|speculation_type|use_mtp|low_memory"
    r"|prefill_chunk_size|continuous_batching_config|renormalize_logits|remove_invalid_values"
    r"|early_stopping|length_penalty|num_beam_groups|diversity_penalty"
)
_OFF_AT_ONE = (
    "num_beams",
    "num_return_sequences",
    "typical_p",
    "guidance_scale",
    "encoder_repetition_penalty",
)


def text_rules(model: torch.nn.Module, tokenizer: Any) -> dict[str, Any]:
    """Return a decoder's fields of ModelInfo."""
    config = getattr(backbone(model), "generation_config", None) or GenerationConfig()
    stops = tokenizer.eos_token_id if config.eos_token_id is None else config.eos_token_id
    if isinstance(template := tokenizer.chat_template, dict):
        template = template.get("default")
    named = tokenizer.special_tokens_map.items()
    return {
        "stop_ids": [i for i in (stops if isinstance(stops, list) else [stops]) if i is not None],
        "chat_template": template or "",
        "special_tokens": {name: token for name, token in named if isinstance(token, str)},
        "sampling": _sampling(config),
    }


def _sampling(config: GenerationConfig) -> dict[str, Any]:
    """Return those of Transformers' settings that `config` turns on."""
    known, followed = vars(GenerationConfig()), {each.name for each in fields(Rules)}
    off = dict.fromkeys(_OFF_AT_ONE, 1)
    return {
        name: value
        for name, value in json.loads(config.to_json_string()).items()
        if name in known and value is not None and not _BESIDE_THE_CHOICE.fullmatch(name)
        if name in followed or name.endswith("token_id") or value not in (off.get(name, 0), [], {})
    }
