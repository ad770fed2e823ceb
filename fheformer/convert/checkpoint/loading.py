"""Loading a checkpoint of Transformers, PEFT or sentence-transformers, from a folder or the hub."""

from __future__ import annotations

import os
from contextlib import nullcontext
from functools import partial
from typing import Any

import transformers

from fheformer.convert.checkpoint import description
from fheformer.convert.checkpoint.adapters import Adapter
from fheformer.convert.checkpoint.images import ImageCheckpoint, load_processor
from fheformer.convert.checkpoint.libraries import quiet_transformers, reading
from fheformer.convert.checkpoint.plain import Checkpoint, require_finite
from fheformer.convert.checkpoint.repository import Repository
from fheformer.convert.checkpoint.sentence_modules import SentenceModules
from fheformer.convert.checkpoint.tokenizer import given_tokenizer, load_tokenizer
from fheformer.convert.checkpoint.weights import load_model
from fheformer.errors import InputError
from fheformer.ir.tasks import EMBEDDING, FEATURES, IMAGE_TASKS, canonical_task, check_pooling
from fheformer.storage.repository import ADAPTER_CONFIG, CONFIG

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")


def load_checkpoint(
    source: str | os.PathLike[str],
    task: str | None = None,
    *,
    pooling: str | None = None,
    normalize: bool | None = None,
    tokenizer: Any = None,
    image_processor: Any = None,
    revision: str | None = None,
    subfolder: str | os.PathLike[str] | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
) -> Checkpoint:
    """Load a hub id or a folder.

    Without `task`, a model with no known head extracts features, and a checkpoint of
    sentence-transformers gives what its `encode` or `predict` gives.
    """
    named = None if task is None else canonical_task(task)
    source = os.path.expanduser(source)
    hub: dict[str, Any] = {
        "token": token,
        "cache_dir": None if cache_dir is None else os.fspath(cache_dir),
        "local_files_only": local_files_only,
    }
    with quiet_transformers():
        root = Repository.open(source, revision, hub, subfolder)
        source, modules = root.source, SentenceModules(root)
        own = modules.transformer
        adapter = Adapter(own, path.parent) if (path := own.find(ADAPTER_CONFIG)) else None
        with nullcontext(own) if adapter is None else adapter.base() as base:
            config = _load_config(own if own.find(CONFIG) else base, adapter)
            task = named or _own_task(config, modules, adapter)
            check_pooling(task, pooling, normalize)
            if (is_visual := task in IMAGE_TASKS) != description.takes_images(config):
                takes = "texts" if is_visual else "images"
                raise InputError(
                    f"{source} is a model of {takes}, and not for {task}: leave `task` out"
                )
            head, normalized, activation = None, False, None
            if task == EMBEDDING:
                pooling, head, normalized = modules.embedding(pooling)
            elif task == "text-classification" and (modules.is_cross_encoder or not named):
                modules.require_lone_transformer()
                activation = None if named else modules.activation(config)
            # Whoever asks for features, or trained an adapter for them, wants no head.
            headless = task in FEATURES and bool(named or modules or adapter)
            supplied = () if adapter is None else adapter.supplied
            model = load_model(base, config, task, pooling, headless, supplied)
            given = (image_processor if is_visual else tokenizer) is not None
            if is_visual:
                where = {**hub, "trust_remote_code": False} if given else base.options
                image_processor = load_processor(image_processor if given else base.source, where)
            elif given:
                tokenizer = given_tokenizer(tokenizer, hub)
            else:
                files = own if adapter is None or any(map(own.find, _TOKENIZER_FILES)) else base
                tokenizer = load_tokenizer(files.source, files.options)
        model = model if adapter is None else adapter.merge_into(model)
        follows = task == EMBEDDING or (task == "text-classification" and modules.is_cross_encoder)
        longest_text = modules.set_up(tokenizer) if follows else None
    for part in (model, *([] if head is None else [head])):
        require_finite(part, source)
    problem_type, outputs = getattr(config, "problem_type", None), config.num_labels
    kind: Any = partial(ImageCheckpoint, processor=image_processor) if is_visual else Checkpoint
    checkpoint: Checkpoint = kind(
        model=model.eval().requires_grad_(False),
        tokenizer=tokenizer,
        task=task,
        labels=description.labels(task, config, outputs),
        score_function=activation or description.score_function(task, problem_type, outputs),
        source=source,
        revision=own.commit,
        subfolder=root.subfolder,
        max_positions=0 if is_visual else description.max_positions(model, tokenizer),
        pooling=pooling,
        normalize=normalized if normalize is None else normalize,
        given_tokenizer=given,
        multi_label=description.is_multi_label(task, problem_type, outputs, activation),
        output_function=activation or "none",
        head=head,
        prompt=modules.prompt if follows else "",
        longest_text=longest_text,
    )
    if task == EMBEDDING and pooling is None:
        checkpoint.pooling = checkpoint.usual_pooling()
    return checkpoint


def _load_config(repository: Repository, adapter: Adapter | None) -> Any:
    with reading(repository.source, "configuration"):
        config = transformers.AutoConfig.from_pretrained(repository.source, **repository.options)
    if adapter is not None and adapter.label_count not in (None, config.num_labels):
        config.num_labels, config.problem_type = adapter.label_count, None
    return config


def _own_task(config: Any, modules: SentenceModules, adapter: Adapter | None) -> str:
    if modules:
        return "text-classification" if modules.is_cross_encoder else EMBEDDING
    return (adapter and adapter.task) or description.task_of(config.architectures or [], config)
