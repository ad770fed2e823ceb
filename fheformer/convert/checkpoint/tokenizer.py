"""A checkpoint's own tokenizer, or one that the user gives."""

from __future__ import annotations

import copy
import os
from typing import Any

import tokenizers
import transformers

from fheformer.convert.checkpoint.libraries import reading
from fheformer.errors import CheckpointError, InputError
from fheformer.inputs.embedder import Embedder

_PAD_TOKENS = ("[PAD]", "<pad>")
_MOST_SYMBOLS = 256


def load_tokenizer(source: str, options: dict[str, Any]) -> Any:
    with reading(source, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    _require_backend(tokenizer, source)
    # Without files, Transformers makes a tokenizer that knows little but its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise CheckpointError(
            f"{source} has no tokenizer files. Save the tokenizer beside the model, with "
            "tokenizer.save_pretrained"
        )
    return tokenizer


def given_tokenizer(tokenizer: Any, hub: dict[str, Any]) -> Any:
    """Return a Transformers tokenizer that shares no state with the user's."""
    if isinstance(tokenizer, str | os.PathLike):
        return load_tokenizer(os.path.expanduser(tokenizer), {**hub, "trust_remote_code": False})
    if isinstance(tokenizer, tokenizers.Tokenizer):
        usual = next(
            (name for name in _PAD_TOKENS if tokenizer.token_to_id(name) is not None), None
        )
        padding = tokenizer.padding
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=copy.deepcopy(tokenizer),
            pad_token=tokenizer.id_to_token(padding["pad_id"]) if padding else usual,
            model_input_names=["input_ids", "token_type_ids", "attention_mask"],
            split_special_tokens=tokenizer.encode_special_tokens,
            padding_side=(padding or {}).get("direction", "right"),
            truncation_side=(tokenizer.truncation or {}).get("direction", "right"),
        )
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise InputError(
            "tokenizer must be a Transformers tokenizer, a tokenizers.Tokenizer, a folder or a hub "
            f"id, but is {type(tokenizer).__name__}"
        )
    _require_backend(tokenizer := copy.deepcopy(tokenizer), "this model")
    return tokenizer


def stand_in_tokenizer(embedder: Embedder) -> Any:
    """Return a Transformers tokenizer that reads texts as a converted model's client does."""
    tokenizer = given_tokenizer(embedder.standalone_tokenizer(), {})
    if embedder.types < 2:
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return tokenizer


def _symbol_by_symbol(tokenizer: Any) -> tokenizers.Tokenizer | None:
    """Rebuild a tokenizer in Python that finds its few symbols anywhere, as those of proteins do.

    The trace checks the result against the original.
    """
    vocabulary, unknown = tokenizer.get_vocab(), tokenizer.unk_token
    if len(vocabulary) > _MOST_SYMBOLS or unknown not in vocabulary:
        return None
    if tokenizer.tokenize("?" + "".join(vocabulary))[1:] != list(vocabulary):
        return None
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unknown))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.add_tokens(list(vocabulary))
    backend.add_special_tokens(tokenizer.all_special_tokens)
    names = {-1: "$A", -2: "$B"} | {number: symbol for symbol, number in vocabulary.items()}
    single, pair = (
        [names[i] for i in tokenizer.build_inputs_with_special_tokens(*texts)]
        for texts in ([[-1]], [[-1], [-2]])
    )
    added = [(symbol, vocabulary[symbol]) for symbol in vocabulary.keys() & {*single, *pair}]
    backend.post_processor = tokenizers.processors.TemplateProcessing(single, pair, sorted(added))
    return backend


def _require_backend(tokenizer: Any, source: str) -> None:
    if hasattr(tokenizer, "backend_tokenizer"):
        return
    if (backend := _symbol_by_symbol(tokenizer)) is not None:
        tokenizer.backend_tokenizer = backend
    else:
        raise CheckpointError(
            f"the tokenizer of {source} ({type(tokenizer).__name__}) has no form that the "
            "`tokenizers` library runs, which the client needs. Add a tokenizer.json"
        )
