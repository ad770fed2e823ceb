"""Loading a Hugging Face checkpoint from a folder or the hub."""

from __future__ import annotations

import os
from typing import Any

import torch
import transformers

from fheformer.convert.checkpoint import description
from fheformer.convert.checkpoint.hub import locate, quiet_transformers, reading, some
from fheformer.convert.checkpoint.plain import Checkpoint, require_finite
from fheformer.convert.checkpoint.tokenizer import given_tokenizer, load_tokenizer
from fheformer.errors import CheckpointError
from fheformer.runtime.tasks import TASKS, canonical_task, check_pooling


def load_checkpoint(
    source: str | os.PathLike[str],
    task: str | None = None,
    *,
    pooling: str | None = None,
    normalize: bool = False,
    tokenizer: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
) -> Checkpoint:
    """Load a hub id or a folder. Without `task`, a model with no known head extracts features."""
    task = None if task is None else canonical_task(task)
    source = os.path.expanduser(source)
    hub: dict[str, Any] = {
        "token": token,
        "cache_dir": None if cache_dir is None else os.fspath(cache_dir),
        "local_files_only": local_files_only,
    }
    with quiet_transformers():
        commit = locate(source, revision, hub)
        # Every file then comes from one commit, even if the branch moves meanwhile.
        options = {**hub, "revision": commit, "trust_remote_code": False}
        with reading(source, "configuration"):
            config = transformers.AutoConfig.from_pretrained(source, **options)
        task = task or description.task_of(config.architectures or [])
        check_pooling(task, pooling, normalize)
        model = _load_model(source, task, pooling, config, options)
        given = tokenizer is not None
        tokenizer = given_tokenizer(tokenizer, hub) if given else load_tokenizer(source, options)
    return Checkpoint(
        model=model,
        tokenizer=tokenizer,
        task=task,
        labels=description.labels(task, model.config, model.config.num_labels),
        score_function=description.score_function(task, model.config, model.config.num_labels),
        source=source,
        revision=commit,
        max_positions=description.max_positions(model, tokenizer),
        pooling=pooling,
        normalize=normalize,
        given_tokenizer=given,
    )


def _load_model(
    source: str, task: str, pooling: str | None, config: Any, options: dict[str, Any]
) -> torch.nn.Module:
    loader = getattr(transformers, f"AutoModel{TASKS[task]}")
    config.use_cache = False
    with reading(source, f"{task} weights"):
        model, report = loader.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
            **options,
        )
    misshapen = sorted(name for name, *_ in report["mismatched_keys"])
    if misshapen:
        raise CheckpointError(
            f"in {source}, the shapes of {some(misshapen)} do not match config.json for {task}. "
            "Check --task, or download or save the checkpoint again"
        )
    missing = sorted(report["missing_keys"])
    if task == "feature-extraction":
        # The last hidden state does not pass through the pooler.
        pooler = [name for name in missing if name.startswith("pooler.")]
        if pooling == "pooler" and (pooler or getattr(model, "pooler", None) is None):
            raise CheckpointError(f"{source} has no pooler weights: pass --pooling mean or cls")
        missing = [name for name in missing if name not in pooler]
    if missing:
        raise CheckpointError(
            f"{source} lacks weights that {task} needs: {some(missing)}. Transformers would fill "
            "them at random. Use a checkpoint that was fine-tuned for this task, or another --task"
        )
    require_finite(model, source)
    return model.eval().requires_grad_(False)
