"""The input adapter for text: from its tokens to the embeddings that get encrypted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fheformer.errors import FormatError
from fheformer.inputs.columns import Text
from fheformer.inputs.embedding_tables import EmbeddingTables
from fheformer.inputs.tokenizer import TextTokenizer, TokenizerSettings
from fheformer.inputs.tokens import Tokens, Whole
from fheformer.ir.schema import Count, NonNegative, parse

SECOND = "second "  # starts the names of the second sequence's arrays


@dataclass(frozen=True)
class SecondSequence:
    """An encoder-decoder embeds two sequences, and its decoder's begins with `start_id`.

    To generate, the text is the `source`, and the first sequence is what has been generated. To
    classify, the second is the text again, one place later.
    """

    source: bool
    start_id: Count
    epsilon: NonNegative | None = None
    centred: bool = True


@dataclass(frozen=True)
class EmbedderSettings(TokenizerSettings):
    """What an Embedder needs besides its tokenizer and its arrays."""

    # These three are as in EmbeddingTables.
    position_pad_id: Count | None = None
    epsilon: NonNegative | None = None
    centred: bool = True
    # Set where a decoder classifies by the last token that is not this one.
    trailing_pad_id: Count | None = None
    second: SecondSequence | None = None


def shifted_right(ids: np.ndarray, start_id: int) -> np.ndarray:
    return np.pad(ids[:, :-1], ((0, 0), (1, 0)), constant_values=start_id)


def without_trailing(tokens: Tokens, pad_id: int | None) -> Tokens:
    """Count this token as padding at a text's end, which changes nothing earlier in a decoder."""
    if pad_id is None:
        return tokens
    rows = np.arange(tokens.input_ids.shape[1])
    last = (rows * tokens.attention_mask * (tokens.input_ids != pad_id)).max(axis=1, keepdims=True)
    return replace(tokens, attention_mask=(rows <= last).astype(np.int64))


class Embedder(TextTokenizer):
    """Tokenises text, and embeds it by the arrays of EmbeddingTables.

    Where the server looks the embeddings up, the tables have their rows but a width of 0.
    """

    kind: ClassVar[str] = "text"
    _settings: EmbedderSettings

    def __init__(
        self, definition: str, settings: EmbedderSettings, arrays: dict[str, np.ndarray]
    ) -> None:
        super().__init__(definition, settings)
        self._arrays, second = dict(arrays), settings.second
        own = {name: x for name, x in arrays.items() if not (second and name.startswith(SECOND))}
        norm = settings.epsilon, settings.centred
        self._tables = [EmbeddingTables(own, self.max_length, *norm, settings.position_pad_id)]
        if second is not None:
            rest = {name.removeprefix(SECOND): x for name, x in arrays.items() if name not in own}
            self._tables += [EmbeddingTables(rest, self.max_length, second.epsilon, second.centred)]
        self.has_second, self.has_source = second is not None, bool(second and second.source)
        self.start_ids = [second.start_id] if second and second.source else []
        self.width: int = sum(each.width for each in self._tables) + self.has_source
        self.types = min(len(arrays.get("token_types", [0])), 2)  # that a text or a pair can have
        self.vocabulary_size: int = min(len(self.words), self._tokenizer.get_vocab_size())
        self.entry_count = self.types * len(self.words) + 1  # of the server's table
        if (settings.mask_id or 0) >= len(self.words):
            raise ValueError("its mask is no token")

    @property
    def words(self) -> np.ndarray:
        return self._arrays["words"]

    def tokenize(
        self,
        texts: Sequence[Text],
        truncate: bool = False,
        cuts_first: bool = False,
        first: int = 1,
    ) -> Tokens:
        tokens = super().tokenize(texts, truncate, cuts_first, first)
        tokens = without_trailing(tokens, self._settings.trailing_pad_id)
        return self.answering(tokens, [self.start_ids] * len(tokens)) if self.has_source else tokens

    def from_wholes(self, inputs: Sequence[Whole]) -> Tokens:
        return without_trailing(super().from_wholes(inputs), self._settings.trailing_pad_id)

    def answering(self, sources: Tokens, answers: Sequence[Sequence[int]]) -> Tokens:
        """Return an encoder-decoder's inputs, from its texts and its decoder's tokens so far."""
        own = self.from_lists(answers)
        given = {"source_ids": sources.input_ids, "source_mask": sources.attention_mask}
        return replace(
            own, truncated=sources.truncated, pieces=sources.pieces, texts=sources.texts, **given
        )

    def from_ids(self, ids: Sequence[int], source: Sequence[int] = ()) -> Tokens:
        """Return one input of these tokens, which must fit."""
        if self.has_source:
            return self.answering(self.from_lists([source]), [ids])
        return self.from_lists([ids])

    def embed(self, tokens: Tokens) -> np.ndarray:
        """Return float64 [batch, max_length, width]. Padding has embeddings too."""
        first = self._tables[0].embed(tokens.input_ids, tokens.token_type_ids)
        if (second := self._settings.second) is None:
            return first
        ids = (
            tokens.source_ids if second.source else shifted_right(tokens.input_ids, second.start_id)
        )
        return np.dstack(
            [first, self._tables[1].embed(ids, 0 * ids), *[tokens.source_mask] * second.source]
        )

    def limits(self) -> np.ndarray:
        return np.hstack([*(each.limits() for each in self._tables), np.ones(int(self.has_source))])

    def emptied(self) -> Embedder:
        """Return one without any embeddings. The server's positions count every token."""
        settings, arrays = self._settings, {"words": np.zeros((len(self.words), 0))}
        if "token_types" in self._arrays:
            arrays["token_types"] = np.zeros((self.types, 0))
        reserved = settings.pad_is_reserved or settings.position_pad_id is not None
        settings = replace(settings, position_pad_id=None, epsilon=None, pad_is_reserved=reserved)
        return Embedder(self.definition, settings, arrays)

    def entries(self, tokens: Tokens) -> np.ndarray:
        """Return each token's place in the server's table, whose last entry is the padding."""
        places = tokens.token_type_ids * (self.types > 1) * len(self.words) + tokens.input_ids
        return np.where(tokens.attention_mask > 0, places, self.entry_count - 1)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return asdict(self._settings), dict(self._arrays)

    @classmethod
    def from_state(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], definition: str
    ) -> Embedder:
        """Rebuild an Embedder from what `state` returned."""
        try:
            if any(x.dtype.kind != "f" for x in parse(dict[str, np.ndarray], arrays).values()):
                raise ValueError("a table holds something other than finite numbers")
            return cls(definition, parse(EmbedderSettings, settings), arrays)
        except Exception as error:  # `tokenizers` raises the base class
            raise FormatError(
                f"the client's tokenizer or embeddings are damaged ({error}); "
                "convert the model again"
            ) from error
