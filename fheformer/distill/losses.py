"""Powerformer's one-step loss: TinyBERT's four terms (Jiao et al., 2020), and one on the norms."""

from __future__ import annotations

import torch
from torch.nn import functional

from fheformer.distill.network import States


def state_loss(student: States, teacher: States, keep: torch.Tensor) -> torch.Tensor:
    """The squared errors on the text's rows, as a mean over the layers of each kind.

    The "normalised" states are a norm's output before its gain. Holding those near the teacher's,
    whose rows all have the same length, is what keeps features from exploding. A row counts by the
    logarithm of one plus its error, so that one that does explode cannot drown the rest.
    """
    total = keep.new_zeros((), dtype=torch.float32)
    for kind, layers in teacher.items():
        for found, wanted in zip(student[kind], layers, strict=True):
            squares = (found.float() - wanted.float()).square()
            rows = squares.sum(dim=-1).mean(dim=1) if kind == "attention" else squares.mean(dim=-1)
            total = total + _text_mean(rows.log1p(), keep) / len(layers)
    return total


def prediction_loss(
    student: torch.Tensor, teacher: torch.Tensor, keep: torch.Tensor, score_function: str
) -> torch.Tensor:
    """Each text's divergence from the teacher's probabilities, or its squared error."""
    if score_function == "softmax":
        logs = (student.log_softmax(dim=-1), teacher.log_softmax(dim=-1))
        rows = functional.kl_div(*logs, reduction="none", log_target=True).sum(dim=-1)
    else:
        rows = (student - teacher).square().mean(dim=-1)
    return rows if rows.ndim == 1 else torch.where(keep, rows, 0.0).sum(dim=1) / keep.sum(dim=1)


def _text_mean(rows: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
    text = keep[:, : rows.shape[1]]
    return torch.where(text, rows, 0.0).sum() / text.sum()
