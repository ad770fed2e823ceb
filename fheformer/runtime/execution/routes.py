"""A model's routes, made ready to run within a memory limit."""

from __future__ import annotations

import struct

from fheformer.errors import FormatError
from fheformer.ir.native import compile_program, native_parameters
from fheformer.ir.program import Program
from fheformer.runtime.execution.caches import State
from fheformer.runtime.execution.memory_budget import MemoryBudget
from fheformer.runtime.execution.spill_plan import SpillPlan
from fheformer.runtime.execution.stepper import layer_ends
from fheformer.storage.model_files import ServerModel
from fheformer.storage.model_info import Forecast
from fheformer.system.memory import parse_size


class Route:
    def __init__(self, program: Program, forecast: Forecast, threads: int) -> None:
        try:
            self.program, self.compiled = program, compile_program(program)
        except ValueError as error:
            raise FormatError(f"the model is damaged ({error}): convert it again") from error
        self.work = [instruction.work for instruction in program.instructions]
        self.layer_ends, self.plan = layer_ends(program), SpillPlan(program, forecast, threads)

    def carried(self, state: State) -> list[bytes]:
        """Zero stands for what no batch has kept, such as a token that the server did not pick."""
        recipe, levels = self.program.recipe, self.program.carried_levels

        def zero(level: int) -> bytes:
            chain = native_parameters(recipe)
            size = chain.ciphertext_bytes(recipe.base_primes + level, False)
            return struct.pack("=d", chain.scale(level)) + bytes(size)

        return [state.get(name) or zero(level) for name, level in levels.items()]


def plan_routes(
    model: ServerModel, threads: int, memory_limit: int | str | None
) -> tuple[dict[str, Route], MemoryBudget]:
    limit, linked = None if memory_limit is None else parse_size(memory_limit), model.stages.linked
    routes = {name: Route(each, model.info.forecast, threads) for name, each in linked.items()}
    plans = [route.plan for route in routes.values()]
    # The state lies beside the registers, as the last batch left it and as this one does.
    state = 2 * max(program.carried_bytes for program in linked.values())
    least, buffers = max(plan.least for plan in plans), max(plan.buffers for plan in plans)
    return routes, MemoryBudget(limit, least, buffers + state)
