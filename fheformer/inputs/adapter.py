"""What a client and a session need of any kind of input. It is an Embedder or a PatchEmbedder."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Protocol

import numpy as np


class Prepared(Protocol):
    """Some inputs, each cut into the same number of rows: tokens, or an image's patches."""

    attention_mask: np.ndarray  # [inputs, rows]: 1 where a row is no padding

    @property
    def truncated(self) -> np.ndarray: ...

    def __len__(self) -> int: ...

    def batches(self, size: int) -> Iterator[Prepared]: ...

    def take(self, rows: np.ndarray) -> Prepared: ...


class InputAdapter(Protocol):
    """The client's plain half of a model: from inputs to the embeddings that get encrypted."""

    kind: ClassVar[str]  # its name in a model's file
    max_length: int  # rows
    width: int  # of an embedding, or 0 where the server looks them up
    definition: str  # JSON that is saved beside the model, as a tokenizer's is

    def prepare(self, inputs: Any, pair: Any, truncate: bool) -> Prepared:
        """Take one input or several, in any way that a caller spells them, or prepared ones."""

    def embed(self, prepared: Any) -> np.ndarray:
        """Return [inputs, max_length, width]."""

    def limits(self) -> np.ndarray:
        """Return the largest size that any input can give each feature."""

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return settings for JSON, and arrays. With `definition` they are everything."""

    @classmethod
    def from_state(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], definition: str
    ) -> InputAdapter: ...
