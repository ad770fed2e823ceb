"""Fitting one BPMax attention to its teacher's outputs, on inputs that stay as they are.

Only the query and key matrices take part, so a step costs a small share of a whole one.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from fheformer.convert import torch_ops
from fheformer.distill.batches import text_rows
from fheformer.distill.losses import excess_weight
from fheformer.distill.network import Step

Values = list[torch.Tensor]  # one for each batch

_STEPS, _WARM_UP, _BATCHES_A_STEP = 80, 5, 2
_WEIGHT_RATE, _BIAS_RATE = 0.8, 0.02  # the first is over the number of inputs
_TOP_SCORE, _SCORE_SIZE = 3.0, 3.0  # where a row's largest score starts, and a typical one
_JITTER = 0.1  # of each query's and key's length, so that the fit survives unusual rows


@dataclass
class Projection:
    """A linear step that only the attention reads."""

    step: Step
    inputs: Values
    outputs: Values

    def change(self, scale: torch.Tensor, shift: torch.Tensor) -> None:
        self.step.weight.mul_(scale[:, None])
        self.step.bias.add_(shift).mul_(scale)
        self.outputs = [(x + shift) * scale for x in self.outputs]


def measure_denominators(attention: Step, queries: Values, keys: Values, keeps: Values) -> None:
    assert attention.batch is not None
    scores = (_scores(attention, q, k) for q, k in zip(queries, keys, strict=True))
    attention.batch.measure(zip(scores, keeps, strict=True))


def fit_attention(
    attention: Step, q: Projection, k: Projection, v: Projection, wanted: Values, keeps: Values
) -> None:
    """Change the projections and the denominators. The outputs may be off by a constant."""
    bpmax, heads = attention.batch, attention.settings["heads"]
    assert bpmax is not None
    _level_scores(attention, q, k, keeps)
    measure_denominators(attention, q.outputs, k.outputs, keeps)

    targets = _rows(wanted, keeps)
    mean, variance = targets.mean(dim=0), targets.var(dim=0, correction=0).mean() + 1e-12
    queries, keys = (_Correction(each, keeps, heads) for each in (q, k))
    # Around their mean, values suffer least from weights that do not add up to 1.
    shift, offset, gain = map(nn.Parameter, (-mean, mean.clone(), mean.new_full((heads,), 0.5)))
    small = [shift, offset, gain, queries.bias, queries.gain, keys.bias, keys.gain]
    large = {"params": [queries.weight, keys.weight], "lr": _WEIGHT_RATE / keys.weight.shape[1]}
    optimizer = torch.optim.Adam([{"params": small}, large], _BIAS_RATE, (0.9, 0.98), fused=True)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP, 1 - step / _STEPS)
    )
    for _ in range(_STEPS):
        for batch in torch.randint(len(keeps), (_BATCHES_A_STEP,)).tolist():
            with torch.enable_grad():
                scores = _scores(attention, queries(batch), keys(batch))
                weights = bpmax(scores, keeps[batch]) * gain.exp()[:, None, None]
                found = torch_ops.mix(weights, v.outputs[batch] + shift) + offset
                errors = (found - wanted[batch]).square().mean(dim=-1) / variance
                text_rows(errors + excess_weight(weights, 1.0), keeps[batch]).mean().backward()
        if nn.utils.clip_grad_norm_([*small, queries.weight, keys.weight], 1.0).isfinite():
            optimizer.step()
        optimizer.zero_grad()
        rates.step()
    queries.fold()
    keys.fold()
    v.change(torch.ones_like(shift), shift)
    bpmax.denominator.div_(gain.exp())


def _level_scores(attention: Step, q: Projection, k: Projection, keeps: Values) -> None:
    """Softmax ignores the height of a row, and BPMax does not: predict it, and take it off."""
    heads, scale = attention.settings["heads"], attention.settings["scale"]
    batches = list(zip(q.outputs, k.outputs, keeps, strict=True))
    heights = [
        _scores(attention, x, y).masked_fill(~keep[:, None, None], -torch.inf).logsumexp(dim=-1).mT
        for x, y, keep in batches
    ]
    x = _rows(q.outputs, keeps).unflatten(1, (heads, -1)).transpose(0, 1)
    gram = x.mT @ x
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-3 * diagonal.mean(dim=1, keepdim=True) + 1e-9
    slopes = torch.linalg.solve(gram, x.mT @ (_rows(heights, keeps).T[..., None] - _TOP_SCORE))
    k.change(torch.ones_like(slopes.flatten()), -slopes.flatten() / scale)

    squares = [
        (_scores(attention, x, y).square() * (keep / keep.sum(1, True))[:, None, None]).sum(-1).mT
        for x, y, keep in zip(q.outputs, k.outputs, keeps, strict=True)
    ]
    shrink = (_SCORE_SIZE / _rows(squares, keeps).mean(dim=0).sqrt()).clamp(max=1)
    q.change(shrink.repeat_interleave(gram.shape[1]), torch.zeros_like(slopes.flatten()))


class _Correction(nn.Module):
    """A change to a projection, in units that make one learning rate suit every model."""

    def __init__(self, projection: Projection, keeps: Values, heads: int) -> None:
        super().__init__()
        self._projection, self._keeps, weight = projection, keeps, projection.step.weight
        inputs = _rows(projection.inputs, keeps)
        self._mean, deviations = inputs.mean(dim=0), inputs.std(dim=0, correction=0)
        self._deviations = deviations + 1e-3 * deviations.mean() + 1e-6
        self._inputs = [(x - self._mean) / self._deviations for x in projection.inputs]
        self._size = _rows(projection.outputs, keeps).std(dim=0, correction=0).mean()
        self.weight, self.bias, self.gain = (
            nn.Parameter(weight.new_zeros(shape)) for shape in (weight.shape, len(weight), heads)
        )

    def forward(self, batch: int) -> torch.Tensor:
        change = functional.linear(self._inputs[batch], self.weight, self.bias)
        x = (self._projection.outputs[batch] + self._size * change) * self._gains()
        mean = text_rows(x, self._keeps[batch]).mean(dim=0)
        return x + (x - mean) * (_JITTER * torch.randn_like(x[..., :1]))

    def fold(self) -> None:
        step, weight = self._projection.step, self._size * self.weight / self._deviations
        step.weight.add_(weight).mul_(self._gains()[:, None])
        step.bias.add_(self._size * self.bias - weight @ self._mean).mul_(self._gains())

    def _gains(self) -> torch.Tensor:
        return self.gain.exp().repeat_interleave(len(self.bias) // len(self.gain))


def _scores(attention: Step, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    return torch_ops.scores(attention.attrs, q, k)


def _rows(values: Values, keeps: Values) -> torch.Tensor:
    return torch.cat(list(map(text_rows, values, keeps)))
