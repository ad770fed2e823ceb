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
            return self.ask(filled * Wiring.hidden_source(own.index, tokens), node.peak)
        if node.op is Op.STATE:
            return [self._builder.register() for _ in range(own.blocks)]
        if node.op is Op.NEWEST:
            return [self.shares()] * own.blocks
        if node.op is Op.POSITIONS:
            feature = np.arange(own.blocks)[:, None] * self._grid.columns + self._column
            return self.ask(self._table(node.attrs["table"], self.row, feature), node.peak)
        if len(node.shape) == 2:
            return self.ask(Wiring.mask_source(self.row)) * own.blocks
        query, key = np.divmod(own.index % (node.shape[1] * tokens), tokens)
        if node.attrs.get("causal"):
            return self.ask(filled * self._table(np.tri(tokens), query, key))
        source = filled * Wiring.mask_source(key)
        return self.ask(source) if self._grid.batch == 1 else self._diagonals(source[:, 0], own)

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
            if np.array_equal(table[:, size:], table[:, :-size])
        )
        first = self._tables.setdefault(table[:, :period].tobytes(), len(self._columns))
        if first == len(self._columns):
            self._columns.extend(table[:, :period].T)
        return Wiring.table_source(row, first + column % period, self._grid.rows, self._width)
