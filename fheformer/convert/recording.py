"""Noting a conversion's ranges and errors, layer by layer, for its pictures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fheformer.convert.approximate.rebuild import Site, function_name
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.wiring import pad_tokens
from fheformer.storage.record import Domain, LayerError, Record, relative_error

_TOKENS = 256  # of held-out text, which shows the trend and takes seconds


def record(
    exact: Graph, polynomial: Graph, sites: list[Site], hidden: np.ndarray, mask: np.ndarray
) -> Record:
    texts = slice(max(_TOKENS // exact.tokens, 1))
    hidden, mask = pad_tokens(hidden[texts], mask[texts], exact.tokens, exact.source_start)
    plain = text_values(exact, {site.exact for site in sites}, hidden, mask)
    ours = text_values(polynomial, {site.output for site in sites}, hidden, mask)
    errors = [
        LayerError(
            s.exact.path, function_name(s.exact), relative_error(ours[s.output], plain[s.exact])
        )
        for s in sites
        if s.output in ours
    ]
    return Record([domain for site in sites for domain in _domains(site)], errors)


def text_values(
    graph: Graph, wanted: set[Node], hidden: np.ndarray, mask: np.ndarray
) -> dict[Node, np.ndarray]:
    """Return each wanted node's rows for all the texts, without the padding's."""
    values = {}

    def observe(node: Node, value: np.ndarray) -> None:
        if node in wanted:
            values[node] = value[mask > 0] if value.shape[1] > 1 else value[:, 0].copy()

    with np.errstate(all="ignore"):
        evaluate(graph, hidden, mask, observe)
    return values


def _domains(site: Site) -> Iterator[Domain]:
    for node in Graph(site.output, 0).nodes(after=site.inputs):
        if node.op is Op.POLYNOMIAL:
            degree = int(np.nonzero(node.attrs["coefficients"])[0].max(initial=1))
            yield Domain(site.exact.path, function_name(site.exact), degree, *node.attrs["ranges"])
