"""BPMax and Batch LayerNorm (Park, Lee and Lee, "Powerformer", 2025).

Each replaces a division that depends on the input by one that does not. In training, the
denominator is the batch's largest. Its running mean is the constant that serves from then on.

The paper keeps a denominator for each position. Here all positions share one, which folds into the
weights under encryption and holds at lengths that training did not see.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn

_MOMENTUM = 0.05


class FixedDenominator(nn.Module):
    """Once `frozen`, training uses the constant too."""

    denominator: torch.Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.frozen, self._batches = False, 0
        self.register_buffer("denominator", torch.ones(shape))

    def measure(self, batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Run the denominator over these arguments of `forward`, and freeze it."""
        self.train()
        self.frozen, self._batches = False, 0
        for batch in batches:
            self(*batch)
        self.frozen = True

    @property
    def _tracking(self) -> bool:
        return self.training and not self.frozen

    def _track(self, own: torch.Tensor) -> torch.Tensor:
        self._batches += 1
        with torch.no_grad():
            # A batch that overflows must leave no trace here.
            finite = torch.where(own.isfinite(), own, self.denominator)
            self.denominator.lerp_(finite, max(_MOMENTUM, 1 / self._batches))
        return own


class BPMax(FixedDenominator):
    """(x + offset)^power over a constant for each head, in place of softmax."""

    def __init__(self, heads: int, power: int = 5, offset: float = 5.0) -> None:
        super().__init__(heads)
        self.power, self.offset = power, offset

    def forward(self, scores: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        """`scores` is [batch, heads, rows, tokens], and `keep` [batch, tokens] is true on text."""
        powers = _power((scores + self.offset) * keep[:, None, None], self.power)
        denominator = self.denominator
        if self._tracking:
            # An odd power can be negative, and must not cancel the rest of its row.
            sums = powers.abs().sum(dim=-1) * keep[:, None, : scores.shape[2]]
            denominator = self._track(sums.amax(dim=(0, 2)) + 1e-6)
        return powers / denominator[:, None, None]


class BatchLayerNorm(FixedDenominator):
    """Each row less its mean, over a constant. The gain and the offset are left to the caller.

    `slack` is the paper's l, which widens the denominator to damp outliers. Below 1, `quantile`
    picks another of the batch's deviations than the largest.
    """

    def __init__(
        self,
        epsilon: float = 1e-12,
        centred: bool = True,
        slack: float = 1.0,
        quantile: float = 1.0,
    ) -> None:
        super().__init__()
        self.epsilon, self.centred, self.slack, self.quantile = epsilon, centred, slack, quantile

    def forward(self, x: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        """`x` is [batch, rows, features], and `keep` [batch, tokens] is true on text."""
        x = x.float()
        if self.centred:
            x = x - x.mean(dim=-1, keepdim=True)
        if not self._tracking:
            return x / self.denominator
        deviations = (x.square().mean(dim=-1) + self.epsilon).sqrt()[keep[:, : x.shape[1]]]
        return x / self._track(self.slack * deviations.quantile(self.quantile))


def _power(x: torch.Tensor, exponent: int) -> torch.Tensor:
    """By squaring, which on a CPU is several times faster than `**`."""
    if exponent == 1:
        return x
    even = _power(x, exponent // 2).square()
    return even * x if exponent % 2 else even
