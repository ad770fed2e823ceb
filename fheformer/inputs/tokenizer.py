"""From texts to tokens and back, as the checkpoint's own tokenizer reads and cuts them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from tokenizers import Tokenizer

from fheformer.errors import InputError
from fheformer.inputs.texts import Texts, as_list
from fheformer.inputs.tokens import INPUTS, SOURCE, Tokens, Whole, locate_pieces
from fheformer.ir.schema import Count

MAX_TEXT_BYTES = 1 << 20


@dataclass(frozen=True)
class TokenizerSettings:
    """What tokenizer.json does not say."""

    max_length: Count
    pad_id: Count
    truncation_side: Literal["left", "right"] = "right"
    # Set where the model takes no mask, and so tells the padding by its id, or must count it.
    pad_is_reserved: bool = False
    # Set where a text that spells a special token is read as ordinary characters.
    split_special_tokens: bool = False
    # Set where a pair loses only the end of its second text, as a question's context does.
    cuts_second: bool = False
    # Set where a cut pair's odd token stays in its first text, as with tokenizers in Python.
    favours_first: bool = False
    prompt: str = ""  # put before each input
    # Tokens that the plain model treats in a way of its own, and that no text may therefore hold.
    reserved_ids: list[Count] = field(default_factory=list)
    mask_id: Count | None = None  # of a model that fills masks


class TextTokenizer:
    def __init__(self, definition: str, settings: TokenizerSettings) -> None:
        self.definition, self._settings = definition, settings
        self.max_length, self.prompt = settings.max_length, settings.prompt
        self.mask_id = settings.mask_id
        self._tokenizer = Tokenizer.from_str(definition)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = settings.split_special_tokens
        self.takes_pairs = self._room(pair=True) >= 2

    def prepare(self, inputs: Texts | Tokens, pair: str | None, truncate: bool) -> Tokens:
        if isinstance(inputs, Tokens):
            return inputs
        return self.tokenize(as_list(inputs, pair), truncate)

    def tokenize(
        self,
        texts: Sequence[str | tuple[str, str]],
        truncate: bool = False,
        cuts_first: bool = False,
        first: int = 1,
    ) -> Tokens:
        """Tokenise texts or pairs. `truncate` cuts long ones as Transformers does.

        With `cuts_first`, a pair keeps all of its second text. Errors number them from `first`.
        """
        if isinstance(texts, str | bytes) or not hasattr(texts, "__len__"):
            raise InputError(f"expected a list of texts or pairs, but got {type(texts).__name__}")
        way = "truncate" if truncate else "refuse"
        found = [self._encode(x, f"input {n}", way, cuts_first) for n, x in enumerate(texts, first)]
        tokens = self._padded([whole for whole, _ in found])
        tokens.truncated[:] = [cut for _, cut in found]
        tokens.texts = [text if isinstance(text, str) else (text[0], text[1]) for text in texts]
        return tokens

    def whole(self, text: object, name: str) -> Whole:
        """Tokenise an input of any length."""
        return self._encode(text, name, "keep", False)[0]

    def body(self, whole: Whole, cuts_first: bool) -> range:
        """Return the rows of the text that gives way: a context, or the longer one of a pair."""
        pieces = whole.pieces.values()
        prompt_end = len(self.prompt) or -1
        first = [piece.row for piece in pieces if not piece.segment and piece.end > prompt_end]
        second = [piece.row for piece in pieces if piece.segment]
        takes_second = self._settings.cuts_second or (len(second) >= len(first) and not cuts_first)
        rows = second if second and takes_second else first
        return range(rows[0], rows[-1] + 1) if rows else range(0)

    def from_wholes(self, inputs: Sequence[Whole]) -> Tokens:
        """Pad inputs that fit."""
        return self._padded(inputs)

    def _padded(self, inputs: Sequence[Whole]) -> Tokens:
        shape = (len(inputs), self.max_length)
        tokens = Tokens(
            input_ids=np.full(shape, self._settings.pad_id, dtype=np.int64),
            token_type_ids=np.zeros(shape, dtype=np.int64),
            attention_mask=np.zeros(shape, dtype=np.int64),
            truncated=np.zeros(len(inputs), dtype=bool),
        )
        for row, (ids, type_ids, pieces) in enumerate(inputs):
            tokens.pieces.append(list(pieces.values()))
            tokens.input_ids[row, : len(ids)] = ids
            tokens.token_type_ids[row, : len(ids)] = type_ids
            tokens.attention_mask[row, : len(ids)] = 1
        return tokens

    def without_stale_texts(self, tokens: Tokens) -> Tokens:
        """Tokens that were edited since they were made no longer stand for their texts."""
        fresh = self.tokenize(tokens.texts, truncate=True)
        names = (*INPUTS, *SOURCE)
        same = all(np.array_equal(getattr(fresh, name), getattr(tokens, name)) for name in names)
        return tokens if same else replace(tokens, texts=[])

    def prompt_ids(
        self, text: str, special: bool, most: int | None, side: str = "left"
    ) -> list[int]:
        """Return a prompt's tokens, with the `special` ones, and one `side` cut to leave `most`."""
        (text,) = checked_parts(text, "the prompt")
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        if most is not None:
            added = self._tokenizer.num_special_tokens_to_add(False) * special
            encoding.truncate(max(most - added, 1), direction=side)
        ids = self._tokenizer.post_process(encoding, add_special_tokens=special).ids
        if not ids:
            raise InputError("the prompt has no tokens, and this model adds none: give some text")
        return list(ids)

    def from_lists(self, inputs: Sequence[Sequence[int]]) -> Tokens:
        """Return inputs of these tokens, which must fit."""
        mask = np.arange(self.max_length) < np.array([[len(ids)] for ids in inputs])
        padded = np.full(mask.shape, self._settings.pad_id, np.int64)
        padded[mask] = [token for ids in inputs for token in ids]
        return Tokens(padded, 0 * padded, mask.astype(np.int64), np.zeros(len(inputs), bool))

    def first_id(self, text: str) -> int | None:
        """Return the id of a token as the vocabulary spells it, or else of a text's first."""
        if (found := self._tokenizer.token_to_id(*checked_parts(text, "a target"))) is not None:
            return int(found)
        return next(iter(self._tokenizer.encode(text, add_special_tokens=False).ids), None)

    def count_tokens(self, text: str) -> int:
        """Return the length of one text in tokens, the special ones included."""
        return len(self._tokenizer.encode(text))

    def leaves_room(self, first: str) -> bool:
        """Say whether a pair that starts with this text can be cut to fit."""
        length = len(self._tokenizer.encode(first, add_special_tokens=False))
        return not self._settings.cuts_second or length < self._room(pair=True)

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        """Return the text of some token ids, without the special tokens unless asked."""
        return str(self._tokenizer.decode([int(token) for token in ids], not special))

    def decode_after(self, prompt: Sequence[int], new: Sequence[int]) -> str:
        """Return the text that `new` adds. Alone, it might lose the space that it starts with."""
        start, whole = self.decode(prompt), self.decode([*prompt, *new])
        return whole[len(start) :] if whole.startswith(start) else self.decode(new)

    def join(self, tokens: Sequence[str]) -> str:
        """Return the text that some tokens spell."""
        decoder = self._tokenizer.decoder
        return " ".join(tokens) if decoder is None else str(decoder.decode(list(tokens)))

    def standalone_tokenizer(self) -> Tokenizer:
        """Return a new tokenizer that also knows the padding, and how texts are read and cut."""
        tokenizer, pad_id = Tokenizer.from_str(self.definition), self._settings.pad_id
        tokenizer.enable_padding(pad_id=pad_id, length=self.max_length)
        tokenizer.enable_truncation(self.max_length, direction=self._settings.truncation_side)
        tokenizer.encode_special_tokens = self._settings.split_special_tokens
        return tokenizer

    def _room(self, pair: bool) -> int:
        return self.max_length - int(self._tokenizer.num_special_tokens_to_add(pair))

    def _encode(self, text: object, name: str, way: str, cuts_first: bool) -> tuple[Whole, bool]:
        """`way` is to "refuse", "truncate" or "keep" what is too long. Also say if it was cut."""
        parts = checked_parts(text, name)
        parts[0] = self.prompt + parts[0]
        pair = len(parts) == 2
        if pair and not self.takes_pairs:
            raise InputError(
                f"{name} is a pair, but `max_length={self.max_length}` leaves no room for two "
                "texts: convert with a larger `max_length`"
            )
        encodings = [self._tokenizer.encode(part, add_special_tokens=False) for part in parts]
        lengths = [len(encoding) for encoding in encodings]
        room = self._room(pair)
        excess = 0 if way == "keep" else sum(lengths) - room
        if excess > 0:
            count = self.max_length + excess
            if way == "refuse":
                raise InputError(
                    f"{name} ({_excerpt(parts[0])}) has {count} tokens, but `max_length` is "
                    f"{self.max_length}: convert with a larger `max_length`, or pass "
                    "`truncate=True` or `long_texts='window'`"
                )
            kept = _longest_first(lengths, room, self._settings.favours_first)
            if pair and self._settings.cuts_second:
                kept = [lengths[0], room - lengths[0]]
                if kept[1] < 1:
                    raise InputError(
                        f"the question of {name} ({_excerpt(parts[0])}) has {lengths[0]} tokens, "
                        f"and leaves its context no room in `max_length={self.max_length}`: "
                        "shorten it, or convert with a larger `max_length`"
                    )
            elif pair and cuts_first:
                kept = [room - lengths[1], lengths[1]]
                if kept[0] < 1:
                    raise InputError(
                        f"{_excerpt(parts[1])} has {lengths[1]} tokens, and leaves the text no "
                        f"room in `max_length={self.max_length}`: shorten it, or convert with a "
                        "larger `max_length`"
                    )
            for encoding, length in zip(encodings, kept, strict=True):
                # A cut keeps the rest as overflow, and a pair's overflows are joined each with
                # each. The second cut replaces the first one's overflow with a single token.
                encoding.truncate(length + 1, direction=self._settings.truncation_side)
                encoding.truncate(length, direction=self._settings.truncation_side)
        encoding = self._tokenizer.post_process(encodings[0], encodings[1] if pair else None)
        if not len(encoding):
            raise InputError(f"{name} has no tokens, and this model adds none: give some text")
        if self._settings.pad_is_reserved and self._settings.pad_id in encoding.ids:
            token = self._tokenizer.id_to_token(self._settings.pad_id)
            raise InputError(
                f"{name} holds the padding token {token!r}, which this model cannot tell from "
                "padding: remove it"
            )
        for reserved in {*self._settings.reserved_ids}.intersection(encoding.ids):
            raise InputError(
                f"{name} holds the token {self._tokenizer.id_to_token(reserved)!r}, which the "
                "plain model treats in a way that is not converted: remove it"
            )
        pieces = locate_pieces(self._tokenizer, encoding, encodings, parts)
        ids, type_ids = np.array([encoding.ids, encoding.type_ids], np.int64)
        return Whole(ids, type_ids, {piece.row: piece for piece in pieces}), excess > 0


def checked_parts(text: object, name: str) -> list[str]:
    parts: list[Any] = list(text) if isinstance(text, tuple | list) and len(text) == 2 else [text]
    for part in parts:
        if not isinstance(part, str):
            raise InputError(
                f"{name} must be a string or a pair of strings, but holds {type(part).__name__}"
            )
        try:
            size = len(part[: MAX_TEXT_BYTES + 1].encode())
        except UnicodeEncodeError as error:
            raise InputError(
                f"{name} is not valid Unicode: character {error.start + 1} is a lone surrogate. "
                "Check that the text was read as UTF-8"
            ) from None
        if size > MAX_TEXT_BYTES:
            raise InputError(f"{name} ({_excerpt(part)}) is over 1 MB: split it, or shorten it")
    return parts


def _longest_first(lengths: list[int], room: int, favours_first: bool) -> list[int]:
    """Share `room` tokens. The longer text, or the second of two equal ones, gets an odd token."""
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    is_first = lengths[0] > (shorter if favours_first else lengths[1])
    return [room - shorter, shorter] if is_first else [shorter, room - shorter]


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
