"""The tensors that `run --compare` reads. Folding constants changes none of their values."""

from __future__ import annotations

from collections import Counter

from fheformer.ir.graph import Graph, Node, Op

OUTPUT_PROBE = "output"
_KINDS = {Op.ATTENTION: "attention", Op.ADD: "residual", Op.NORMALIZE: "norm"}


def probe_names(graph: Graph) -> dict[Node, str]:
    """For a prepared graph, in its order. A norm is read before its gain and offset."""
    names, counts, nodes = {}, Counter[str](), graph.nodes()
    # A decoder's residual stream is scaled, by factors that calibration chose.
    skipped = [Op.ADD] * graph.is_causal
    for node in nodes:
        centres = bool(node.inputs) and node.inputs[-1].op is Op.SUM
        if node.op in _KINDS and node.op not in skipped and not centres and len(node.shape) == 2:
            name = f"{node.path or 'model'} ({_KINDS[node.op]})"
            counts[name] += 1
            names[node] = name if counts[name] == 1 else f"{name} {counts[name]}"
    return {node: name for node, name in names.items() if "scaled" not in node.attrs}
