"""From a polynomial graph to instructions on slots, node by node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fheformer.convert.pack import attention, layout, rows
from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import Axis, Grid, Layout
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code, Instruction
from fheformer.ir.wiring import Wiring

# An output's bound over its calibrated peak, and the health value's over its limit. A health value
# that wraps around then lands within its limit once in 2^28 times.
_OUTPUT_ROOM, _HEALTH_ROOM = 64.0, 2.0**28


@dataclass
class PackedNode:
    """A node's ciphertexts and the instructions that make them from its inputs' ciphertexts."""

    node: Node
    registers: list[int]
    period: int
    instructions: list[Instruction]


@dataclass
class PackedGraph:
    grid: Grid
    nodes: list[PackedNode]  # each after its inputs; the last is the output
    inputs: dict[int, float]  # each register's peak
    epilogue: list[Instruction]  # sums the health value and shrinks the outputs, at level 0
    outputs: list[int]
    wiring: Wiring  # without what the schedule decides


def head_width(graph: Graph) -> int:
    """Return the widest attention head, which must fit in a row of the grid."""
    return max(node.attrs.get("head_width", 1) for node in graph.nodes())


def pack(graph: Graph, columns: int) -> PackedGraph:
    """Pack on a grid of `columns`, a power of two that is at least `head_width`."""
    return _Packer(Grid(graph.tokens, columns), graph).finish()


class _Packer:
    def __init__(self, grid: Grid, graph: Graph) -> None:
        self.grid, self.output = grid, graph.output
        self.builder = Builder(grid)
        self.layouts: dict[Node, Layout] = {}
        self.packed: dict[Node, PackedNode] = {}
        self.sources: dict[bytes, int] = {}  # an input ciphertext's wiring, to its register
        self.peaks: dict[int, float] = {}
        for node in graph.nodes():
            self.builder.path = node.path
            self.layouts[node] = self._layout(node)
            registers, period = self._emit(node), self.layouts[node].period
            self.packed[node] = PackedNode(node, registers, period, self.builder.take())

    def finish(self) -> PackedGraph:
        builder, grid = self.builder, self.grid
        builder.path = "health"
        guards = self._input(np.zeros(grid.slots))[0] if builder.health is None else builder.health
        # Twice what guards in range can add up to, since their scales are only approximate.
        limit, last = 2.0 * max(builder.guards, 1) * grid.slots, self.packed[self.output]
        bound = _OUTPUT_ROOM * min(max(self.output.peak, 1e-3), 1e9)
        outputs = [(register, last.period, bound) for register in last.registers]
        if self.output.shape[0] > 1:
            (mask,) = self._input(Wiring.mask_source(np.arange(grid.slots) % grid.rows))
            outputs.append((mask, grid.rows, _OUTPUT_ROOM))
        health = builder.window_sum(guards, grid.slots, 1)
        outputs.append((health, 1, _HEALTH_ROOM * limit))
        shrunk = [builder.emit(Code.SHRINK, [x], period=p, bound=b)[0] for x, p, b in outputs]

        index = self.layouts[self.output].index.reshape(-1)
        elements, first_slots = np.unique(index, return_index=True)
        results = first_slots[elements >= 0].reshape(self.output.shape).astype(np.int32)
        sources = np.stack([np.frombuffer(source, np.int32) for source in self.sources])
        shapes = [output[1:] for output in outputs]
        wiring = Wiring(grid.rows, sources, [], [], shapes, results, limit)
        nodes = list(self.packed.values())
        return PackedGraph(grid, nodes, self.peaks, builder.take(), shrunk, wiring)

    def _layout(self, node: Node) -> Layout:
        if "head_width" in node.attrs:
            return layout.scores(self.grid, node.shape, node.attrs["head_width"])
        if node.op in (Op.INPUT, Op.MASK, Op.LINEAR, Op.FIRST_TOKEN, Op.TOKEN_MEAN, Op.MIX):
            return layout.features(self.grid, node.shape)
        source = self.layouts[node.inputs[0]]
        return rows.summed_layout(source) if node.op is Op.SUM else source

    def _input(self, source: np.ndarray, peak: float = 1.0) -> list[int]:
        """Ask the client for these slots. Every layer's mask comes to the same few ciphertexts."""
        keys = [part.tobytes() for part in source.astype(np.int32).reshape(-1, self.grid.slots)]
        registers = [self.sources.setdefault(key, self.builder.register()) for key in keys]
        self.peaks.update(dict.fromkeys(registers, peak))
        return registers

    def _emit(self, node: Node) -> list[int]:
        builder, attrs, own = self.builder, node.attrs, self.layouts[node]
        inputs = [self.packed[source].registers for source in node.inputs]
        one, tokens = np.array(1.0), self.grid.rows
        match node.op:
            case Op.INPUT:
                source = (own.index >= 0) * Wiring.hidden_source(own.index, tokens)
                return self._input(source, node.peak)
            case Op.MASK:
                token = own.index % tokens if len(node.shape) == 3 else own.index // node.shape[1]
                return self._input((own.index >= 0) * Wiring.mask_source(token))
            case Op.LINEAR:
                product = rows.dense(builder, inputs[0], attrs["weight"], node.shape[0] == 1)
                return rows.affine(builder, product, own, one, attrs["bias"])
            case Op.AFFINE:
                return rows.affine(builder, inputs[0], own, attrs["scale"], attrs["shift"])
            case Op.ADD | Op.MULTIPLY:
                return self._elementwise(node, *inputs)
            case Op.FIRST_TOKEN:
                return rows.first_token(builder, inputs[0])
            case Op.TOKEN_MEAN:
                row = np.arange(self.grid.slots) // self.grid.columns
                (shares,) = self._input(Wiring.share_source(row, tokens))
                return rows.weighted_rows(builder, inputs[0], shares)
            case Op.SUM:
                terms = self.layouts[node.inputs[0]]
                return rows.last_axis_sum(builder, inputs[0], terms, attrs["scale"])
            case Op.POLYNOMIAL:
                tables = np.stack([own.constant(term) for term in attrs["coefficients"]], axis=1)
                guard = attrs.get("guard_depth", 0), attrs.get("wide", False)
                blocks = zip(inputs[0], tables, strict=True)
                return [builder.polynomial(x, table, *guard) for x, table in blocks]
            case Op.SCORES:
                q, k = inputs
                return attention.scores(builder, q, k, own, attrs["head_width"], attrs["scale"])
            case Op.MIX:
                weights = self.layouts[node.inputs[0]]
                width = node.shape[1] // weights.shape[0]
                return attention.mix(builder, inputs[0], inputs[1], weights, width)
        raise ValueError(f"{node.op} at {node.path} must be approximated before packing")

    def _elementwise(self, node: Node, left: list[int], right: list[int]) -> list[int]:
        own, other = self.layouts[node], self.layouts[node.inputs[1]]
        if other.axis is Axis.GATHERED and own.axis is not Axis.GATHERED:
            right, other = rows.spread(self.builder, right, own), own.summed()
        repeats = len(left) // len(right)
        right = [register for register in right for _ in range(repeats)]
        if node.op is Op.MULTIPLY:
            return [self.builder.multiply([pair]) for pair in zip(left, right, strict=True)]
        if ((own.index < 0) & (other.index >= 0)).any():
            # A sum that fills more slots than the tensor does must not leak into the empty ones.
            right = list(map(self.builder.multiply_plain, right, own.constant(np.array(1.0))))
        return list(map(self.builder.add, left, right))
