"""How much an error in each nonlinear function moves the outputs, by one backward pass."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from fheformer.convert import torch_ops
from fheformer.ir.evaluate import apply, own_features, own_mask, visible_keys
from fheformer.ir.graph import Graph, Node, Op

_BATCH_TOKENS, _MOST_TOKENS, _MOST_TEXTS = 1024, 4096, 64


def sensitivities(graph: Graph, hidden: np.ndarray, mask: np.ndarray) -> dict[Node, np.ndarray]:
    """Return a typical output's squared error for an error of 1 in each function.

    An activation has one for each feature, for an absolute error. A norm or an attention has one,
    for a relative error. The most sensitive texts count most, since the tolerance is about those.
    """
    generator = torch.Generator().manual_seed(0)
    by_text: dict[Node, list[np.ndarray]] = defaultdict(list)
    mask = mask[: min(max(_MOST_TOKENS // graph.tokens, 1), _MOST_TEXTS)]
    hidden = hidden[: len(mask)]
    step = max(1, _BATCH_TOKENS // graph.tokens)
    for start in range(0, len(mask), step):
        keep = torch.from_numpy(mask[start : start + step] != 0)
        with torch.inference_mode(False), torch.enable_grad():
            output, errors = _perturbed(graph, hidden[start : start + step], keep)
            if not errors:
                break
            # Random signs turn one gradient into an estimate of the mean square over all outputs.
            signs = torch.randint(2, output.shape, generator=generator) * 2.0 - 1
            signs *= keep[:, : output.shape[1], None]
            signs /= signs.norm(dim=(1, 2), keepdim=True)
            gradients = torch.autograd.grad((output * signs).sum(), list(errors.values()))
        for node, gradient in zip(errors, gradients, strict=True):
            by_text[node].append(_squared_effect(node, gradient).double().numpy())

    found = {}
    for node, parts in by_text.items():
        effects = np.concatenate(parts)
        totals = effects.sum(axis=1)
        found[node] = effects.mean(axis=0) * np.sqrt(np.mean(totals**2)) / (totals.mean() + 1e-300)
    return found


def _squared_effect(node: Node, gradient: torch.Tensor) -> torch.Tensor:
    """[texts, features or 1]. Tokens have errors of their own, and one that they share."""
    effect = (gradient.square().sum(dim=-2) + gradient.sum(dim=-2).square()) / 2
    if node.op is Op.ATTENTION:  # the inverse's error is the same along a row
        effect = effect.sum(dim=(1, 2)) + gradient.sum(dim=-1).square().sum(dim=(1, 2))
    return effect.reshape(len(gradient), -1)


def _perturbed(
    graph: Graph, hidden: np.ndarray, keep: torch.Tensor
) -> tuple[torch.Tensor, dict[Node, torch.Tensor]]:
    """Return the output, and the zero error that each function was given on the way."""
    values: dict[Node, torch.Tensor] = {}
    errors: dict[Node, torch.Tensor] = {}

    def error(node: Node, like: torch.Tensor) -> torch.Tensor:
        errors[node] = torch.zeros_like(like, requires_grad=True)
        return errors[node]

    for node in graph.nodes():
        attrs = {k: _tensor(v) if isinstance(v, np.ndarray) else v for k, v in node.attrs.items()}
        inputs = [values[source] for source in node.inputs]
        if node.op is Op.INPUT:
            x = _tensor(own_features(node, hidden))
        elif node.op is Op.POSITIONS:
            x = _tensor(apply(node, [], keep.numpy()))
        elif node.op is Op.NORMALIZE:
            groups = inputs[0].unflatten(-1, (attrs.get("groups", 1), -1))
            factor = (groups.square().mean(dim=-1) + attrs["epsilon"]).rsqrt()
            x = (groups * (factor * (1 + error(node, factor)))[..., None]).flatten(-2)
        elif node.op is Op.ATTENTION:
            visible = torch.from_numpy(visible_keys(node, own_mask(node, hidden, keep.numpy())))
            weights = _weights(
                attrs, sum(inputs[3:], torch_ops.scores(attrs, *inputs[:2])), visible
            )
            x = torch_ops.mix(weights * (1 + error(node, weights)), inputs[2])
        else:
            x = torch_ops.apply(node.op, attrs, inputs, keep)
            if node.op is Op.ACTIVATION:
                x = x + error(node, x)
        values[node] = x
    return values[graph.output], errors


def _weights(attrs: dict[str, Any], scores: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
    if "denominators" not in attrs:
        return scores.masked_fill(~visible, -torch.inf).softmax(dim=-1)
    powers = (scores + attrs["offset"]) ** attrs["power"]
    return powers * visible / attrs["denominators"][:, None, None]


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32))
