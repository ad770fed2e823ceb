"""One-step distillation, from a teacher's network to one with BPMax and Batch LayerNorm."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from fheformer.distill.batches import Batch, Texts
from fheformer.distill.loop import Job
from fheformer.distill.losses import prediction_loss, state_loss
from fheformer.distill.modules import FixedDenominator
from fheformer.distill.network import Network

# Shares of the run. The new functions fade in, since at once they would wreck a teacher with
# outliers. Then the denominators freeze, so that the rest of training sees what inference will.
_FADED, _FROZEN = 0.3, 0.5
# The share of tokens swapped for others. The teacher answers for any text, so this is more data.
_SWAPPED = 0.1
_PREDICTION = 1.0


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
        predictions = _PREDICTION * prediction_loss(found, wanted, keep, self.score_function)
        return predictions + state_loss(states, wanted_states, keep)

    def _quality(self, held_out: np.ndarray) -> float:
        total = 0.0
        for rows in self.texts.ordered(held_out):
            batch = self.texts.take(rows)
            outputs, keep = (self.student(**batch), self.teacher(**batch)), batch["attention_mask"]
            total += len(rows) * float(prediction_loss(*outputs, keep != 0, self.score_function))
        return -total / len(held_out)


def _with_swaps(batch: Batch) -> Batch:
    """Swap some inner tokens for those in the same place in the batch's next text."""
    ids, mask = batch["input_ids"], batch["attention_mask"]
    inner = mask.roll(-1, dims=1) != 0
    inner[:, -1] = False
    chosen = inner & inner.roll(1, dims=0) & (torch.rand(ids.shape, device=ids.device) < _SWAPPED)
    return {**batch, "input_ids": torch.where(chosen, ids.roll(1, dims=0), ids)}
