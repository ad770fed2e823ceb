"""Looking up, summing and normalising the embeddings of one sequence of tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fheformer.errors import InputError


def counted_positions(input_ids: np.ndarray, pad_id: int) -> np.ndarray:
    """Number the tokens from `pad_id` + 1 and give padding `pad_id`, as RoBERTa does."""
    text = input_ids != pad_id
    return np.cumsum(text, axis=-1) * text + pad_id


@dataclass
class EmbeddingTables:
    """The arrays, of which only the first is required:

    words        [vocabulary, width], by token id
    token_types  [types, width], by segment
    positions    [rows, width], by `counted_positions` from `position_pad_id`
    offset       [max_length, width], the same for every input: fixed positions, for instance
    scale, shift [width], applied after the normalisation

    `epsilon` is None where the sum is not normalised.
    """

    arrays: dict[str, np.ndarray]
    max_length: int
    epsilon: float | None
    centred: bool
    position_pad_id: int | None = None

    def __post_init__(self) -> None:
        self.width: int = self.arrays["words"].shape[1]
        tables = ["words", "token_types"] if "token_types" in self.arrays else ["words"]
        if self.position_pad_id is not None:
            tables.append("positions")
        expected = {name: (len(self.arrays[name]), self.width) for name in tables} | {
            "offset": (self.max_length, self.width),
            "scale": (self.width,),
            "shift": (self.width,),
        }
        for name, array in self.arrays.items():
            if array.shape != expected.get(name):
                raise ValueError(f"{name} has shape {array.shape}, not {expected.get(name)}")

    def embed(self, ids: np.ndarray, types: np.ndarray) -> np.ndarray:
        arrays = self.arrays
        hidden = self._look_up("words", ids).astype(np.float64)
        if "token_types" in arrays:
            hidden += self._look_up("token_types", types)
        if self.position_pad_id is not None:
            hidden += self._look_up("positions", counted_positions(ids, self.position_pad_id))
        hidden += arrays.get("offset", 0.0)
        if self.epsilon is not None:
            if self.centred:
                hidden -= hidden.mean(axis=-1, keepdims=True)
            hidden /= np.sqrt((hidden * hidden).mean(axis=-1, keepdims=True) + self.epsilon)
        return hidden * arrays.get("scale", 1.0) + arrays.get("shift", 0.0)

    def limits(self) -> np.ndarray:
        """Return the largest size that any text can give each feature."""
        if self.epsilon is not None:
            sizes = np.full(self.width, math.sqrt(self.width))
        else:
            summed = (x for name, x in self.arrays.items() if name not in ("scale", "shift"))
            sizes = np.sum([np.maximum(x.max(axis=0), -x.min(axis=0)) for x in summed], axis=0)
        return sizes * np.abs(self.arrays.get("scale", 1.0)) + np.abs(self.arrays.get("shift", 0.0))

    def _look_up(self, name: str, ids: np.ndarray) -> np.ndarray:
        table = self.arrays[name]
        if ids.ndim != 2 or ids.shape[1] != self.max_length:
            raise InputError(f"ids must be [batch, {self.max_length}], but are {list(ids.shape)}")
        outside = ids[(ids < 0) | (ids >= len(table))]
        if outside.size:
            raise InputError(
                f"id {outside[0]} is outside the model's table of {len(table)} {name}: "
                "use text that its tokenizer and its embeddings both know"
            )
        return table[ids]
