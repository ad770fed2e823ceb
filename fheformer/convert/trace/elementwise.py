"""Any function of each element alone, as one ACTIVATION node that carries its own `curve`.

Only a look-up table can evaluate such a node.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.node import map_aggregate

from fheformer.convert.trace.export import leaves, operation_name
from fheformer.convert.trace.layout import whole
from fheformer.convert.trace.values import Hidden, Site, Unsupported
from fheformer.ir.evaluate import apply
from fheformer.ir.graph import Graph, Node, Op

Curve = Callable[[np.ndarray], np.ndarray]


class _Chain(NamedTuple):
    """A node as a function of each element of `root`."""

    root: Node
    curve: Curve
    names: tuple[str, ...] = ()  # of the activations on the way


def treats_elements_alike(node: Node) -> bool:
    if node.op is Op.AFFINE:
        return not np.ptp(node.attrs["scale"]) and not np.ptp(node.attrs["shift"])
    return node.op in (Op.ADD, Op.MULTIPLY, Op.ACTIVATION)


def on_points(node: Node, inputs: list[np.ndarray]) -> np.ndarray:
    """Apply a node that treats its elements alike to arrays of any shape."""
    if node.op is Op.AFFINE:
        return inputs[0] * node.attrs["scale"].flat[0] + node.attrs["shift"].flat[0]
    return apply(node, inputs, np.ones((1, 1), bool))


def convert(site: Site, step: torch.fx.Node, arguments: Any) -> Hidden | None:
    """Return None unless the step is an element-wise function of one tensor.

    `arguments` are its positional and its named ones.
    """
    operands = leaves(arguments)
    try:
        hidden = [whole(site, x) for x in operands if isinstance(x, Hidden)]
        chains = [_chain(x.node) for x in hidden]
        function = _on_tensors(step, arguments)
    except Unsupported:
        return None
    if len({chain.root for chain in chains}) != 1:
        return None
    index, root, result = hidden[0].index, chains[0].root, step.meta["val"]
    aligned = all(torch.equal(x.index, index) for x in hidden)
    if not (aligned and torch.is_tensor(result) and result.shape == index.shape):
        return None

    def curve(x: np.ndarray) -> np.ndarray:
        inputs = [torch.tensor(chain.curve(x), dtype=torch.float64) for chain in chains]
        with torch.no_grad():
            return function(inputs).double().numpy().astype(x.dtype, copy=False)

    if not _is_elementwise(curve, tuple(index.shape)):
        return None
    attrs = {"function": operation_name(step), "curve": curve}
    return Hidden(Node(Op.ACTIVATION, (root,), root.shape, attrs, site.path), index)


def fuse_curves(graph: Graph) -> None:
    """Make each element-wise chain around an activation one node, and so one table."""
    for node in graph.nodes():
        if node.op is Op.AFFINE or not (chain := _chain(node)).names:
            continue
        if node.op is not Op.ACTIVATION or node.inputs[0] is not chain.root:
            attrs = {"function": chain.names[-1], "curve": chain.curve}
            node.op, node.inputs, node.attrs = Op.ACTIVATION, (chain.root,), attrs


def _chain(node: Node) -> _Chain:
    parts = list(map(_chain, node.inputs)) if treats_elements_alike(node) else []
    if len({part.root for part in parts}) != 1:
        return _Chain(node, lambda x: x)
    frozen = replace(node)  # fusing rewrites the node itself
    names = [name for part in parts for name in part.names]
    names += [node.attrs["function"]] if node.op is Op.ACTIVATION else []
    return _Chain(
        parts[0].root, lambda x: on_points(frozen, [part.curve(x) for part in parts]), tuple(names)
    )


def _on_tensors(
    step: torch.fx.Node, arguments: Any
) -> Callable[[list[torch.Tensor]], torch.Tensor]:
    """Return the step as a function of its hidden operands, each in the type that it recorded."""
    pairs = zip(leaves(arguments), leaves((step.args, step.kwargs)), strict=False)
    types = [source.meta["val"].dtype for x, source in pairs if isinstance(x, Hidden)]
    target, constants = step.target, map_aggregate(arguments, _as_scalar)

    def function(inputs: list[torch.Tensor]) -> torch.Tensor:
        typed = (
            x if to.is_floating_point else x.to(to) for x, to in zip(inputs, types, strict=True)
        )
        args, kwargs = map_aggregate(
            constants, lambda x: next(typed) if isinstance(x, Hidden) else x
        )
        return target(*args, **kwargs)

    return function


def _as_scalar(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    if not value.numel() or not (value == value.flatten()[0]).all():
        raise Unsupported()
    first = value.detach().flatten()[0]
    return first.double() if first.is_floating_point() else first


def _is_elementwise(curve: Curve, shape: tuple[int, ...]) -> bool:
    """Then a few elements, in another order and shape, give what they gave among the rest."""
    random = np.random.default_rng(0)
    x = random.normal(0, 2, shape)
    some = random.permutation(x.size)[: max(x.size // 2, 1)]
    try:
        with np.errstate(all="ignore"):
            among, apart = curve(x).ravel()[some], curve(x.ravel()[some])
    except Exception:  # the model's own code runs here, on operands that it may not take
        return False
    return among.shape == apart.shape and np.allclose(among, apart, equal_nan=True)
