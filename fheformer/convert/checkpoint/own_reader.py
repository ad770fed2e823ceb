"""Running a model as its user does: its tokenizer's whole output, into its forward.

Nothing here comes from the client's tokens or the tracer's inputs, which it serves to check.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fheformer.inputs.columns import Text

Encoded = dict[str, np.ndarray]
BATCH_TOKENS = 2048  # which bounds attention's memory
_LONG = 32  # characters of a pair, for each token that is kept


@dataclass
class OwnReader:
    tokenizer: Any
    prompt: str
    cuts_second: bool  # of a pair, where the longer one is cut otherwise
    required: Sequence[str]  # by the model, even if the tokenizer would not return it

    def encode(self, text: Text, max_length: int) -> Encoded:
        """Return one input's arrays, with no padding."""
        first, *second = [text] if isinstance(text, str) else text
        first = self.prompt + first
        if second and self.tokenizer.is_fast and len(first) + len(second[0]) > _LONG * max_length:
            first, *second = self._shortened([first, *second], max_length)
        encoded = self.tokenizer(
            [first],
            second or None,
            truncation="only_second" if second and self.cuts_second else "longest_first",
            max_length=max_length,
            **{f"return_{name}": True for name in self.required if name != "input_ids"},
        )
        return {name: np.asarray(rows[0]) for name, rows in encoded.items()}

    def _shortened(self, pair: list[str], max_length: int) -> list[str]:
        """Drop what lies far beyond the cut, and leave the longer text the longer.

        `tokenizers` joins each overflow of one text with each of the other, which takes minutes.
        """
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        spans = self.tokenizer(pair, **options)["offset_mapping"]
        shares = (6, 4) if len(spans[0]) > len(spans[1]) else (4, 6)
        shortened = []
        for text, offsets, share in zip(pair, spans, shares, strict=True):
            if len(offsets) > (count := share * max_length):
                cuts_end = self.tokenizer.truncation_side == "right"
                text = text[: offsets[count][1]] if cuts_end else text[offsets[-count][0] :]
            shortened.append(text)
        return shortened

    def outputs(
        self, run: Callable[[Encoded], np.ndarray], texts: Sequence[Text], length: int, pad: bool
    ) -> list[np.ndarray]:
        """Return each input's outputs. Only a model that takes a single length needs `pad`."""
        encoded = [self.encode(text, length) for text in texts]
        results: dict[int, np.ndarray] = {}
        for count, rows in _batches(encoded):
            batch = {name: np.stack([encoded[i][name] for i in rows]) for name in encoded[rows[0]]}
            spare = (length - count) * pad
            before = spare if self.tokenizer.padding_side == "left" else 0
            values = run(self._padded(batch, before, spare - before) if spare else batch)
            values = values[:, before : before + count] if values.ndim == 3 else values
            results.update(zip(rows, values, strict=True))
        return [results[row] for row in range(len(texts))]

    def _padded(self, batch: Encoded, before: int, after: int) -> Encoded:
        fills = {"input_ids": self.tokenizer.pad_token_id or 0}
        batch = {"attention_mask": np.ones_like(batch["input_ids"]), **batch}
        return {
            name: np.pad(values, ((0, 0), (before, after)), constant_values=fills.get(name, 0))
            for name, values in batch.items()
        }


def _batches(encoded: list[Encoded]) -> Iterator[tuple[int, list[int]]]:
    """Yield a length, and some inputs that have it."""
    by_length = defaultdict(list)
    for row, arrays in enumerate(encoded):
        by_length[len(arrays["input_ids"])].append(row)
    for length, rows in by_length.items():
        size = max(1, BATCH_TOKENS // max(length, 1))
        for start in range(0, len(rows), size):
            yield length, rows[start : start + size]
