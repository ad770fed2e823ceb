"""A model's routes, made ready to run within a memory limit."""

from __future__ import annotations

import struct
from collections import Counter

from fheformer.ir.native import compile_program, native_parameters
from fheformer.ir.program import Program
from fheformer.runtime.execution.caches import State
from fheformer.runtime.execution.memory_budget import MemoryBudget
from fheformer.runtime.execution.profile import numbered_layer
from fheformer.runtime.execution.spill_plan import SpillPlan
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import parse_size


class Route:
    def __init__(self, program: Program, table_bytes: int, threads: int) -> None:
        self.program, self.compiled = program, compile_program(program)
        self.work = [instruction.work for instruction in program.instructions]
        self.layer_ends, self.plan = layer_ends(program), SpillPlan(program, table_bytes, threads)

    def carried(self, state: State) -> list[bytes]:
        """Zero stands for what no batch has kept, such as a token that the server did not pick."""
        recipe, levels = self.program.recipe, self.program.carried_levels

        def zero(level: int) -> bytes:
            chain = native_parameters(recipe)
            size = chain.ciphertext_bytes(recipe.base_primes + level, False)
            return struct.pack("=d", chain.scale(level)) + bytes(size)

        return [state.get(name) or zero(level) for name, level in levels.items()]


def layer_ends(program: Program) -> list[int]:
    """Return how many instructions are done when each numbered layer is.

    A few of a layer's instructions wait for their first use, deep in the next. So a layer ends
    where its own instructions lead all the others by most.
    """
    layers = {path: numbered_layer(path) for path in {step.path for step in program.instructions}}
    counts: Counter[str] = Counter()
    best: dict[str, tuple[int, int]] = {}
    for done, step in enumerate(program.instructions, 1):
        if layer := layers[step.path]:
            counts[layer] += 1
            lead = 2 * counts[layer] - done, done
            best[layer] = max(best.get(layer, lead), lead)
    return sorted({done for _, done in best.values()} - {len(program.instructions)})


def plan_routes(
    model: ServerModel, threads: int, memory_limit: int | str | None
) -> tuple[dict[str, Route], MemoryBudget]:
    limit, linked = None if memory_limit is None else parse_size(memory_limit), model.stages.linked
    tables = model.info.forecast.table_bytes
    routes = {name: Route(each, tables, threads) for name, each in linked.items()}
    plans = [route.plan for route in routes.values()]
    # The state lies beside the registers, as the last batch left it and as this one does.
    state = 2 * max(program.carried_bytes for program in linked.values())
    least, buffers = max(plan.least for plan in plans), max(plan.buffers for plan in plans)
    return routes, MemoryBudget(limit, least, buffers + state)
