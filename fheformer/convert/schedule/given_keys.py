"""Planning within keys that clients already have: whatever needs another key is ruled out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from fheformer.convert.schedule.cost import CostModel
from fheformer.ir.native import compile_program
from fheformer.ir.program import Code, Instruction, Program, covers
from fheformer.storage.model_info import ModelInfo

# The levels of the others are fixed, or they switch no key.
_PLACED = {Code.ROTATE, Code.TWICE_REAL, Code.TWICE_IMAGINARY, Code.MULTIPLY, Code.TRANSFORM}
_PLACED |= {Code.DENSE, Code.POLYNOMIAL, Code.BOOTSTRAP, Code.LOOK_UP}


class GivenKeysCosts(CostModel):
    def __init__(self, earlier: ModelInfo, packets: bool) -> None:
        super().__init__(earlier.recipe)
        self._keys, self._packets = earlier.forecast.key_specs, packets
        self._verdicts: dict[tuple[object, ...], bool] = {}
        self._can_refresh = cache(self._has_refresh)

    def allows(self, steps: Iterable[Instruction], level: int) -> bool:
        return all(self._allows(step, level) for step in steps if step.op in _PLACED)

    def allows_bootstrap(self, period: int, level: int, of_input: bool = False) -> bool:
        return (of_input and not self._packets) or self._can_refresh(period, level)

    def dense_methods(self, dense: Instruction, level: int) -> list[dict[str, Any]]:
        ways = super().dense_methods(dense, level)
        usable = (way for way in ways if self._allows(_with(dense, way), level))
        return [next(usable, ways[0])]

    def _allows(self, step: Instruction, level: int) -> bool:
        if (key := (*step.kind, step.attrs.get("steps"), level)) not in self._verdicts:
            if step.op is Code.DENSE and "giant_step" not in step.attrs:
                step = _with(step, self.dense_method(step, level))
            self._verdicts[key] = self._has_keys(step, level)
        return self._verdicts[key]

    def _has_refresh(self, period: int, level: int) -> bool:
        attrs = {"period": period, "bound": 1.0}
        return self._has_keys(Instruction(Code.BOOTSTRAP, [0], [1], attrs), level)

    def _has_keys(self, step: Instruction, level: int) -> bool:
        """The runtime says which keys a program of this one instruction needs."""
        inputs = list(range(len(step.inputs)))
        outputs = [len(inputs) + number for number in range(len(step.outputs))]
        alone = replace(step, inputs=inputs, outputs=outputs, level=level)
        levels = [step.input_level(level)] * len(inputs)
        if max(level, *levels) > self.recipe.levels:
            return False
        program = Program(self.recipe, self.recipe.slots, levels, [alone], outputs)
        return covers(self._keys, compile_program(program).key_specs())


def _with(step: Instruction, attrs: dict[str, Any]) -> Instruction:
    return replace(step, attrs={**step.attrs, **attrs})
