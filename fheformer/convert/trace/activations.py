"""Fusing an activation that a model spells out in arithmetic, such as GELU's tanh form.

Models write these in many orders, so a chain is recognised by the curve that it computes.
"""

from __future__ import annotations

import numpy as np

from fheformer.convert.trace.elementwise import on_points, treats_elements_alike
from fheformer.ir.functions import ACTIVATIONS
from fheformer.ir.graph import Graph, Node, Op

_POINTS = np.concatenate([np.linspace(-8, 8, 129), [-1000, -100, -20, 20, 100, 1000]])


def fuse_activations(graph: Graph) -> None:
    """Replace each element-wise chain that equals a known activation of one node by that."""
    known = {name: function(_POINTS) for name, function in ACTIVATIONS.items()}
    # For each node, the nodes of which it is an element-wise function, with that function's values.
    curves: dict[Node, dict[Node, np.ndarray]] = {}
    for node in graph.nodes():
        curves[node] = {node: _POINTS}
        if not treats_elements_alike(node) or "curve" in node.attrs:
            continue
        for root in curves[node.inputs[0]]:
            if all(root in curves[source] for source in node.inputs):
                curves[node][root] = on_points(
                    node, [curves[source][root] for source in node.inputs]
                )
        if node.op is Op.ACTIVATION:
            continue
        for root, curve in curves[node].items():
            for name, expected in known.items():
                # The tolerance allows for constants that were rounded to a few digits.
                if np.allclose(curve, expected, rtol=1e-6, atol=5e-5):
                    node.op, node.inputs, node.attrs = Op.ACTIVATION, (root,), {"function": name}
