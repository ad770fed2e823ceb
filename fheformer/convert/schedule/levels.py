"""From packed nodes and bootstrap places to a program in which every instruction has its level."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import count

from fheformer import _native
from fheformer.convert.pack.packer import PackedGraph
from fheformer.convert.probes import OUTPUT_PROBE
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.order import on_demand
from fheformer.convert.schedule.placement import Refresh
from fheformer.ir.graph import Node, Op
from fheformer.ir.program import Code, Instruction, Program

# These multiply by a plaintext first, whose scale takes up the difference between levels.
_ANY_LEVEL = (Code.TRANSFORM, Code.DENSE, Code.POLYNOMIAL, Code.BOOTSTRAP, Code.LOOK_UP)
_Tensors = list[tuple[Node, list[int]]]


def assemble(
    packed: PackedGraph, refreshes: Collection[Refresh], costs: CostModel, packets: bool = False
) -> Program:
    """Run everything as low as its users allow, and each weight matrix the cheaper way there.

    With `packets`, the inputs come on the lowest prime, and the program starts by raising them.
    """
    fresh = count(-1, -1)  # the builder's registers are not negative
    inputs = [next(fresh) if packets else register for register in packed.inputs]
    instructions = _expansions(packed, inputs) if packets else []
    body, kept = _with_bootstraps(packed, set(refreshes), fresh)
    instructions += body
    if packed.grid.batch > 1:
        wanted = (register for step in packed.epilogue for register in step.inputs)
        instructions = on_demand(instructions, packed.units, wanted)
    instructions = _with_epilogue(instructions, packed, fresh)

    needed: dict[int, int] = defaultdict(int)
    carried = [(entry.node, entry.registers) for entry in packed.nodes if entry.node.op is Op.STATE]
    for node, registers in (*carried, *kept):
        needed.update(dict.fromkeys(registers, node.attrs.get("level", 0)))
    for instruction in reversed(instructions):
        instruction.level = max(needed[result] for result in instruction.results)
        if instruction.op is Code.DENSE:
            method = costs.dense_method(instruction, instruction.level)
            instruction.attrs = {**instruction.attrs, **method}
        for register in instruction.inputs:
            needed[register] = max(needed[register], instruction.input_level(instruction.level))

    inputs += [register for _, registers in carried for register in registers]
    writer = _Writer({register: needed[register] for register in inputs})
    for instruction in instructions:
        writer.append(instruction)
    outputs = [writer.read(register, 0) for register in packed.outputs]
    # What a program keeps for its own next run goes back to the level at which it came.
    own = {node.attrs["name"]: needed[registers[0]] for node, registers in carried}
    for node, registers in kept:
        level = node.attrs["level"] if "level" in node.attrs else own[node.attrs["name"]]
        outputs += [writer.read(register, level, node.path) for register in registers]
    return Program(
        costs.recipe,
        packed.grid.slots,
        [needed[register] for register in inputs],
        writer.instructions,
        outputs,
        carried=_names(carried),
        kept=_names(kept),
        probes={name: list(map(writer.number, blocks)) for name, blocks in _probes(packed).items()},
    )


def _probes(packed: PackedGraph) -> dict[str, list[int]]:
    if packed.grid.batch > 1:
        return {}
    named = {entry.node.probe: entry.registers for entry in packed.nodes if entry.node.probe}
    return {**named, OUTPUT_PROBE: packed.nodes[-1].registers}


def _names(tensors: _Tensors) -> list[str]:
    return [f"{node.attrs['name']}/{i}" for node, blocks in tensors for i in range(len(blocks))]


def _bound(peak: float) -> float:
    """A value past its bound comes back slightly bent, not wrapped: it needs no margin."""
    smallest, largest = _native.BOOTSTRAP_BOUNDS
    return min(max(peak, smallest), largest)


def _expansions(packed: PackedGraph, inputs: list[int]) -> list[Instruction]:
    registers, bounds = list(packed.inputs), list(map(_bound, packed.inputs.values()))
    return [
        Instruction(Code.EXPAND, inputs[pair], registers[pair], attrs, path="request")
        for pair in (slice(start, start + 2) for start in range(0, len(inputs), 2))
        for attrs in [{"period": packed.grid.slots, "bounds": bounds[pair]}]
    ]


def _with_bootstraps(
    packed: PackedGraph, refreshes: set[Refresh], fresh: Iterator[int]
) -> tuple[list[Instruction], _Tensors]:
    """Also return the tensors that are kept."""
    by_node = {entry.node: entry for entry in packed.nodes}
    # A node that emits nothing shares its input's registers, so names are kept per tensor.
    current: dict[Node, list[int]] = {}
    instructions, kept = [], []
    for entry in packed.nodes:
        names: dict[int, int] = {}
        for source in dict.fromkeys(entry.node.inputs):
            if (entry.node, source) in refreshes:
                old, current[source] = current[source], [next(fresh) for _ in current[source]]
                attrs = {"period": by_node[source].period, "bound": _bound(source.peak)}
                instructions += [
                    Instruction(Code.BOOTSTRAP, old[pair], new, attrs, path=source.path)
                    for pair in by_node[source].pairs()
                    for new in [current[source][pair]]
                ]
            names.update(zip(by_node[source].registers, current[source], strict=True))
        instructions += [
            replace(step, inputs=[names.get(register, register) for register in step.inputs])
            for step in entry.instructions
        ]
        current[entry.node] = [names.get(register, register) for register in entry.registers]
        if entry.node.op is Op.KEEP:
            kept.append((entry.node, current[entry.node]))
    return instructions, kept


def _with_epilogue(
    instructions: list[Instruction], packed: PackedGraph, fresh: Iterator[int]
) -> list[Instruction]:
    """Each guard joins its sum as soon as it exists."""
    sums: dict[int, int] = {}
    result = []
    for step in instructions:
        result.append(step)
        if step.op is Code.POLYNOMIAL:
            guard = total = step.outputs[1]
            if (tally := packed.tallies[guard]) in sums:
                total = next(fresh)
                result.append(Instruction(Code.ADD, [sums[tally], guard], [total], path=step.path))
            sums[tally] = total
    return result + [
        replace(step, inputs=[sums.get(register, register) for register in step.inputs])
        for step in packed.epilogue
    ]


class _Writer:
    """Numbers registers in the order of writing, and lowers each once per level that wants it."""

    def __init__(self, input_levels: Mapping[int, int]) -> None:
        self.instructions: list[Instruction] = []
        self._numbers = count()
        self._levels = dict(input_levels)
        self._copies = {entry: next(self._numbers) for entry in input_levels.items()}

    def number(self, register: int) -> int:
        return self._copies[register, self._levels[register]]

    def read(self, register: int, level: int, path: str = "") -> int:
        if (register, level) not in self._copies:
            source = self.number(register)
            self._copies[register, level] = lowered = next(self._numbers)
            self.instructions.append(Instruction(Code.LOWER, [source], [lowered], {}, level, path))
        return self._copies[register, level]

    def append(self, instruction: Instruction) -> None:
        if instruction.op in _ANY_LEVEL:
            level = min(self._levels[register] for register in instruction.inputs)
        else:
            level = instruction.input_level(instruction.level)
        inputs = [self.read(register, level, instruction.path) for register in instruction.inputs]
        outputs = [next(self._numbers) for _ in instruction.outputs]
        for register, number in zip(instruction.outputs, outputs, strict=True):
            self._levels[register] = instruction.level if register in instruction.results else 0
            self._copies[register, self._levels[register]] = number
        self.instructions.append(replace(instruction, inputs=inputs, outputs=outputs))
