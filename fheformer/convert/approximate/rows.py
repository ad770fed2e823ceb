"""Which rows of the calibration texts are computed. Most rows are padding, and all of it alike."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fheformer.ir.evaluate import apply, own_mask
from fheformer.ir.graph import Graph, Node, Op

_ROW_BY_ROW = (
    Op.LINEAR,
    Op.AFFINE,
    Op.ADD,
    Op.MULTIPLY,
    Op.SUM,
    Op.POLYNOMIAL,
    Op.LOOK_UP,
    Op.KEEP,
)


class AllRows:
    """Samples are [texts, *shape]. `keep` is [texts, tokens], and false on padding."""

    def __init__(self, hidden: np.ndarray, keep: np.ndarray) -> None:
        self._hidden, self.keep = hidden, keep

    def inputs(self, hidden: np.ndarray) -> np.ndarray:
        return hidden.astype(np.float32)

    def apply(self, node: Node, inputs: list[np.ndarray]) -> np.ndarray:
        return apply(node, inputs, own_mask(node, self._hidden, self.keep))

    def is_text(self, node: Node) -> np.ndarray:
        """Return which rows of a matrix's samples are not padding."""
        return self.keep[:, : node.shape[0]]


class DistinctRows(AllRows):
    """A tensor with a row for each token has one sample, of every text's rows end to end.

    A text's first row of padding stands for its others.
    """

    def __init__(self, hidden: np.ndarray, keep: np.ndarray) -> None:
        super().__init__(hidden, keep)
        self._computed = keep | (np.cumsum(~keep, axis=1) == 1)
        places = np.cumsum(self._computed).reshape(keep.shape) - 1
        first_padding = np.take_along_axis(places, keep.argmin(axis=1)[:, None], axis=1)
        self._places = np.where(keep, places, first_padding)

    @staticmethod
    def suit(graph: Graph) -> bool:
        """Rows of padding differ where a constant has one for each position, or rows move."""
        if graph.source_start or any(node.op in (Op.SHIFT, Op.RELATIVE) for node in graph.nodes()):
            return False
        constants = (
            node.attrs[name]
            for node in graph.nodes()
            if node.op in (Op.AFFINE, Op.ATTENTION)
            for name in ("scale", "shift", "bias")
            if name in node.attrs
        )
        return graph.tokens > 1 and all(np.ndim(value) < 2 for value in constants)

    def inputs(self, hidden: np.ndarray) -> np.ndarray:
        return hidden[self._computed][None].astype(np.float32)

    def apply(self, node: Node, inputs: list[np.ndarray]) -> np.ndarray:
        if node.op in _ROW_BY_ROW:
            return super().apply(node, inputs)
        if node.shape[-2] == 1:
            return np.concatenate(list(self._text_by_text(node, inputs)))
        shape = (1, *node.shape[:-2], self._computed.sum(), node.shape[-1])
        result = np.empty(shape, np.float32)
        values = self._text_by_text(node, inputs)
        for value, places, computed in zip(values, self._places, self._computed, strict=True):
            result[..., places[0] : places.max() + 1, :] = value[..., computed, :]
        return result

    def is_text(self, node: Node) -> np.ndarray:
        return super().is_text(node) if node.shape[0] == 1 else self.keep[self._computed][None]

    def _text_by_text(self, node: Node, inputs: list[np.ndarray]) -> Iterator[np.ndarray]:
        for text, places in enumerate(self._places):
            own = [
                x[text : text + 1] if source.shape[-2] == 1 else x.take(places, axis=-2)
                for source, x in zip(node.inputs, inputs, strict=True)
            ]
            yield apply(node, own, self.keep[text : text + 1])
