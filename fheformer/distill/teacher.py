"""Fine-tuning a checkpoint that has no head, so that it can teach."""

from __future__ import annotations

import numpy as np
import torch
from torch.nn import functional

from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.distill.batches import Texts
from fheformer.distill.loop import Job


def fine_tuning(
    checkpoint: Checkpoint,
    texts: Texts,
    targets: np.ndarray,
    rows: np.ndarray,
    held_out: np.ndarray,
) -> Job:
    """`targets` has each text's class index, or its score for a regression."""
    regresses = targets.dtype.kind == "f"

    def outputs(batch: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        logits = checkpoint.forward(texts.take(batch)).float()
        wanted = torch.from_numpy(targets[batch]).to(logits.device)
        return (logits[:, 0], wanted.float()) if regresses else (logits, wanted.long())

    def loss(batch: np.ndarray, _: int) -> torch.Tensor:
        return (functional.mse_loss if regresses else functional.cross_entropy)(*outputs(batch))

    def quality() -> float:
        found, wanted = map(torch.cat, zip(*map(outputs, texts.ordered(held_out)), strict=True))
        if regresses:
            return -float(functional.mse_loss(found, wanted))
        return float((found.argmax(dim=-1) == wanted).float().mean())

    return Job("Fine-tuning the teacher", checkpoint.model, texts, rows, loss, quality)
