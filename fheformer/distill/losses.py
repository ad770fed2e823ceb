"""Powerformer's one-step loss: TinyBERT's four terms (Jiao et al., 2020), and one on the norms.

A row or a text counts by the logarithm of one plus its error, so that one which explodes cannot
drown the rest.
"""

from __future__ import annotations

import torch
from torch.nn import functional

from fheformer.distill.batches import text_rows
from fheformer.distill.network import States

# Attention counts for little: a teacher's heads park their weight on separators, which BPMax can
# only copy with large scores, and those make a student fragile.
_WEIGHTS = {"embedding": 1.0, "attention": 0.05, "normalised": 1.0, "hidden": 1.0}
_PREDICTION_WEIGHT, _PREDICTION_KNEE = 0.3, 0.1  # the knee is a share of the outputs' variance
_LONGEST_SQUARE, _LONG_ROW_WEIGHT = 1.3, 10.0
_LARGEST_ROW_SUM, _ROW_SUM_WEIGHT = 1.5, 1.0
_WIDEST_ACTIVATION, _WIDE_ACTIVATION_WEIGHT = 6.0, 0.05


def state_loss(student: States, teacher: States, keep: torch.Tensor) -> torch.Tensor:
    """The squared errors on the text's rows, as a mean over the layers of each kind.

    The "normalised" states are a norm's output before its gain. Holding those near the teacher's,
    whose rows all have the same length, is what keeps features from exploding.
    """
    total = keep.new_zeros((), dtype=torch.float32)
    for kind, weight in _WEIGHTS.items():
        errors = []
        for found, wanted in zip(student[kind], teacher[kind], strict=True):
            squares = functional.mse_loss(found.float(), wanted.float(), reduction="none")
            errors.append(squares.sum(-1).mean(1) if kind == "attention" else squares.mean(-1))
        total = total + weight * _mean(errors, keep)
    return total


def range_loss(student: States, keep: torch.Tensor) -> torch.Tensor:
    """How far the rare large values go, which squared errors hardly notice.

    A long row raises the next layer's attention by up to its tenth power, and a wide activation
    needs a deep polynomial.
    """
    rows = [(x.square().mean(dim=-1) - _LONGEST_SQUARE).relu() for x in student["normalised"]]
    sums = [excess_weight(x, _LARGEST_ROW_SUM) for x in student["attention"]]
    wide = [
        functional.softshrink(x.float(), _WIDEST_ACTIVATION).square().sum(dim=-1)
        for x in student["activation"]
    ]
    return (
        _LONG_ROW_WEIGHT * _mean(rows, keep)
        + _ROW_SUM_WEIGHT * _mean(sums, keep)
        + _WIDE_ACTIVATION_WEIGHT * _mean(wide, keep)
    )


def excess_weight(attention: torch.Tensor, most: float) -> torch.Tensor:
    """From [batch, heads, rows, tokens] to how far each row's weights add up past `most`."""
    return (attention.abs().sum(dim=-1) - most).relu().square().mean(dim=1)


def prediction_loss(
    student: torch.Tensor, teacher: torch.Tensor, keep: torch.Tensor, variance: float
) -> torch.Tensor:
    """Each text's loss on outputs that have this `variance`.

    It compares logits, since a confident teacher's probabilities say little.
    """
    errors = (student - teacher).square().mean(dim=-1) / (_PREDICTION_KNEE * variance)
    rows = _PREDICTION_WEIGHT * errors.log1p()
    return rows if rows.ndim == 1 else torch.where(keep, rows, 0.0).sum(dim=1) / keep.sum(dim=1)


def _mean(layers: list[torch.Tensor], keep: torch.Tensor) -> torch.Tensor:
    means = (text_rows(rows, keep).log1p().mean() / len(layers) for rows in layers)
    return sum(means, keep.new_zeros((), dtype=torch.float32))
