"""The table that an EXPAND looks up, in the clear. csrc/ckks/embedding.hpp lays it out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def entry_count(attrs: Mapping[str, Any]) -> int:
    return int(attrs["offsets"].shape[1]) * len(attrs["words"]) + 1


def side_by_side(entries: np.ndarray, batch: int) -> np.ndarray:
    """From [texts, tokens] to [batches, tokens, batch]. Copies of the last text fill the last."""
    entries = np.pad(entries, ((0, -len(entries) % batch), (0, 0)), mode="edge")
    return entries.reshape(-1, batch, entries.shape[1]).swapaxes(1, 2)


def looked_up(attrs: Mapping[str, Any], entries: np.ndarray, slots: int) -> list[np.ndarray]:
    """From [texts, tokens] entries to what they add to each input's [batches, slots]."""
    words, offsets, (scale, shift, padding) = attrs["words"], attrs["offsets"], attrs["vectors"]
    types, ids = np.divmod(side_by_side(entries, attrs["batch"]), len(words))
    positions, is_text = np.arange(len(offsets)), types < offsets.shape[1]
    text = words[ids] + offsets[positions[:, None], types * is_text]
    if attrs["epsilon"] is not None:
        text /= np.sqrt(np.mean(text * text, axis=-1, keepdims=True) + attrs["epsilon"])
    columns, width = slots // attrs["rows"] // attrs["batch"], len(padding)
    grid = np.zeros((len(ids), attrs["rows"], attrs["batch"], width + columns))
    grid[..., :width] = padding
    grid[:, positions, :, :width] = np.where(is_text[..., None], text * scale + shift, padding)
    firsts = (first if 0 <= first < width else width for first in attrs["firsts"])
    return [grid[..., first : first + columns].reshape(-1, slots) for first in firsts]
