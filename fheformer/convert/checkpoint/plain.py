"""The plain model: how it is called, and which of its outputs the task reads."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.description import backbone
from fheformer.convert.checkpoint.hub import quiet_transformers, some
from fheformer.convert.checkpoint.text_rules import text_rules
from fheformer.errors import (
    CheckpointError,
    FHEFormerError,
    InputError,
    UnsupportedModelError,
    first_line,
)
from fheformer.runtime.embedder import INPUTS, Embedder, Tokens
from fheformer.runtime.tasks import GENERATION, POOLINGS

_DEFAULT_MAX_LENGTH = 128


@dataclass
class Checkpoint:
    """A float32 model in evaluation mode, with its tokenizer and what its outputs mean."""

    model: torch.nn.Module = field(repr=False)
    tokenizer: Any = field(repr=False)
    task: str
    labels: list[str]  # one per output; ["start", "end"] for answers, none for features
    score_function: str  # "softmax", "sigmoid" or "none"
    source: str
    revision: str | None  # the hub's commit
    max_positions: int
    pooling: str | None = None  # set exactly when the output is one embedding for each input
    normalize: bool = False  # left to the client: nothing here applies it
    in_memory: bool = False  # `source` is then only a name
    pools_itself: bool = False  # the model already does what `pooling` names, as a student does
    given_tokenizer: bool = False  # and not the one in `source`

    @cached_property
    def config(self) -> Any:
        """The configuration of the Transformers model that this is or contains, or None."""
        return getattr(backbone(self.model), "config", None)

    @property
    def default_length(self) -> int:
        return min(_DEFAULT_MAX_LENGTH, self.max_positions)

    @property
    def input_names(self) -> list[str]:
        """The fields of `Tokens` that the model is given."""
        return list(self._parameters)

    def info_fields(self) -> dict[str, Any]:
        """Return the fields of ModelInfo that say what this model is, and what its outputs mean."""
        return {
            "source": os.path.abspath(self.source) if os.path.isdir(self.source) else self.source,
            "revision": self.revision,
            "task": self.task,
            "labels": self.labels,
            "score_function": self.score_function,
            "multi_label": self.score_function == "sigmoid" and len(self.labels) > 1,
            "pooling": self.pooling,
            "normalize": self.normalize,
            "in_memory": self.in_memory,
            "given_tokenizer": self.given_tokenizer,
            **(text_rules(self.model, self.tokenizer) if self.task == GENERATION else {}),
        }

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        """Match inputs to parameters by name, and then the required ones that are left in order."""
        declared = inspect.signature(self.model.forward).parameters
        found = {name: declared[name] for name in INPUTS if name in declared}
        others = [p for p in declared.values() if p.name not in INPUTS]
        required = [p for p in others if p.default is p.empty and not _is_variadic(p)]
        found.update(zip((name for name in INPUTS if name not in found), required, strict=False))
        if "attention_mask" not in found and "mask" in declared:
            found["attention_mask"] = declared["mask"]
        if any(p.kind is p.VAR_KEYWORD for p in others):
            for name in INPUTS[:2]:
                found.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY))

        types = found.get("token_type_ids")
        # A model with one type would fail on the second text's, so it gets its own default.
        given = "token_type_ids" in self.tokenizer.model_input_names
        # GPT-2 has no table of them, and would add word embeddings.
        known = getattr(self.config, "type_vocab_size", 1 if self.task == GENERATION else 2)
        usable = given and known > 1
        if types is not None and types.default is not types.empty and not usable:
            del found["token_type_ids"]
        return {name: found[name] for name in INPUTS if name in found}

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Return the task's one tensor. `inputs` holds all of INPUTS."""
        returned = self.model(**{p.name: inputs[name] for name, p in self._parameters.items()})
        output = self._select(returned)
        if not torch.is_tensor(output) or not output.is_floating_point():
            found = output.dtype if torch.is_tensor(output) else type(output).__name__
            raise UnsupportedModelError(
                f"{self.source} returns {found}: return a tensor of logits or features"
            )
        mask = inputs["attention_mask"]
        if output.ndim < 2:  # a regression head that squeezes its result
            output = output.reshape(len(mask), -1)
        if self.pooling not in ("mean", "cls") or self.pools_itself:
            return output
        if output.shape[:-1] != mask.shape:
            raise InputError(
                f"{self.source} returns no features for each token, so there is nothing to pool: "
                "leave pooling out"
            )
        if self.pooling == "cls":
            return output[:, 0]
        return (output * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def _select(self, returned: Any) -> Any:
        fields = returned if isinstance(returned, Mapping) else {}
        if self.pooling == "pooler" and not self.pools_itself:
            if fields.get("pooler_output") is None:
                others = " or ".join(name for name in POOLINGS if name != "pooler")
                raise CheckpointError(f"{self.source} has no pooler: pass --pooling {others}")
            return fields["pooler_output"]
        if "logits" in fields and self.task != "feature-extraction":
            return fields["logits"]
        parts = [part for part in fields.values() if part is not None] or returned
        if not isinstance(parts, Sequence) or not parts:
            return returned
        if self.task == "question-answering" and len(parts) > 1 and parts[0].ndim == 2:
            return torch.stack([parts[0], parts[1]], dim=-1)
        return parts[0]

    def reference(self, tokens: Tokens) -> np.ndarray:
        """Return the plain model's outputs: [batch, outputs] or [batch, tokens, outputs]."""
        count, length = tokens.input_ids.shape
        if not count:
            raise InputError("there are no inputs: give at least one text")
        # Small batches bound attention's memory.
        return np.concatenate([self._run(part) for part in tokens.batches(max(1, 2048 // length))])

    def _run(self, tokens: Tokens) -> np.ndarray:
        inputs = {name: torch.tensor(getattr(tokens, name)) for name in INPUTS}
        try:
            with torch.no_grad(), quiet_transformers(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*nested tensors")
                return self.forward(inputs).numpy()
        except (FHEFormerError, MemoryError):
            raise
        except Exception as error:  # the model's own code runs here
            raise UnsupportedModelError(
                f"{self.source} fails on a batch of {list(tokens.input_ids.shape)} tokens: "
                f"{first_line(error)}. Its forward must take input_ids and an attention_mask that "
                "is 1 on text, know all of the tokenizer's ids, and have --max-length positions"
            ) from error

    def require_like(self, embedder: Embedder, rows: int, outputs: int) -> None:
        """Refuse to be the reference of a model that takes or gives something else."""
        problem = None
        if self.tokenizer.backend_tokenizer.get_vocab() != embedder.vocabulary():
            problem = "another vocabulary"
        elif self.max_positions < embedder.max_length:
            problem = f"only {self.max_positions} positions"
        else:
            own = self.reference(embedder.tokenize(["a"], truncate=True))
            if own.shape[-1] != outputs:
                problem = f"{own.shape[-1]} outputs and not {outputs}"
            elif (own.ndim == 3) != (rows > 1 or self.task == GENERATION):
                problem = f"one output for each {'token' if own.ndim == 3 else 'input'}"
        if problem:
            raise CheckpointError(
                f"{self.source} cannot be compared with the converted model, since it has "
                f"{problem}: give --reference the checkpoint that was converted, or one like it"
            )

    def unpadded_reference(self, tokens: Tokens) -> list[np.ndarray]:
        """Return each input's outputs: [outputs], or [tokens, outputs] without the padding.

        A decoder's are its logits for the next token.
        """
        if self.task == GENERATION:
            return [
                self._run(one)[0, one.attention_mask.sum() - 1].copy() for one in tokens.batches(1)
            ]
        pairs = zip(self.reference(tokens), tokens.attention_mask, strict=True)
        return [values if values.ndim == 1 else values[mask > 0] for values, mask in pairs]


def require_finite(model: torch.nn.Module, source: str) -> None:
    broken = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
    if broken:
        raise CheckpointError(
            f"{source} has NaN or infinite values in {some(broken)}. "
            "Download or train the checkpoint again"
        )


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
