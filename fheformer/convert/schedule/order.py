"""An order of the instructions that keeps few ciphertexts alive."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fheformer.ir.program import Instruction


def on_demand(
    instructions: list[Instruction], units: Mapping[int, int], wanted: Iterable[int]
) -> list[Instruction]:
    """Run each instruction just before the first that needs it, the longest chain first.

    A head, or a block of a feed-forward layer, is then finished before the next one begins.
    Instructions whose first outputs have the same unit stay together.
    """
    groups: dict[int, list[Instruction]] = {}
    makers: dict[int, int] = {}
    for instruction in instructions:
        unit = units.get(instruction.outputs[0], instruction.outputs[0])
        groups.setdefault(unit, []).append(instruction)
        makers.update(dict.fromkeys(instruction.outputs, unit))

    depths: dict[int, int] = {}
    needs: dict[int, list[int]] = {}
    for unit, group in groups.items():
        sources = dict.fromkeys(makers.get(r, unit) for step in group for r in step.inputs)
        sources.pop(unit, None)
        needs[unit] = sorted(sources, key=depths.__getitem__, reverse=True)[::-1]
        depths[unit] = 1 + max(map(depths.__getitem__, sources), default=0)

    ordered: list[Instruction] = []
    stack = [makers[register] for register in wanted if register in makers][::-1]
    while stack:
        waiting = needs.get(stack[-1])
        if waiting:
            stack.append(waiting.pop())
        elif needs.pop(unit := stack.pop(), None) is not None:
            ordered += groups[unit]
    return ordered
