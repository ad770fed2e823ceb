"""A student's first weights, fitted one step at a time to the teacher's states.

Swapped in as they are, BPMax and Batch LayerNorm wreck a model, and gradient descent takes long to
repair it. Here each step makes up for the errors of those before it, mostly in closed form.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import torch
from torch.nn import functional

from fheformer.distill.attention_fit import (
    Projection,
    Values,
    fit_attention,
    measure_denominators,
)
from fheformer.distill.batches import Batch, text_rows
from fheformer.distill.modules import BatchLayerNorm
from fheformer.distill.network import Network
from fheformer.distill.pruning import Kept
from fheformer.ir.graph import Op

_SLACK = 1.2  # the paper's l
_RIDGE = 3.0  # in rows for each unknown


@torch.no_grad()
def warm_start(
    student: Network,
    teacher: Network,
    kept: Kept,
    batches: list[Batch],
    advance: Callable[[int], None],
) -> None:
    """Fit `student`, a copy of `teacher` but for `kept`. `advance` hears of each step done."""
    fit = _Fit(student.train(), teacher, batches)
    for number, step in enumerate(student.steps):
        if step.op is Op.ATTENTION:
            features = kept.features.get(number, slice(None))
            fit.attention(number, [x[..., features] for x in fit.theirs[number]])
        elif step.op is Op.LINEAR and (total := student.sole_user(number, Op.ADD)) is not None:
            fit.residual_branch(number, total)
        elif isinstance(step.batch, BatchLayerNorm) and not step.batch.frozen:
            step.batch.slack = _SLACK
            step.batch.measure(zip(fit.ours[step.inputs[0]], fit.keeps, strict=True))
        fit.finish(number)
        advance(number + 1)


class _Values(dict[int, Values]):
    """The outputs of a network's steps, computed when they are first read."""

    def __init__(self, network: Network, batches: list[Batch], keeps: Values) -> None:
        super().__init__()
        self._network, self._batches, self._keeps = network, batches, keeps

    def __missing__(self, number: int) -> Values:
        step = self._network.steps[number]
        if step.inputs:
            arguments = zip(self._keeps, *(self[source] for source in step.inputs), strict=True)
            self[number] = [step(inputs, keep, defaultdict(list)) for keep, *inputs in arguments]
        else:
            self[number] = [self._network.embed(batch) for batch in self._batches]
        return self[number]


class _Fit:
    def __init__(self, student: Network, teacher: Network, batches: list[Batch]) -> None:
        self.student, self.keeps = student, [batch["attention_mask"] != 0 for batch in batches]
        self.ours, self.theirs = (_Values(one, batches, self.keeps) for one in (student, teacher))

    def finish(self, number: int) -> None:
        """Compute a step, and free what no later one reads, even through a projection."""
        users = self.student.users
        for values in (self.ours, self.theirs):
            _ = values[number]
            for old in list(values):
                readers = [old, *users[old]]
                if all(user <= number for reader in readers for user in [reader, *users[reader]]):
                    del values[old]

    def attention(self, number: int, wanted: Values) -> None:
        steps, sources = self.student.steps, self.student.steps[number].inputs
        if not self.student.has_own_projections(number):
            queries, keys = (self.ours[source] for source in sources[:2])
            measure_denominators(steps[number], queries, keys, self.keeps)
            return
        q, k, v = (
            Projection(steps[source], self.ours[steps[source].inputs[0]], self.ours.pop(source))
            for source in sources
        )
        fit_attention(steps[number], q, k, v, wanted, self.keeps)

    def residual_branch(self, number: int, total: int) -> None:
        """Fit the last matrix of a branch, so that the sum is the teacher's.

        If only a norm reads the sum, the aim is the teacher's normalised rows. These all have one
        length, so the matrix takes over the norm's work, and the median denominator will do.
        """
        steps = self.student.steps
        (other,) = set(steps[total].inputs) - {number} or {number}
        if other >= number and steps[other].op is Op.LINEAR:
            return  # of two branches, the later one is fitted
        step, wanted, residual = steps[number], self.theirs[total], self.ours[other]
        norm = self.student.sole_user(total, Op.NORMALIZE)
        if norm is not None and isinstance(module := steps[norm].batch, BatchLayerNorm):
            module.quantile = 0.5
            module.measure(zip(wanted, self.keeps, strict=True))
            wanted = [x * module.denominator for x in self.theirs[norm]]
            if module.centred:
                residual = [x - x.mean(dim=-1, keepdim=True) for x in residual]
                step.weight.sub_(step.weight.mean(dim=0))
                step.bias.sub_(step.bias.mean())
        inputs = torch.cat(list(map(text_rows, self.ours[step.inputs[0]], self.keeps)))
        outputs = torch.cat(list(map(text_rows, map(torch.sub, wanted, residual), self.keeps)))
        _ridge(step.weight, step.bias, inputs, outputs)


def _ridge(weight: torch.Tensor, bias: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
    """Move a linear map towards y, by least squares that hold it near where it is."""
    errors, mean = y - functional.linear(x, weight, bias), x.mean(dim=0)
    x = x - mean
    gram = x.T @ x
    # The median keeps a feature that hardly fired here from getting a huge weight.
    sizes = gram.diagonal()
    sizes += _RIDGE * len(gram) / len(x) * (sizes.median() + 0.1 * sizes) + 1e-4 * sizes + 1e-9
    change = torch.linalg.solve(gram, x.T @ (errors - errors.mean(dim=0))).T
    weight.add_(change)
    bias.add_(errors.mean(dim=0) - change @ mean)
