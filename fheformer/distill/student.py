"""One-step distillation, from a teacher's network to one with BPMax and Batch LayerNorm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fheformer.distill.batches import Batch, Texts
from fheformer.distill.loop import Job
from fheformer.distill.losses import prediction_loss, state_loss
from fheformer.distill.modules import FixedDenominator
from fheformer.distill.network import Network
from fheformer.runtime.texts import Text

# Shares of the run. The new functions fade in, since at once they would wreck a teacher with
# outliers. Then the denominators freeze, so that the rest of training sees what inference will.
_FADED, _FROZEN = 0.2, 0.3
# The share of tokens swapped for others. The teacher answers for any text, so this is more data.
_SWAPPED = 0.1
_JOINED = 0.15  # runs of texts, for each text
_WORST_LOSS = 10.0  # for one text


@dataclass
class Lesson:
    teacher: Network
    student: Network
    texts: Texts
    score_function: str

    def job(self, rows: np.ndarray, held_out: np.ndarray) -> Job:
        return Job(
            "Distilling",
            self.student,
            self.texts,
            rows,
            self._loss,
            lambda: self._quality(held_out),
        )

    def _loss(self, rows: np.ndarray, done: float) -> torch.Tensor:
        for module in self.student.modules():
            if isinstance(module, FixedDenominator):
                module.blend, module.frozen = min(done / _FADED, 1.0), done >= _FROZEN
        batch = _with_swaps(self.texts.take(rows))
        keep = batch["attention_mask"] != 0
        with torch.no_grad():
            wanted, wanted_states = self.teacher.run(**batch)
        found, states = self.student.run(**batch)
        predictions = prediction_loss(found, wanted, keep, self.score_function)
        return predictions.mean() + state_loss(states, wanted_states, keep)

    def _quality(self, held_out: np.ndarray) -> float:
        return -self.mean_loss(held_out)

    @torch.no_grad()
    def mean_loss(self, rows: np.ndarray) -> float:
        """Return the loss on the predictions alone."""
        total = 0.0
        for part in self.texts.ordered(rows):
            batch = self.texts.take(part)
            outputs, keep = (self.student(**batch), self.teacher(**batch)), batch["attention_mask"]
            losses = prediction_loss(*outputs, keep != 0, self.score_function)
            total += float(losses.nan_to_num(_WORST_LOSS).clamp(max=_WORST_LOSS).sum())
        return total / len(rows)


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


def _with_swaps(batch: Batch) -> Batch:
    """Swap some inner tokens for those in the same place in the batch's next text."""
    ids, mask = batch["input_ids"], batch["attention_mask"]
    inner = mask.roll(-1, dims=1) != 0
    inner[:, -1] = False
    chosen = inner & inner.roll(1, dims=0) & (torch.rand(ids.shape, device=ids.device) < _SWAPPED)
    return {**batch, "input_ids": torch.where(chosen, ids.roll(1, dims=0), ids)}
