"""From a polynomial graph to instructions on slots, node by node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fheformer.convert.pack import attention, layout, relative, rows, weights
from fheformer.convert.pack.arrange import regroup_single_rows, share_masks
from fheformer.convert.pack.builder import Builder
from fheformer.convert.pack.layout import STREAMED_BLOCKS, Axis, Grid, Layout
from fheformer.convert.pack.regroup import Regrouping
from fheformer.convert.pack.sources import Sources
from fheformer.convert.rewrite import power_of_two
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.program import Code, Instruction
from fheformer.ir.wiring import OUTPUT_ROOM, Wiring

# An output's bound over its calibrated peak, and the health value's over its limit. A health value
# that wraps around then lands within its limit once in 2^28 times. A batch has one for each input,
# which leaves less room above the noise, but they would all have to pass.
_HEALTH_ROOM, _BATCH_HEALTH_ROOM = 2.0**28, 2.0**20
# Features. A whole vocabulary in one product would take a baby step, and a key, for every column.
_WIDEST_WHOLE = 1 << 14
_RESHAPING = (Op.FIRST_TOKEN, Op.LAST_TOKEN, Op.TOKEN_MEAN, Op.MIX, Op.STACK, Op.UNSTACK)


@dataclass(eq=False)
class PackedNode:
    """A node's ciphertexts and the instructions that make them from its inputs' ciphertexts."""

    node: Node
    registers: list[int]
    period: int
    instructions: list[Instruction]
    run: int  # two ciphertexts share a bootstrap only within a run of this many
    refreshable: bool

    def pairs(self) -> list[slice]:
        """Return the registers of each bootstrap."""
        return _pairs(len(self.registers), self.run)


def _pairs(count: int, run: int) -> list[slice]:
    return [
        slice(start + i, start + min(i + 2, run))
        for start in range(0, count, run)
        for i in range(0, run, 2)
    ]


@dataclass
class PackedGraph:
    grid: Grid
    nodes: list[PackedNode]  # each after its inputs; the last is the output
    inputs: dict[int, float]  # each register's peak
    units: dict[int, int]  # as Builder.together groups them
    tallies: dict[int, int]  # from each guard to the register that stands for its sum
    epilogue: list[Instruction]  # sums the health value and shrinks the outputs, at level 0
    outputs: list[int]
    wiring: Wiring  # without what the schedule decides


def head_width(graph: Graph) -> int:
    """Return the widest attention head, or slice of one. It must fit in a row of the grid."""
    return max(node.attrs.get("head_width", 1) for node in graph.nodes())


def pack(graph: Graph, columns: int, batch: int = 1, regroup: bool = False) -> PackedGraph:
    """Pack on a grid of `columns`, a power of two that is at least `head_width`.

    `regroup` gives a batch's single rows a grid of their own.
    """
    grid, graph = Grid(graph.tokens, columns, batch), share_masks(graph) if batch == 1 else graph
    widest = max((node.shape[-1] for node in graph.nodes() if node.shape[0] == 1), default=1)
    wide = min(power_of_two(widest), graph.tokens * columns)
    if not regroup or wide <= columns:
        return _Packer(grid, graph, None).finish()
    return _Packer(grid, regroup_single_rows(graph), Regrouping(grid, wide)).finish()


class _Packer:
    def __init__(self, grid: Grid, graph: Graph, regrouping: Regrouping | None) -> None:
        self.grid, self.regrouping = grid, regrouping
        self.builder = Builder(grid)
        self.layouts: dict[Node, Layout] = {}
        self.packed: dict[Node, PackedNode] = {}
        nodes = graph.nodes()
        inputs = [node for node in nodes if node.op is Op.INPUT]
        self.width = max((node.shape[1] for node in inputs), default=0)
        total = inputs[0].attrs.get("total", self.width) if inputs else 0
        self.sources = Sources(self.builder, total)
        # A decoder's stages may have no answer for the client, or nothing to guard.
        self.shown = graph.shown or (None if graph.output.op is Op.KEEP else graph.output)
        self.guards: dict[Grid, list[int]] = {} if graph.shown else {grid: []}
        self.slices = {
            _projection(source): node.attrs["slices"]
            for node in nodes
            for source in node.inputs
            if "slices" in node.attrs and len(source.shape) == 2
        }
        for node in nodes:
            self.builder.path = node.path
            self.layouts[node] = own = self._layout(node)
            registers, steps = self._emit(node), self.builder.take()
            run = own.blocks if grid.batch > 1 else len(registers)
            # Softmax needs the very same factor along a row, and each slot's noise would differ.
            refreshable = node.refreshable and not (self._repeats(node) and len(node.shape) == 3)
            self.packed[node] = PackedNode(node, registers, own.period, steps, run, refreshable)
            if node.op is Op.POLYNOMIAL:
                guards = (step.outputs[1] for step in steps if step.op is Code.POLYNOMIAL)
                self.guards.setdefault(own.grid, []).extend(guards)

    def finish(self) -> PackedGraph:
        builder, sources = self.builder, self.sources
        builder.path = "health"
        outputs, results = self._answer(self.shown) if self.shown else ([], np.zeros((1, 0)))
        # Twice what guards in range can add up to, since their scales are only approximate.
        sums = (max(len(guards), 1) * on.rows * on.columns for on, guards in self.guards.items())
        limit = 2.0 * max(sums, default=0)
        tallies: dict[int, int] = {}
        for on, guards in self.guards.items():
            total = builder.register() if guards else sources.ask(0 * sources.row)[0]
            tallies.update(dict.fromkeys(guards, total))
            by_row = builder.window_sum(total, on.columns, 1)
            period, room = (on.stride, _BATCH_HEALTH_ROOM) if on.batch > 1 else (1, _HEALTH_ROOM)
            outputs.append(
                (builder.window_sum(by_row, on.rows, on.stride), period, room * limit, on)
            )
        shrunk = [builder.emit(Code.SHRINK, [x], period=p, bound=b)[0] for x, p, b, _ in outputs]

        wiring = Wiring(
            rows=self.grid.rows,
            sources=sources.indices,
            levels=[],
            packet_bounds=[],
            shapes=[output[1:3] for output in outputs],
            results=results.astype(np.int32),
            health_limit=limit,
            health_outputs=len(self.guards),
            lanes=np.stack([self._lanes(output[3]) for output in outputs]),
            tables=sources.tables,
            steps=any(node.op is Op.NEWEST for node in self.packed),
            marks_last=any(node.op in (Op.NEWEST, Op.LAST_TOKEN) for node in self.packed),
            table_keys=sources.table_keys,
        )
        nodes, epilogue = list(self.packed.values()), builder.take()
        return PackedGraph(
            self.grid, nodes, sources.peaks, builder.units, tallies, epilogue, shrunk, wiring
        )

    def _answer(self, node: Node) -> tuple[list[tuple[int, int, float, Grid]], np.ndarray]:
        """Return each output's register, period, bound and grid, and each result's slot."""
        grid, own, packed = self.grid, self.layouts[node], self.packed[node]
        bound = OUTPUT_ROOM * min(max(node.peak, 1e-3), 1e9)
        outputs = [(register, packed.period, bound, own.grid) for register in packed.registers]
        if node.shape[0] > 1:
            token = self.sources.row if grid.batch > 1 else np.arange(grid.slots) % grid.rows
            (mask,) = self.sources.ask(Wiring.mask_source(token))
            outputs.append((mask, grid.slots if grid.batch > 1 else grid.rows, OUTPUT_ROOM, grid))
        elements, firsts = np.unique(own.index, return_index=True)
        _, block, row, column = np.unravel_index(firsts[elements >= 0], own.index.shape)
        return outputs, (block * grid.slots + row * own.grid.stride + column).reshape(node.shape)

    def _lanes(self, grid: Grid) -> np.ndarray:
        if self.regrouping is not None and grid != self.grid:
            return self.regrouping.lanes
        return np.arange(grid.batch) * grid.columns

    def _layout(self, node: Node) -> Layout:
        if "head_width" in node.attrs:
            return layout.scores(self.grid, node.shape, node.attrs["head_width"])
        if not node.inputs or node.op in _RESHAPING:
            return layout.features(self.grid, node.shape)
        if node.op is Op.REGROUP and self.regrouping is not None:
            return layout.features(self.regrouping.grid, node.shape)
        source = self.layouts[node.inputs[0]]
        if node.op is Op.LINEAR:
            return layout.features(source.grid, node.shape)
        if node.op is Op.SUM:
            squares = node.inputs[0].op is Op.MULTIPLY and len(set(node.inputs[0].inputs)) == 1
            return rows.summed_layout(source, squares)
        return source.summed() if self._repeats(node) else source

    def _repeats(self, node: Node) -> bool:
        """A series leaves empty slots at zero, so lone sums spread with no mask and no level."""
        return node.op is Op.POLYNOMIAL and self.layouts[node.inputs[0]].is_lone

    def _pieces(self, node: Node, inputs: int) -> tuple[int, int]:
        """Return how many ciphertexts one piece of a weight matrix may make and read."""
        own = self.layouts[node]
        if self.grid.batch == 1:
            sides = (node.shape[1], own.blocks), (node.inputs[0].shape[1], inputs)
            made, read = (STREAMED_BLOCKS if size > _WIDEST_WHOLE else n for size, n in sides)
            return made, read
        most = max(-(-self.width // own.grid.columns), STREAMED_BLOCKS)
        return max(self.slices.get(node, most), STREAMED_BLOCKS), most

    def _emit(self, node: Node) -> list[int]:
        builder, attrs, own = self.builder, node.attrs, self.layouts[node]
        inputs = [self.packed[source].registers for source in node.inputs]
        one = np.array(1.0)
        match node.op:
            case Op.MASK if inputs:
                return attention.first_query(builder, inputs[0], self.layouts[node.inputs[0]], own)
            case Op.INPUT | Op.MASK | Op.POSITIONS | Op.NEWEST | Op.STATE:
                return self.sources.emit(node, own)
            case Op.KEEP:
                return inputs[0]
            case Op.ROLL:
                return [builder.rotate(inputs[0][0], attrs["steps"])]
            case Op.STACK:
                first = attrs["first"] // self.grid.columns
                return [rows.stack(builder, inputs[0][first : first + self.grid.rows])]
            case Op.UNSTACK:
                places = (divmod(block, self.grid.rows) for block in range(own.blocks))
                return [rows.one_row(builder, inputs[part][0], row) for part, row in places]
            case Op.REGROUP if self.regrouping is not None:
                return self.regrouping.move(builder, inputs[0])
            case Op.LINEAR:
                pieces = self._pieces(node, len(inputs[0]))
                product = weights.product(builder, inputs[0], attrs["weight"], own, pieces)
                return rows.affine(builder, product, own, one, attrs["bias"])
            case Op.RELATIVE:
                return relative.scores(builder, inputs[0], attrs, own)
            case Op.SHIFT:
                return [rows.shift(builder, block, attrs["steps"]) for block in inputs[0]]
            case Op.AFFINE:
                return rows.affine(builder, inputs[0], own, attrs["scale"], attrs["shift"])
            case Op.ADD | Op.MULTIPLY:
                return self._elementwise(node, *inputs)
            case Op.FIRST_TOKEN:
                return [rows.one_row(builder, block, 0) for block in inputs[0]]
            case Op.TOKEN_MEAN | Op.LAST_TOKEN:
                return rows.weighted_rows(builder, inputs[0], self.sources.shares())
            case Op.SUM:
                terms = self.layouts[node.inputs[0]]
                return rows.last_axis_sum(builder, inputs[0], terms, own, attrs["scale"])
            case Op.POLYNOMIAL:
                read = self.layouts[node.inputs[0]]
                tables = np.stack([read.constant(term) for term in attrs["coefficients"]], axis=1)
                guard = attrs.get("guard_depth", 0), attrs.get("wide", False)
                blocks = zip(inputs[0], tables, strict=True)
                results = (builder.polynomial(x, table, *guard) for x, table in blocks)
                span = own.span if self._repeats(node) else 1
                return [builder.window_sum(result, span, -1) for result in results]
            case Op.LOOK_UP:
                pairs = (inputs[0][pair] for pair in _pairs(len(inputs[0]), own.blocks))
                return [r for x in pairs for r in builder.look_up(x, own.period, attrs["table"])]
            case Op.SCORES:
                q, k = inputs
                return attention.scores(builder, q, k, own, attrs["head_width"], attrs["scale"])
            case Op.MIX:
                read = self.layouts[node.inputs[0]]
                width = node.shape[1] // read.shape[0] // attrs.get("slices", 1)
                return attention.mix(builder, inputs[0], inputs[1], read, width)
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


def _projection(node: Node) -> Node:
    """Return the weight matrix that makes a query, key or value."""
    while node.op is not Op.LINEAR and node.inputs:
        node = node.inputs[0]
    return node
