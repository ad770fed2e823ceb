"""The plain model: how it is called, and which of its outputs the task reads."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import torch

from fheformer.convert.checkpoint.description import backbone
from fheformer.convert.checkpoint.ending import Ending, EndingCalls
from fheformer.convert.checkpoint.libraries import failing_as, listed, quiet_transformers
from fheformer.convert.checkpoint.own_reader import BATCH_TOKENS, Encoded, OwnReader
from fheformer.convert.checkpoint.signature import Signature
from fheformer.convert.checkpoint.text_rules import text_rules
from fheformer.errors import CheckpointError, InputError, UnsupportedModelError
from fheformer.inputs.columns import Text
from fheformer.inputs.tokens import INPUTS, SOURCE, Tokens
from fheformer.ir.scores import FUNCTIONS
from fheformer.ir.tasks import FEATURES, FILL_MASK, GENERATION

_DEFAULT_MAX_LENGTH = 128
_FORWARD_RULE = (
    "Its forward must take input_ids and an attention_mask that is 1 on text, know all of the "
    "tokenizer's ids, and have `max_length` positions"
)


@dataclass
class Checkpoint:
    """A float32 model in evaluation mode, with its tokenizer and what its outputs mean."""

    model: torch.nn.Module = field(repr=False)
    tokenizer: Any = field(repr=False)
    task: str
    source: str
    max_positions: int
    # One per output; ["start", "end"] for answers, none for features.
    labels: list[str] = field(default_factory=list)
    score_function: str = "none"  # or "softmax" or "sigmoid"
    revision: str | None = None  # the hub's commit
    subfolder: str = ""  # of that repository
    pooling: str | None = None  # set exactly when the output is one embedding for each input
    normalize: bool = False  # left to the client: nothing here applies it
    in_memory: bool = False  # `source` is then only a name
    pools_itself: bool = False  # the model already does what `pooling` names, as a student does
    given_tokenizer: bool = False  # and not the one in `source`
    multi_label: bool | None = None  # None where `score_function` tells
    output_function: str = "none"  # left to the client, like `normalize`
    ending: Ending | None = None  # where the model itself would apply that function
    head: torch.nn.Module | None = field(default=None, repr=False)  # after the pooling
    prompt: str = ""  # put before each input
    longest_text: int | None = None  # in tokens, where the user's library cuts every text

    @cached_property
    def config(self) -> Any:
        """The configuration of the Transformers model that this is or contains, or None."""
        return getattr(backbone(self.model), "config", None)

    @cached_property
    def has_source(self) -> bool:
        """It generates from a text that its encoder has read."""
        return self.task == GENERATION and bool(getattr(self.config, "is_encoder_decoder", False))

    @cached_property
    def start_id(self) -> int:
        """The token with which an encoder-decoder's answer begins."""
        configs = (getattr(backbone(self.model), "generation_config", None), self.config)
        names = ("decoder_start_token_id", "bos_token_id")
        for found in (getattr(config, name, None) for name in names for config in configs):
            if isinstance(found, int):
                return found
        raise CheckpointError(
            f"{self.source} names no decoder_start_token_id: add it to config.json"
        )

    @cached_property
    def special_ids(self) -> tuple[list[int], list[int]]:
        """What the tokenizer puts before a text, and after it."""
        encoded = self.tokenizer("a", return_special_tokens_mask=True)
        ids, added = encoded["input_ids"], [*encoded["special_tokens_mask"], 0]
        start = added.index(0)
        return ids[:start], [
            i for i, is_added in zip(ids[start:], added[start:], strict=False) if is_added
        ]

    @property
    def mask_id(self) -> int | None:
        """The token to fill in, if that is the task."""
        if self.task == FILL_MASK and self.tokenizer.mask_token_id is None:
            raise CheckpointError(
                f"the tokenizer of {self.source} has no mask token: pass another `task`"
            )
        return self.tokenizer.mask_token_id if self.task == FILL_MASK else None

    @property
    def traced_fields(self) -> tuple[str, ...]:
        """The arrays of its inputs that `forward` is given."""
        return (*INPUTS, *(SOURCE if self.has_source else ()))

    def length_for(self, max_length: int | None) -> int:
        """Return the length to convert for. The trace reports one that is unusable."""
        if max_length is None:
            max_length = min(_DEFAULT_MAX_LENGTH, self.max_positions)
        is_over = self.longest_text is not None and isinstance(max_length, Integral)
        return min(max_length, self.longest_text or 0) if is_over else max_length

    @cached_property
    def reader(self) -> OwnReader:
        asks = self.task == "question-answering"
        return OwnReader(self.tokenizer, self.prompt, asks, self._signature.required)

    def usual_pooling(self) -> str:
        """In a decoder, whose first token cannot tell what follows, only the last sees the text."""
        ids = np.array([[3, 4, 5], [3, 6, 7]])
        example = Tokens(ids, 0 * ids, np.ones_like(ids), np.zeros(len(ids), bool))
        try:
            one, other = replace(self, pooling=None).reference(example)
        except UnsupportedModelError:  # a module may take only its own length
            return "mean"
        is_causal = np.allclose(one[0], other[0], rtol=1e-5, atol=1e-6)
        return "last" if is_causal and self.config is not None else "mean"

    def has_room_for(self, text: Text, max_length: int) -> bool:
        """Say whether cutting can make an input fit. A question is never cut."""
        if not (self.reader.cuts_second and isinstance(text, tuple) and isinstance(text[0], str)):
            return True
        question = self.tokenizer(text[0], add_special_tokens=False, verbose=False)["input_ids"]
        return bool(len(question) + self.tokenizer.num_special_tokens_to_add(True) < max_length)

    @cached_property
    def input_names(self) -> list[str]:
        """The fields of `Tokens` that the traced model is given."""
        given = ["input_ids", "attention_mask", *self.tokenizer.model_input_names]
        names = [name for name in INPUTS if name in (*given, *self._signature.required)]
        return list(self._parameters(names))

    def info_fields(self) -> dict[str, Any]:
        """Return the fields of ModelInfo that say what this model is, and what its outputs mean."""
        several = self.score_function == "sigmoid" and len(self.labels) > 1
        is_local = self.revision is None and not self.in_memory
        return {
            "source": os.path.abspath(self.source) if is_local else self.source,
            "revision": self.revision,
            "subfolder": self.subfolder,
            "task": self.task,
            "labels": self.labels,
            "score_function": self.score_function,
            "multi_label": several if self.multi_label is None else self.multi_label,
            "output_function": self.output_function,
            "pooling": self.pooling,
            "normalize": self.normalize,
            "in_memory": self.in_memory,
            "given_tokenizer": self.given_tokenizer,
            **(text_rules(self.model, self.tokenizer) if self.task == GENERATION else {}),
        }

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.model)

    def _parameters(self, inputs: Iterable[str]) -> dict[str, str]:
        found = self._signature.parameters(inputs)
        # A model with one type would fail on the second text's, so it gets its own default.
        # GPT-2 has no table of them, and would add word embeddings.
        types = getattr(self.config, "type_vocab_size", 1 if self.task == GENERATION else 2)
        if types < 2 and "token_type_ids" not in self._signature.required:
            found.pop("token_type_ids", None)
        return found

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Return the task's one tensor. `inputs` holds all of `traced_fields`."""
        return self._call({name: inputs[name] for name in self._given}, inputs["attention_mask"])

    @property
    def _given(self) -> list[str]:
        return ["input_ids", *SOURCE] if self.has_source else self.input_names

    def _call(self, inputs: Mapping[str, torch.Tensor], mask: torch.Tensor) -> torch.Tensor:
        arguments = {own: inputs[name] for name, own in self._parameters(inputs).items()}
        if self.has_source:  # a text with no answer yet is what a tokenizer gives
            ids, started = inputs["input_ids"], "source_ids" in inputs
            arguments = {
                "input_ids": inputs.get("source_ids", ids),
                "attention_mask": inputs.get("source_mask", mask),
                "decoder_input_ids": ids if started else torch.full((len(ids), 1), self.start_id),
            }
        with nullcontext() if self.ending is None else EndingCalls(self.ending):
            returned = self.model(**arguments)
        output = self._pooled(returned, mask)
        return output if self.head is None else self.head(output)

    def _pooled(self, returned: Any, mask: torch.Tensor) -> torch.Tensor:
        output = self._select(returned)
        if not torch.is_tensor(output) or not output.is_floating_point():
            found = output.dtype if torch.is_tensor(output) else type(output).__name__
            raise UnsupportedModelError(
                f"{self.source} returns {found}: return a tensor of logits or features"
            )
        if output.ndim < 2:  # a regression head that squeezes its result
            output = output.reshape(len(mask), -1)
        if self.pooling not in ("mean", "cls", "last") or self.pools_itself:
            return output
        if output.shape[:-1] != mask.shape:
            raise InputError(
                f"{self.source} returns no features for each token, so there is nothing to pool: "
                "leave pooling out"
            )
        if self.pooling == "cls":
            return output[:, 0]
        if self.pooling == "last":
            return output[torch.arange(len(mask)), mask.sum(1) - 1]
        return (output * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def _select(self, returned: Any) -> Any:
        fields = returned if isinstance(returned, Mapping) else {}
        if self.pooling == "pooler" and not self.pools_itself:
            if fields.get("pooler_output") is None:
                raise CheckpointError(f"{self.source} has no pooler: pass `pooling` mean or cls")
            return fields["pooler_output"]
        if "logits" in fields and self.task not in FEATURES:
            return fields["logits"]
        parts = [part for part in fields.values() if part is not None] or returned
        if not isinstance(parts, Sequence) or not parts:
            return returned
        if self.task == "question-answering" and len(parts) > 1 and parts[0].ndim == 2:
            return torch.stack([parts[0], parts[1]], dim=-1)
        return parts[0]

    def reference(self, tokens: Any) -> np.ndarray:
        """Return the logits for these very ids: [batch, outputs] or [batch, tokens, outputs]."""
        count, length = tokens.input_ids.shape
        if not count:
            raise InputError("there are no inputs: give at least one text")
        parts = tokens.batches(max(1, BATCH_TOKENS // length))
        return np.concatenate([self._run(self._arrays(part)) for part in parts])

    def _arrays(self, tokens: Tokens) -> Encoded:
        return {
            name: getattr(tokens, name) for name in {*self._given, "input_ids", "attention_mask"}
        }

    def each_alone(self, tokens: Tokens) -> list[np.ndarray]:
        """Return each input's outputs with no padding, unless the model takes one length only."""
        try:
            outputs = [self._run(self._unpadded_arrays(one))[0] for one in tokens.batches(1)]
        except UnsupportedModelError:
            outputs = list(self.reference(tokens))
        pairs = zip(outputs, tokens.attention_mask.sum(axis=1), strict=True)
        return [values if values.ndim == 1 else values[:length] for values, length in pairs]

    def _unpadded_arrays(self, one: Tokens) -> Encoded:
        return {
            name: x[:, : (one.source_mask if name in SOURCE else one.attention_mask).sum()]
            for name, x in self._arrays(one).items()
        }

    def own_outputs(self, texts: Sequence[Text], max_length: int) -> list[np.ndarray]:
        """Return each text's logits, by way of the model's own tokenizer."""
        try:
            return self.reader.outputs(self._run, texts, max_length, pad=False)
        except UnsupportedModelError:  # a module may take only its own length
            return self.reader.outputs(self._run, texts, max_length, pad=True)

    def _run(self, arrays: Encoded) -> np.ndarray:
        try:
            return self._run_together(arrays)
        except UnsupportedModelError:  # some classifiers take one text at a time
            if (count := len(arrays["input_ids"])) > 1:
                with suppress(UnsupportedModelError):
                    rows = ({name: x[[i]] for name, x in arrays.items()} for i in range(count))
                    return np.concatenate(list(map(self._run_together, rows)))
            raise

    def _run_together(self, arrays: Encoded) -> np.ndarray:
        inputs = {name: torch.tensor(values) for name, values in arrays.items()}
        mask = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"]))
        failure = f"{self.source} fails on a batch of {list(mask.shape)} tokens"
        with failing_as(UnsupportedModelError, failure, _FORWARD_RULE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*nested tensors")
            with torch.no_grad(), quiet_transformers():
                return self._call(inputs, mask).numpy()

    def require_like(self, adapter: Any, rows: int, outputs: int) -> None:
        """Refuse to be the reference of a model that takes or gives something else."""
        problem = None
        if self.tokenizer.backend_tokenizer.get_vocab() != adapter.vocabulary():
            problem = "another vocabulary"
        elif self.max_positions < adapter.max_length:
            problem = f"only {self.max_positions} positions"
        else:
            own = self.reference(adapter.tokenize(["a"], truncate=True))
            if own.shape[-1] != outputs:
                problem = f"{own.shape[-1]} outputs and not {outputs}"
            elif (own.ndim == 3) != (rows > 1 or self.task == GENERATION):
                problem = f"one output for each {'token' if own.ndim == 3 else 'input'}"
        if problem:
            raise CheckpointError(
                f"{self.source} cannot be compared with the converted model, since it has "
                f"{problem}: give `reference` the checkpoint that was converted, or one like it"
            )

    def unpadded_reference(self, tokens: Any) -> list[np.ndarray]:
        """Return each input's outputs: [outputs], or [tokens, outputs] without the padding.

        A decoder's are its logits for the next token. Tokens that remember their texts are made
        anew, by the model's own tokenizer.
        """
        if self.task == GENERATION:
            return [self._unpadded(one)[0][-1].copy() for one in tokens.batches(1)]
        return self._unpadded(tokens)

    def _unpadded(self, tokens: Tokens) -> list[np.ndarray]:
        if tokens.texts:
            return self.own_outputs(tokens.texts, tokens.input_ids.shape[1])
        return self.each_alone(tokens)

    def final_outputs(self, tokens: Any) -> list[np.ndarray]:
        """As `unpadded_reference`, but through the sigmoid or softmax that the model ends in."""
        if self.ending is not None:
            return replace(self, ending=None).unpadded_reference(tokens)
        return list(map(FUNCTIONS[self.output_function], self.unpadded_reference(tokens)))


def require_finite(model: torch.nn.Module, source: str) -> None:
    broken = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
    if broken:
        raise CheckpointError(
            f"{source} has NaN or infinite values in {listed(broken)}. "
            "Download or train the checkpoint again"
        )
