"""The tensors that `run --compare` reads. Folding constants changes none of their values."""

from __future__ import annotations

from collections import Counter

from fheformer.ir.graph import Graph, Node, Op

OUTPUT_PROBE = "output"
_KINDS = {Op.ATTENTION: "attention", Op.ADD: "residual", Op.NORMALIZE: "norm"}


def probe_names(graph: Graph) -> dict[Node, str]:
    """For a prepared graph, in its order. A norm is read before its gain and offset."""
    names, counts = {}, Counter[str]()
    for node in graph.nodes():
        if node.op in _KINDS and node.inputs[-1].op is not Op.SUM:  # which only centres
            name = f"{node.path or 'model'} ({_KINDS[node.op]})"
            counts[name] += 1
            names[node] = name if counts[name] == 1 else f"{name} {counts[name]}"
    return names
