"""The input adapter for text: from its tokens to the embeddings that get encrypted."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fheformer.errors import FormatError, InputError
from fheformer.inputs.tokenizer import TextTokenizer, TokenizerSettings
from fheformer.inputs.tokens import Tokens
from fheformer.ir.schema import Count, NonNegative, parse


@dataclass(frozen=True)
class EmbedderSettings(TokenizerSettings):
    """What an Embedder needs besides its tokenizer and its arrays."""

    # Set where positions are counted as `counted_positions` does.
    position_pad_id: Count | None = None
    # None where the sum is not normalised.
    epsilon: NonNegative | None = None
    centred: bool = True


def counted_positions(input_ids: np.ndarray, pad_id: int) -> np.ndarray:
    """Number the tokens from `pad_id` + 1 and give padding `pad_id`, as RoBERTa does."""
    text = input_ids != pad_id
    return np.cumsum(text, axis=-1) * text + pad_id


class Embedder(TextTokenizer):
    """Tokenises text, then looks up, sums and normalises its embeddings.

    The arrays, of which only the first is required:
      words        [vocabulary, width], by token id
      token_types  [types, width], by segment
      positions    [rows, width], by `counted_positions`
      offset       [max_length, width], the same for every input: fixed positions, for instance
      scale, shift [width], applied after the normalisation

    Where the server looks the embeddings up, the tables have their rows but a width of 0.
    """

    kind: ClassVar[str] = "text"
    _settings: EmbedderSettings

    def __init__(
        self, definition: str, settings: EmbedderSettings, arrays: dict[str, np.ndarray]
    ) -> None:
        super().__init__(definition, settings)
        self._arrays = dict(arrays)
        self.width: int = self.words.shape[1]
        self.types = min(len(arrays.get("token_types", [0])), 2)  # that a text or a pair can have
        self.vocabulary_size: int = min(len(self.words), self._tokenizer.get_vocab_size())
        self.entry_count = self.types * len(self.words) + 1  # of the server's table
        self._check_shapes()

    @property
    def words(self) -> np.ndarray:
        return self._arrays["words"]

    def embed(self, tokens: Tokens) -> np.ndarray:
        """Return float64 [batch, max_length, width]. Padding has embeddings too."""
        settings, arrays = self._settings, self._arrays
        hidden = self._look_up("words", tokens.input_ids).astype(np.float64)
        if "token_types" in arrays:
            hidden += self._look_up("token_types", tokens.token_type_ids)
        if settings.position_pad_id is not None:
            positions = counted_positions(tokens.input_ids, settings.position_pad_id)
            hidden += self._look_up("positions", positions)
        hidden += arrays.get("offset", 0.0)
        if settings.epsilon is not None:
            if settings.centred:
                hidden -= hidden.mean(axis=-1, keepdims=True)
            hidden /= np.sqrt((hidden * hidden).mean(axis=-1, keepdims=True) + settings.epsilon)
        return hidden * arrays.get("scale", 1.0) + arrays.get("shift", 0.0)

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

    def _check_shapes(self) -> None:
        tables = ["words", "token_types"] if "token_types" in self._arrays else ["words"]
        if self._settings.position_pad_id is not None:
            tables.append("positions")
        expected = {name: (len(self._arrays[name]), self.width) for name in tables} | {
            "offset": (self.max_length, self.width),
            "scale": (self.width,),
            "shift": (self.width,),
        }
        for name, array in self._arrays.items():
            if array.shape != expected.get(name):
                raise ValueError(f"{name} has shape {array.shape}, not {expected.get(name)}")

    def _look_up(self, name: str, ids: np.ndarray) -> np.ndarray:
        table = self._arrays[name]
        if ids.ndim != 2 or ids.shape[1] != self.max_length:
            raise InputError(f"ids must be [batch, {self.max_length}], but are {list(ids.shape)}")
        outside = ids[(ids < 0) | (ids >= len(table))]
        if outside.size:
            raise InputError(
                f"id {outside[0]} is outside the model's table of {len(table)} {name}: "
                "use text that its tokenizer and its embeddings both know"
            )
        return table[ids]
