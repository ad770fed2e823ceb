"""From a configuration alone to a Checkpoint of its width, with few layers and random weights."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import tokenizers
import torch
import transformers

from fheformer.convert.checkpoint import description
from fheformer.convert.checkpoint.in_memory import copy_module
from fheformer.convert.checkpoint.libraries import quiet_transformers, reading
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.checkpoint.repository import Repository
from fheformer.errors import CheckpointError
from fheformer.ir.tasks import EMBEDDING, GENERATION, canonical_task
from fheformer.storage.repository import MODULES
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike

_WORDS = 2048
_MOST_CONFIG_BYTES, _MOST_LAYERS = 1 << 24, 4096
_BYTES_PER_WEIGHT = 40  # of all the copies that tracing, folding and packing make


@dataclass
class StandIn:
    checkpoint: Checkpoint
    missing_layers: int  # each like its first
    vocabulary_factor: float  # the real one's size over its own


def stand_in(
    source: PathLike,
    task: str | None,
    revision: str | None,
    all_layers: bool = False,
    subfolder: PathLike | None = None,
    **hub: Any,
) -> StandIn:
    """`source` is a config.json, a folder with one, or a hub id. No weights are fetched."""
    source = os.path.expanduser(source)
    with quiet_transformers():
        files = (
            None if os.path.isfile(source) else Repository.open(source, revision, hub, subfolder)
        )
        source, options = (source, hub) if files is None else (files.source, files.options)
        with reading(source, "configuration"):
            file = os.path.join(source, "config.json") if os.path.isdir(source) else source
            if os.path.isfile(file) and os.path.getsize(file) > _MOST_CONFIG_BYTES:
                raise ValueError("it is over 16 MiB")
            config = transformers.AutoConfig.from_pretrained(
                source, **{**options, "trust_remote_code": False}
            )
            if config.is_encoder_decoder or description.takes_images(config):
                raise CheckpointError(
                    f"{source} is an encoder-decoder or a model of images, whose cost is not "
                    "predicted from a configuration: convert it, and inspect that folder"
                )
            layers, words = int(config.num_hidden_layers), int(config.vocab_size)
            own = description.task_of(config.architectures or [])
        if not (0 < layers <= _MOST_LAYERS and words > 0):
            raise CheckpointError(f"{source} has {layers} layers and {words} tokens: check them")
        if own == "feature-extraction" and files is not None and files.find(MODULES):
            own = EMBEDDING
        task = canonical_task(task or own)
        # A classifier's last layer is cheaper than the others.
        kept = layers if all_layers else min(layers, 1 if task == GENERATION else 2)
        loader = description.auto_class(task, config)
        with reading(source, "configuration"):
            _cut_down(config, kept)
            with torch.device("meta"):
                weights = loader.from_config(config).num_parameters()
        require_memory(weights * _BYTES_PER_WEIGHT, "planning one layer of this model")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            model = loader.from_config(config, dtype=torch.float32)
    names = {getattr(config, "mask_token_id", None) or _WORDS - 1: "[MASK]"}
    names[getattr(config, "pad_token_id", None) or 0] = "[PAD]"
    vocabulary = {names.get(word, str(word)): word for word in range(_WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[PAD]"))
    checkpoint = copy_module(model, tokenizer, task)
    checkpoint.tokenizer.mask_token = "[MASK]"
    checkpoint.source = source
    return StandIn(checkpoint, layers - kept, words / _WORDS)


def _cut_down(config: Any, layers: int) -> None:
    config.num_hidden_layers, config.vocab_size = layers, _WORDS
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    for name in ("pad_token_id", "bos_token_id", "eos_token_id", "mask_token_id"):
        if getattr(config, name, None) not in (None, *range(_WORDS)):
            setattr(config, name, None)
