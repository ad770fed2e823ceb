"""Building a checkpoint's model, so that it has every weight that it needs and drops none."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import torch
import transformers

from fheformer.convert.checkpoint.description import auto_class
from fheformer.convert.checkpoint.libraries import listed, reading
from fheformer.convert.checkpoint.repository import Repository
from fheformer.errors import CheckpointError
from fheformer.ir.tasks import FEATURES

# Constants that earlier versions of Transformers saved among the weights.
_CONSTANTS = re.compile(
    r"(^|\.)(position_ids|token_type_ids|(attn|attention)\.(masked_)?bias|inv_freq)$"
)
_STOCK = ("MODEL_MAPPING", "MODEL_FOR_PRETRAINING_MAPPING", "MODEL_FOR_MASKED_LM_MAPPING")
_OWN_CLASS = "Load it with its own class, and pass that module to FHEModel.from_pretrained"


def load_model(
    repository: Repository,
    config: Any,
    task: str,
    pooling: str | None,
    headless: bool,
    supplied: Collection[str] = (),
) -> torch.nn.Module:
    """`headless` says that the user asked to go without the checkpoint's head. An adapter will
    replace the weights in `supplied`.
    """
    source, loader = repository.source, auto_class(task, config)
    config.use_cache = False
    with reading(source, f"{task} weights"):
        model, report = loader.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
            **repository.options,
        )
    if misshapen := sorted({name for name, *_ in report["mismatched_keys"]}.difference(supplied)):
        raise CheckpointError(
            f"in {source}, the shapes of {listed(misshapen)} do not match config.json for {task}. "
            "Check `task`, or download or save the checkpoint again"
        )
    missing = sorted(set(report["missing_keys"]).difference(supplied))
    if task in FEATURES:
        # The last hidden state does not pass through the pooler.
        pooler = [name for name in missing if name.startswith("pooler.")]
        if pooling == "pooler" and pooler:
            raise CheckpointError(f"{source} has no pooler weights: pass `pooling` mean or cls")
        missing = [name for name in missing if name not in pooler]
    unused = _unexplained(report["unexpected_keys"], model, headless)
    if missing:
        instead = f", and leave out {listed(unused)}. {_OWN_CLASS}" if unused else ""
        remedy = ". Use a checkpoint that was fine-tuned for this task, or another `task`"
        raise CheckpointError(
            f"{source} lacks weights that {task} needs: {listed(missing)}. Transformers would fill "
            f"them at random{instead or remedy}"
        )
    if unused:
        raise CheckpointError(
            f"{source} has weights that {type(model).__name__} does not use: {listed(unused)}. "
            f"Without them it is another model. {_OWN_CLASS}, or check `task`"
        )
    if not headless:
        _require_stock_class(config, source)
    return model


def _require_stock_class(config: Any, source: str) -> None:
    """A subclass can have a forward of its own and no weights of its own."""
    known = {name.lower() for name in dir(transformers)}  # some were spelled LLaMA
    for name in config.architectures or []:
        if str(name).lower() not in known:
            raise CheckpointError(
                f"{source} was saved by {name!r:.80}, which is no class of Transformers and may "
                f"compute anything. {_OWN_CLASS}. If its forward is a stock class's, name that "
                "class under `architectures` in config.json"
            )


def _unexplained(names: Collection[str], model: Any, headless: bool) -> list[str]:
    """Return the names that belong to neither the family's pooler nor its pre-training heads."""
    names = [name for name in names if not _CONSTANTS.search(name)]
    if not names:
        return []
    config, prefix = model.config, f"{model.base_model_prefix}."
    classes = [getattr(transformers, mapping).get(type(config), None) for mapping in _STOCK]
    if headless:
        classes += [getattr(transformers, name, None) for name in config.architectures or []]
    stock: set[str] = set()
    for kind in classes:
        if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
            with torch.device("meta"), reading(config.name_or_path, "configuration"):
                stock.update(_layer(name, prefix) for name in kind(config).state_dict())
    spare = stock - {_layer(name, prefix) for name in model.state_dict()}
    return sorted(name for name in names if _layer(name, prefix) not in spare)


def _layer(weight: str, prefix: str) -> str:
    return weight.removeprefix(prefix).rpartition(".")[0]
