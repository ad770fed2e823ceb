"""More texts from the user's own. The teacher answers for any text, so none needs a label."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from fheformer.distill.batches import Batch
from fheformer.inputs.columns import Text

_SWAPPED = 0.1  # the share of tokens
_JOINED = 0.1  # runs of texts, for each text
_RENAMED = 0.5  # the share of a text's rarer words
_DRAWS = 251  # for each text, which its words share out by their ids


def joined(
    texts: Sequence[Text], lengths: np.ndarray, longest: int, random: np.random.Generator
) -> list[Text]:
    """Return runs of the texts, at every length up to `longest` tokens.

    BPMax does not divide by a row's own sum, so it only holds at lengths that it has trained on.
    """
    runs: list[Text] = []
    for wanted in random.integers(longest + 1, size=round(_JOINED * len(texts))):
        chosen = random.integers(len(texts), size=longest)
        count = max(2, int(np.searchsorted(np.cumsum(lengths[chosen] - 2), wanted)))
        parts = [(texts[i], "") if isinstance(texts[i], str) else texts[i] for i in chosen[:count]]
        first, second = (" ".join(part[side] for part in parts).strip() for side in (0, 1))
        runs.append((first, second) if second else first)
    return runs


def with_swaps(batch: Batch) -> Batch:
    """Swap some inner tokens for those in the same place in the batch's next text."""
    ids, mask = batch["input_ids"], batch["attention_mask"]
    inner = mask.roll(-1, dims=1) != 0
    inner[:, -1] = False
    chosen = inner & inner.roll(1, dims=0) & (torch.rand(ids.shape, device=ids.device) < _SWAPPED)
    return {**batch, "input_ids": torch.where(chosen, ids.roll(1, dims=0), ids)}


class Renamer:
    """Replaces rarer words, each in the same way throughout a text.

    A student that goes over a small set many times learns its words by heart. Renamed, a pair of
    texts is new, and still has the words in common that the teacher looks for.
    """

    def __init__(self, counts: torch.Tensor) -> None:
        """`counts` has each token id's number in the texts. The rarer ones make up half of all."""
        ranked = counts.sort().values
        least_common = ranked[ranked.cumsum(dim=0) > counts.sum() / 2][0]
        self._is_rare = (counts > 0) & (counts < least_common)
        self._rare = self._is_rare.nonzero().flatten()

    def __call__(self, batch: Batch) -> Batch:
        ids, count = batch["input_ids"], len(self._rare)
        if not count:
            return batch
        draws = torch.rand(len(ids), _DRAWS, device=ids.device).gather(1, ids % _DRAWS)
        others = self._rare[(ids + (draws / _RENAMED * count).long()) % count]
        inner = batch["attention_mask"].roll(-1, dims=1) != 0
        inner[:, 0] = inner[:, -1] = False
        chosen = inner & self._is_rare[ids] & (draws < _RENAMED)
        return {**batch, "input_ids": torch.where(chosen, others, ids)}
