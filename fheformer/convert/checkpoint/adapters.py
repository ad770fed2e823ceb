"""A PEFT adapter's folder: its base model, with the adapter merged into the weights."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fheformer.convert.checkpoint.libraries import listed, reading
from fheformer.convert.checkpoint.repository import Repository
from fheformer.errors import CheckpointError
from fheformer.ir.tasks import GENERATION
from fheformer.storage.repository import ADAPTER_CONFIG, CONFIG

_TASKS = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": GENERATION,
    "SEQ_2_SEQ_LM": GENERATION,
    "FEATURE_EXTRACTION": "feature-extraction",
}
_BASE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_HEAD = re.compile(r"(classifier(\.out_proj)?|score)\.weight")
_PREFIX = "base_model.model."


class Adapter:
    def __init__(self, repository: Repository, folder: Path) -> None:
        """`folder` is where its configuration lies on this machine."""
        self._repository, self._folder, source = repository, folder, repository.source
        try:
            import peft  # which takes seconds, and most checkpoints do without
        except ImportError as error:
            raise CheckpointError(
                f"{source} holds an adapter, and peft, which merges it, cannot be imported: "
                "pip install peft"
            ) from error
        self._peft = peft
        self._weights = repository.read_weights("adapter_model.safetensors", "adapter_model.bin")
        with reading(source, "adapter"):
            self._config = peft.PeftConfig.from_pretrained(str(folder))
        if self._config.is_prompt_learning:
            raise CheckpointError(
                f"the adapter in {source} adds learned tokens to each input, and so cannot be "
                "merged: train one that changes the weights, such as LoRA"
            )
        self.task = _TASKS.get(self._config.task_type)
        # Whole layers, such as a new head, which replace the base's.
        self.supplied = {name.removeprefix(_PREFIX): x for name, x in self._weights.items()}
        # The size of the adapter's own head, which its base's configuration knows nothing of.
        heads = (weight for name, weight in self.supplied.items() if _HEAD.fullmatch(name))
        self.label_count = next(map(len, heads), None)

    @contextmanager
    def base(self) -> Iterator[Repository]:
        """Yield the base's files: those beside the adapter, or else those that it names."""
        own, folder = self._repository, self._folder
        beside = any(any(folder.glob(pattern)) for pattern in _BASE_WEIGHTS)
        if own.commit is not None or not (beside and own.find(CONFIG)):
            yield self._named_base()
            return
        # Transformers would load an adapter that it can see, and report on its weights alone.
        with tempfile.TemporaryDirectory() as links:
            for path in folder.iterdir():
                if not path.name.startswith("adapter_"):
                    Path(links, path.name).symlink_to(path.absolute())
            try:
                yield Repository(links, None, own.hub)
            except CheckpointError as error:
                raise CheckpointError(str(error).replace(links, own.source)) from error

    def _named_base(self) -> Repository:
        own, name = self._repository, self._config.base_model_name_or_path
        remedy = f"set base_model_name_or_path in its {ADAPTER_CONFIG}"
        if not name or not isinstance(name, str):
            raise CheckpointError(f"the adapter in {own.source} names no base model: {remedy}")
        try:
            base = Repository.open(os.path.expanduser(name), self._config.revision, own.hub)
        except CheckpointError as error:
            raise CheckpointError(
                f"the adapter in {own.source} needs its base model, so {remedy}: {error}"
            ) from error
        if base.find(ADAPTER_CONFIG):
            raise CheckpointError(
                f"the base of the adapter in {own.source} is an adapter too: merge that one, "
                f"save it, and {remedy}"
            )
        return base

    def merge_into(self, base: torch.nn.Module) -> torch.nn.Module:
        source, peft = self._repository.source, self._peft
        with reading(source, "adapter"), torch.random.fork_rng():
            self._config.inference_mode, self._config.base_model_name_or_path = True, None
            if self.task != "question-answering" and self.label_count is None:
                self._config.task_type = None  # or peft expects a head, which add_adapter omits
            model: Any = peft.get_peft_model(base, self._config)
            wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False).keys()
            if missing := sorted(wanted - self._weights.keys()):
                raise ValueError(f"it lacks {listed(missing)}")
            report = peft.set_peft_model_state_dict(model, dict(self._weights))
            if unused := sorted(report.unexpected_keys):
                raise ValueError(f"its base model has no place for {listed(unused)}")
            return model.eval().merge_and_unload()
