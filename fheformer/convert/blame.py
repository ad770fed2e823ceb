"""Which layer is at fault when a conversion misses its tolerance."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fheformer.convert.approximate.rebuild import Site, function_name
from fheformer.ir.evaluate import apply, evaluate, own_mask
from fheformer.ir.graph import Graph, Node, Op


def blame(
    graph: Graph,
    sites: list[Site],
    sensitivity: Mapping[Node, np.ndarray],
    hidden: np.ndarray,
    mask: np.ndarray,
    tolerance: float,
) -> str:
    """Return a sentence about the polynomial `graph` on the inputs that it did worst on."""
    wanted = {node for site in sites for node in (*site.inputs, site.output)}
    guarded = {node.inputs[0] for node in graph.nodes() if node.op is Op.POLYNOMIAL}
    values: dict[Node, np.ndarray] = {}
    escaped: list[str] = []

    def observe(node: Node, value: np.ndarray) -> None:
        if node in guarded and not np.abs(value).max() <= 1:
            escaped.append(node.path)
        if node in wanted:
            values[node] = value

    with np.errstate(all="ignore"):
        evaluate(graph, hidden, mask, observe)
        for node in wanted:
            if node not in values:  # a custom approximation may ignore an input
                evaluate(Graph(node, graph.tokens), hidden, mask, observe)
    if escaped:
        return f"The first layer whose input left its range was {escaped[0]}"

    effects: dict[Node, float] = {}
    for site in sites:
        keep = own_mask(site.exact, hidden, mask != 0)
        exact = apply(site.exact, [values[source] for source in site.inputs], keep)
        squares = np.square(values[site.output] - exact).mean(axis=(0, 1))
        if site.exact.op is not Op.ACTIVATION:
            squares = squares.mean() / (np.square(exact).mean() + 1e-300)
        effects[site.exact] = float(np.sqrt(np.sum(squares * sensitivity[site.exact])))
    if not effects:
        return "The encryption's own noise is too large"
    worst = max(effects, key=effects.__getitem__)
    if effects[worst] < tolerance / 100:
        worst = max(effects, key=lambda node: sensitivity[node].sum())
        return f"The encryption's own noise is too large, and {_name(worst)} amplifies it most"
    return f"The largest share of the error, about {effects[worst]:.2g}, is from {_name(worst)}"


def _name(node: Node) -> str:
    return f"{function_name(node)} at {node.path or 'the model'}"
