"""BPMax and Batch LayerNorm (Park, Lee and Lee, "Powerformer", 2025).

Each replaces a division that depends on the input by one that does not. In training, the
denominator is the batch's largest. Its running mean is the constant that serves from then on.

The paper keeps a denominator for each position. Here all positions share one, which folds into the
weights under encryption and holds at lengths that training did not see.
"""

from __future__ import annotations

import torch
from torch import nn

from fheformer.convert.torch_ops import masked_softmax

_MOMENTUM = 0.05


class FixedDenominator(nn.Module):
    """`blend` fades in from the exact function at 0. Once `frozen`, training uses the constant."""

    denominator: torch.Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.blend, self.frozen = 1.0, False
        self.register_buffer("denominator", torch.ones(shape))

    @property
    def _fading(self) -> bool:
        return self.training and self.blend < 1

    @property
    def _tracking(self) -> bool:
        return self.training and not self.frozen

    def _track(self, largest: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            # A batch that overflows is skipped, and must leave no trace here.
            finite = torch.where(largest.isfinite(), largest, self.denominator)
            self.denominator.lerp_(finite, _MOMENTUM if self.blend else 1.0)
        return largest


class BPMax(FixedDenominator):
    """(x + offset)^power over a constant for each head, in place of softmax."""

    def __init__(self, heads: int, power: int = 5, offset: float = 5.0) -> None:
        super().__init__(heads)
        self.power, self.offset = power, offset

    def forward(self, scores: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        """`scores` is [batch, heads, rows, tokens], and `keep` [batch, tokens] is true on text."""
        powers = (scores + self.offset) ** self.power * keep[:, None, None]
        denominator = self.denominator
        if self._tracking:
            # An odd power can be negative, and must not cancel the rest of its row.
            sums = powers.abs().sum(dim=-1) * keep[:, None, : scores.shape[2]]
            denominator = self._track(sums.amax(dim=(0, 2)) + 1e-6)
        weights = powers / denominator[:, None, None]
        if self._fading:
            return torch.lerp(masked_softmax(scores, keep), weights, self.blend)
        return weights


class BatchLayerNorm(FixedDenominator):
    """Each row less its mean, over a constant. The gain and the offset are left to the caller.

    `slack` is the paper's l, which widens the denominator to damp outliers.
    """

    def __init__(self, epsilon: float = 1e-12, centred: bool = True, slack: float = 1.0) -> None:
        super().__init__()
        self.epsilon, self.centred, self.slack = epsilon, centred, slack

    def forward(self, x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        """`x` is [batch, rows, features], and `keep` [batch, tokens] is true on text."""
        x = x.float()
        if self.centred:
            x = x - x.mean(dim=-1, keepdim=True)
        if not self._tracking:
            return x / self.denominator
        own = (x.square().mean(dim=-1, keepdim=True) + self.epsilon).sqrt()
        shared = self._track(self.slack * (own * keep[:, : x.shape[1], None]).amax())
        return x / (own ** (1 - self.blend) * shared**self.blend if self._fading else shared)
