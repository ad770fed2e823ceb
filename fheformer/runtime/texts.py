"""The ways in which a caller may spell one input or several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from fheformer.errors import InputError
from fheformer.runtime.embedder import Embedder, Tokens

Text: TypeAlias = "str | tuple[str, str]"
# A string, a (text, pair) tuple, a {"text": ..., "text_pair": ...} mapping, or a list of those.
Texts: TypeAlias = "Text | Mapping[str, str] | Iterable[Text | Mapping[str, str]]"


def as_tokens(
    embedder: Embedder, texts: Texts | Tokens, text_pair: str | None, truncate: bool
) -> Tokens:
    """Tokenise `texts`, unless that is already done."""
    if isinstance(texts, Tokens):
        return texts
    return embedder.tokenize(as_list(texts, text_pair), truncate)


def is_single(texts: object) -> bool:
    """Say whether this is one input, as opposed to a collection of them."""
    is_pair = isinstance(texts, tuple) and len(texts) == 2 and isinstance(texts[0], str)
    return is_pair or isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable)


def as_list(texts: Texts, text_pair: str | None = None) -> list[Text]:
    """Return at least one text or pair. The tokenizer checks that they are strings."""
    if text_pair is not None:
        if not isinstance(texts, str):
            raise InputError("text_pair goes with one text: give several pairs as a list of tuples")
        return [(texts, text_pair)]
    items = [_one(item) for item in ([texts] if is_single(texts) else texts)]
    if not items:
        raise InputError("there are no inputs: give at least one text")
    return items


def _one(item: Any) -> Text:
    if not isinstance(item, Mapping):
        return item
    if not isinstance(item.get("text"), str):
        raise InputError(
            f"an input's 'text' must be one string, but is {type(item.get('text')).__name__}: "
            "give several inputs as a list"
        )
    return item["text"] if item.get("text_pair") is None else (item["text"], item["text_pair"])
