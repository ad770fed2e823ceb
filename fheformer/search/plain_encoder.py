"""An embedder for the client to run in the clear: its traced graph, in NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.errors import FormatError, first_line
from fheformer.inputs.embedder import Embedder
from fheformer.ir.evaluate import evaluate
from fheformer.ir.graph import Graph, Node, Op
from fheformer.storage import container, trees
from fheformer.storage.ids import ID_DIGITS

_KIND = "encoder model"


@dataclass
class PlainEncoder:
    embedder: Embedder
    graph: Graph

    def encode(self, text: str, truncate: bool) -> tuple[np.ndarray, bool]:
        """Return the text's vector, and whether the text was cut."""
        tokens = self.embedder.tokenize([text], truncate)
        try:
            with np.errstate(all="ignore"):
                vector = evaluate(self.graph, self.embedder.embed(tokens), tokens.attention_mask)
            if not np.isfinite(vector).all():
                raise ValueError("its output is not finite")
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise FormatError(
                f"the collection's encoder is damaged ({first_line(error)}): index it again"
            ) from error
        return vector.ravel(), bool(tokens.truncated[0])

    def save(self, path: Path) -> str:
        """Return its id."""
        numbers = {node: number for number, node in enumerate(self.graph.nodes())}
        nodes = [
            [node.op.value, [numbers[x] for x in node.inputs], node.shape, _stored(node.attrs)]
            for node in numbers
        ]
        settings, tables = self.embedder.state()
        arrays: trees.Arrays = {}
        fields = trees.flatten({"settings": settings, "tables": tables, "nodes": nodes}, arrays)
        blobs = [*(x.tobytes() for _, x in arrays.values()), self.embedder.definition.encode()]
        header = container.Header(_KIND, "", fields=fields)
        container.write(path, header, list(map(len, blobs)), blobs)
        return stored_id(path)

    @classmethod
    def load(cls, path: Path) -> PlainEncoder:
        with container.read(path, _KIND) as (header, stream):
            *blobs, definition = stream
            tree, nodes = trees.restore(header.fields, blobs), list[Node]()
            embedder = Embedder.from_state(tree["settings"], tree["tables"], definition.decode())
            for op, inputs, shape, attrs in tree["nodes"]:
                nodes.append(Node(Op(op), tuple(nodes[i] for i in inputs), tuple(shape), attrs))
            return cls(embedder, Graph(nodes[-1], embedder.max_length))


def stored_id(path: Path) -> str:
    with container.outline(path, _KIND) as found:
        return found.checksum[:ID_DIGITS]


def _stored(value: Any) -> Any:
    """The weights came as float32, so that is half the download and loses nothing that counts."""
    if isinstance(value, dict):
        return {name: _stored(each) for name, each in value.items() if name != "seen"}
    if isinstance(value, np.ndarray):
        return value.astype("<f4" if value.dtype.kind == "f" else "<i4", order="C")
    return value.item() if isinstance(value, np.generic) else value
