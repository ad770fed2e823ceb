"""An attention as sums and products: its scores, its mask and its cache around a softmax."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fheformer.convert.approximate.bpmax import bpmax
from fheformer.convert.approximate.centring import centre_rows
from fheformer.convert.approximate.rows import AllRows
from fheformer.convert.approximate.tensor import Budget, Tensor
from fheformer.ir.graph import Node, Op

_CAP_ROOM = 2  # in margins


def padding_mask(shape: tuple[int, ...], attrs: dict[str, Any], rows: AllRows, path: str) -> Tensor:
    node = Node(Op.MASK, (), shape, attrs, path)
    return Tensor(node, rows.apply(node, []), rows, path)


@dataclass
class Attention:
    node: Node
    rows: AllRows
    budget: Budget
    number: int  # which names its cache

    def by_bpmax(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        attrs = self.node.attrs
        # The values have levels to spare, and one mask for them serves every layer.
        values = v * padding_mask(v.shape, {}, self.rows, self.node.path)
        scores = self._products(q, k) + (0.0 if attrs.get("bias") is None else attrs["bias"])
        powers = partial(bpmax, attrs=attrs, budget=self.budget)
        weights = scores.with_extremes(attrs.get("seen"), powers)
        return weights.derive(Op.MIX, (values,), self.node.shape)

    def by_softmax(
        self, softmax: Callable[[Tensor, Tensor], Tensor], centres: bool, *inputs: Tensor
    ) -> Tensor:
        """`centres` allows a shift of each row of the scores."""
        (q, k, v, *terms), attrs = inputs, self.node.attrs
        scores = self._products(q, k)
        own = {"head_width": q.shape[1] // attrs["heads"]}
        pattern = {name: attrs[name] for name in ("visible", "source") if name in attrs}
        visible = padding_mask(scores.shape, own | pattern, self.rows, self.node.path)
        offset = 0.0 if attrs.get("bias") is None else attrs["bias"]
        if np.ndim(offset) and "visible" in attrs and q.shape[0] > 1:
            # Like the mask, it follows each query's position, which only the client knows.
            node = Node(Op.POSITIONS, (), scores.shape, {"table": offset, **own}, self.node.path)
            node.peak, offset = float(np.abs(offset).max()), 0.0
            terms.append(Tensor(node, self.rows.apply(node, []), self.rows, self.node.path))
        if centres and attrs["scale"]:
            seen = sum((term.samples for term in terms), scores.samples + np.float32(offset))
            queries = q.samples * ("cap" not in attrs)  # under a cap, keys shift no row evenly
            text = self.rows.is_text(q.node)
            slopes, heights = centre_rows(queries, seen, visible.samples > 0, text)
            k, offset = k - slopes.ravel() / attrs["scale"], offset - heights[:, None, None]
        if "cache" in attrs:
            k, v = self._cached(k, "keys"), self._cached(v, "values")
        scores = sum(terms, self._products(q, k)) + offset
        if "visible" in attrs:  # training has left the scores for hidden keys free to take any size
            scores = scores * visible
        return softmax(scores, visible).derive(Op.MIX, (v,), self.node.shape)

    def _products(self, q: Tensor, k: Tensor) -> Tensor:
        attrs = self.node.attrs
        shape, width = (attrs["heads"], q.shape[0], k.shape[0]), q.shape[1] // attrs["heads"]
        x = q.derive(Op.SCORES, (k,), shape, scale=np.array(attrs["scale"]), head_width=width)
        if not (cap := attrs.get("cap")):
            return x
        size = max(map(abs, x.range(_CAP_ROOM * self.budget.margin)))
        return x.approximate(lambda y: cap * np.tanh(y / cap), (-size, size), self.budget.error / 2)

    def _cached(self, x: Tensor, kind: str) -> Tensor:
        name = f"{kind} {self.number}"
        if self.node.attrs["cache"] == "fixed":
            return x.derive(Op.KEEP, (), x.shape, name=name, fixed=True)
        text = x * padding_mask(x.shape, {}, self.rows, self.node.path)
        return text.derive(Op.KEEP, (), x.shape, name=name)
