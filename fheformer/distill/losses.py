"""Powerformer's one-step loss: TinyBERT's four terms (Jiao et al., 2020), and one on the norms."""

from __future__ import annotations

import torch
from torch.nn import functional

from fheformer.distill.network import States


def state_loss(student: States, teacher: States, keep: torch.Tensor) -> torch.Tensor:
    """The squared errors on the text's rows, as a mean over the layers of each kind.

    The "normalised" states are a norm's output before its gain. Holding those near the teacher's,
    whose rows all have the same length, is what keeps features from exploding.
    """
    total = keep.new_zeros((), dtype=torch.float32)
    for kind, layers in teacher.items():
        for found, wanted in zip(student[kind], layers, strict=True):
            squares = (found.float() - wanted.float()).square()
            rows = squares.sum(dim=-1).mean(dim=1) if kind == "attention" else squares.mean(dim=-1)
            total = total + _text_mean(rows, keep) / len(layers)
    return total


def prediction_loss(
    student: torch.Tensor, teacher: torch.Tensor, keep: torch.Tensor, score_function: str
) -> torch.Tensor:
    """The divergence from the teacher's probabilities, or the squared error of other outputs."""
    if score_function == "softmax":
        logs = (student.log_softmax(dim=-1), teacher.log_softmax(dim=-1))
        rows = functional.kl_div(*logs, reduction="none", log_target=True).sum(dim=-1)
    else:
        rows = (student - teacher).square().mean(dim=-1)
    return rows.mean() if rows.ndim == 1 else _text_mean(rows, keep)


def _text_mean(rows: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
    text = keep[:, : rows.shape[1]]
    return torch.where(text, rows, 0.0).sum() / text.sum()
