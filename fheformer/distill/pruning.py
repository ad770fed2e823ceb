"""Choosing the attention heads and feed-forward features that a narrower student keeps."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from fheformer.distill.batches import Batch, text_rows
from fheformer.distill.network import Network
from fheformer.ir.graph import Graph, Node, Op

# The features in one ciphertext at 128 tokens. Dropping fewer than these saves nothing.
_BLOCK = 256


@dataclass
class Kept:
    """The teacher's features and heads that stay, by the number of each step that loses some."""

    features: dict[int, np.ndarray] = field(default_factory=dict)
    heads: dict[int, np.ndarray] = field(default_factory=dict)


def choose(teacher: Network, batches: list[Batch], share: float) -> Kept:
    """Keep `share` of the heads and of the features, wherever they move the outputs most."""
    kept, numbers = Kept(), [n for n in range(len(teacher.steps)) if _prunable(teacher, n)]
    if share >= 1 or not numbers:
        return kept
    effects = _effects(teacher, batches, numbers)
    for op in (Op.ATTENTION, Op.ACTIVATION):
        layers = {n: effects[n] for n in numbers if teacher.steps[n].op is op}
        widths = {n: teacher.steps[n].width // len(effect) for n, effect in layers.items()}
        for number, units in _best_units(layers, widths, share).items():
            width = widths[number]
            kept.features[number] = (units[:, None] * width + np.arange(width)).ravel()
            if op is Op.ATTENTION:
                kept.heads[number] = units
    return kept


def prune(graph: Graph, kept: Kept) -> Graph:
    """Return the graph without the other features. Its nodes keep their numbers."""
    old = graph.nodes()
    features = {old[number]: chosen for number, chosen in kept.features.items()}
    outputs = {source: chosen for node, chosen in features.items() for source in node.inputs}
    new: dict[Node, Node] = {}
    for number, node in enumerate(old):
        attrs, width = dict(node.attrs), node.shape[1]
        if node in outputs:
            attrs.update({name: attrs[name][outputs[node]] for name in ("weight", "bias")})
            width = len(outputs[node])
        elif node in features:
            width = len(features[node])
        if node.inputs and node.inputs[0] in features:
            attrs["weight"] = attrs["weight"].take(features[node.inputs[0]], axis=1)
        if number in kept.heads:
            attrs["heads"] = len(kept.heads[number])
            if attrs.get("bias") is not None:
                attrs["bias"] = attrs["bias"][kept.heads[number]]
        inputs = tuple(new[source] for source in node.inputs)
        new[node] = replace(node, inputs=inputs, shape=(node.shape[0], width), attrs=attrs)
    return Graph(new[graph.output], graph.tokens)


def _prunable(network: Network, number: int) -> bool:
    """It is a residual branch, between weight matrices that serve nothing else."""
    after = network.sole_user(number, Op.LINEAR)
    return (
        network.steps[number].op in (Op.ATTENTION, Op.ACTIVATION)
        and network.has_own_projections(number)
        and after is not None
        and network.sole_user(after, Op.ADD) is not None
    )


def _effects(teacher: Network, batches: list[Batch], numbers: list[int]) -> dict[int, np.ndarray]:
    """Return how far the outputs move, to first order, if a head or feature is held at its mean."""
    totals: dict[int, torch.Tensor] = defaultdict(lambda: torch.zeros(()))
    generator = torch.Generator().manual_seed(0)
    for batch in batches:
        keep = batch["attention_mask"] != 0
        with torch.enable_grad():
            values = teacher.values(teacher.embed(batch).requires_grad_(), keep)[0]
            signs = torch.randn(values[-1].shape, generator=generator).sign().to(keep.device)
            total = text_rows(values[-1] * signs, keep).sum()
            gradients = torch.autograd.grad(total, [values[number] for number in numbers])
        for number, gradient in zip(numbers, gradients, strict=True):
            x, step = values[number].detach(), teacher.steps[number]
            moves = ((x - text_rows(x, keep).mean(dim=0)) * gradient).sum(dim=1)
            units = moves.unflatten(1, (step.settings.get("heads", step.width), -1)).sum(dim=2)
            # Sizes and not squares, or the few texts near a decision would settle everything.
            totals[number] = totals[number] + units.abs().sum(dim=0).cpu()
    return {number: total.double().square().numpy() for number, total in totals.items()}


def _best_units(
    effects: dict[int, np.ndarray], widths: dict[int, int], share: float
) -> dict[int, np.ndarray]:
    """Drop blocks of units, least effect first, down to `share`. Each layer keeps its best one."""
    ranked = {number: np.argsort(-effect, kind="stable") for number, effect in effects.items()}
    blocks = []
    for number, order in ranked.items():
        size = max(_BLOCK // widths[number], 1)
        for start in range(size, len(order), size):
            blocks.append((effects[number][order[start : start + size]].mean(), -start, number))
    counts = {number: len(order) for number, order in ranked.items()}
    wanted = share * sum(counts.values())
    for _, start, number in sorted(blocks):
        if sum(counts.values()) <= wanted:
            break
        counts[number] = min(counts[number], -start)
    return {n: np.sort(order[: counts[n]]) for n, order in ranked.items() if counts[n] < len(order)}
