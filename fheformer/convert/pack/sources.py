"""A program's inputs: what the client puts in each slot, and what an earlier program kept."""

from __future__ import annotations

import numpy as np

from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Layout
from fheformer.ir.graph import Node, Op
from fheformer.ir.wiring import Wiring


class Sources:
    def __init__(self, builder: Builder, width: int) -> None:
        self._builder, self._grid, self._width = builder, builder.grid, width
        self._registers: dict[bytes, int] = {}  # by wiring
        self._tables: dict[bytes, int] = {}  # each one's first column
        self._columns: list[np.ndarray] = []
        self._keys: list[int] = []  # of each column; the first token is in every text
        self.peaks: dict[int, float] = {}  # of the client's inputs, by register
        self.row, self._column = np.divmod(
            np.arange(builder.grid.slots // builder.grid.batch), builder.grid.columns
        )

    @property
    def indices(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._registers), np.int32).reshape(-1, len(self.row))

    @property
    def tables(self) -> np.ndarray | None:
        return np.stack(self._columns, axis=1) if self._columns else None

    @property
    def table_keys(self) -> np.ndarray | None:
        return np.array(self._keys, np.int32) if any(self._keys) else None

    def ask(self, source: np.ndarray, peak: float = 1.0) -> list[int]:
        """Ask each input for these slots. Every layer's mask comes to the same few ciphertexts."""
        parts = (part.tobytes() for part in source.astype(np.int32).reshape(-1, len(self.row)))
        registers = [self._registers.setdefault(part, self._builder.register()) for part in parts]
        self.peaks.update(dict.fromkeys(registers, peak))
        return registers

    def shares(self) -> int:
        return self.ask(Wiring.share_source(self.row, self._grid.rows))[0]

    def emit(self, node: Node, own: Layout) -> list[int]:
        """A matrix's factor fills the empty slots too, so that its ciphertexts come out alike."""
        tokens, filled = self._grid.rows, own.index >= 0
        if node.op is Op.INPUT:
            row, feature = np.divmod(own.index, node.shape[1])
            return self.ask(
                filled * self._hidden(row, node.attrs.get("first", 0) + feature), node.peak
            )
        if node.op is Op.STATE:
            return [self._builder.register() for _ in range(own.blocks)]
        if node.op is Op.NEWEST:
            return [self.shares()] * own.blocks
        if node.op is Op.POSITIONS and len(node.shape) == 2:
            feature = np.arange(own.blocks)[:, None] * self._grid.columns + self._column
            source = self._table(node.attrs["table"], self.row, feature)
            inside = feature < node.shape[1] if node.attrs.get("added") else 1
            return self.ask(source * inside, node.peak)
        if len(node.shape) == 2:
            return self.ask(Wiring.mask_source(self.row)) * own.blocks
        head, query, key = np.unravel_index(own.index * filled, node.shape)
        if node.op is Op.POSITIONS:
            by_query = np.hstack(list(node.attrs["table"]))
            return self.ask(filled * self._table(by_query, query, head * tokens + key), node.peak)
        if "visible" in node.attrs:
            return self.ask(filled * self._pattern(node.attrs["visible"], query, key))
        if node.attrs.get("source"):
            return self.ask(filled * self._hidden(key, self._width - 1))
        source = filled * Wiring.mask_source(key)
        return self.ask(source) if self._grid.batch == 1 else self._diagonals(source[:, 0], own)

    def _hidden(self, row: np.ndarray, feature: np.ndarray | int) -> np.ndarray:
        return Wiring.hidden_source(row * self._width + feature, self._grid.rows)

    def _diagonals(self, firsts: np.ndarray, own: Layout) -> list[int]:
        """A rotation costs far less than an input's bootstrap, and none waits for later layers."""
        blocks = []
        for first in self.ask(firsts):
            blocks.append(first)
            for _ in range(own.blocks - 1):
                blocks.append(self._builder.rotate(blocks[-1], own.span * self._grid.stride))
        return blocks

    def _table(self, table: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """The client holds one period of each table, such as one head's rotary angles."""
        period = next(
            size
            for size in range(1, table.shape[1] + 1)
            if np.array_equal(table[-1, size:], table[-1, :-size])  # which is quick to fail
            if np.array_equal(table[:, size:], table[:, :-size])
        )
        first = self._first_column(table[:, :period], [0] * period)
        return Wiring.table_source(row, first + column % period, self._grid.rows, self._width)

    def _pattern(self, visible: np.ndarray, query: np.ndarray, key: np.ndarray) -> np.ndarray:
        first = self._first_column(visible, list(range(len(visible))))
        return Wiring.table_source(query, first + key, self._grid.rows, self._width)

    def _first_column(self, table: np.ndarray, keys: list[int]) -> int:
        first = self._tables.setdefault(table.tobytes(), len(self._columns))
        if first == len(self._columns):
            self._columns.extend(table.T.astype(float))
            self._keys.extend(keys)
        return first
