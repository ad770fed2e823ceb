"""What a program will take, before any key is made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fheformer import _native
from fheformer.convert.schedule.cost import Cost, CostModel, table_batches
from fheformer.ir.native import compile_program, native_parameters
from fheformer.ir.program import REFRESHES, Code, Program
from fheformer.runtime.execution.spill_plan import SpillPlan, limb_bytes
from fheformer.storage.model_info import Forecast

_TABLE_LIMBS_PER_PRIME = 5  # twiddles both ways, for the ring and its subrings


def note_work(program: Program, costs: CostModel) -> list[Cost]:
    """Note each instruction's cost on it, for progress bars and for spilling."""
    found = [costs.instruction(step, step.level) for step in program.instructions]
    for step, cost in zip(program.instructions, found, strict=True):
        step.work, step.scratch = round(cost.time, 1), round(cost.scratch, 1)
    return found


def forecast(program: Program, costs: CostModel) -> Forecast:
    recipe, parameters, base = costs.recipe, costs.parameters, costs.recipe.base_primes
    compiled = compile_program(program)
    specs = compiled.key_specs()
    steps = note_work(program, costs)

    plan = SpillPlan(program, table_bytes=0, threads=1)
    peak, least = (each / limb_bytes(recipe.log_degree) for each in (plan.peak, plan.least))
    periods = {step.attrs["period"] for step in program.instructions if step.op in REFRESHES}
    primes = len(recipe.primes)
    tables = sum(map(costs.kept_limbs, periods)) + _TABLE_LIMBS_PER_PRIME * primes + len(specs) / 2
    batches = sum(table_batches(step, recipe.slots) for step in program.instructions)
    tables += _native.TABLE_LIMBS / 2 if batches else 0  # in a ring of half the degree
    limb = 8 * parameters.degree
    sent = [base + level for level in program.sent_levels]
    if program.packet_bounds:
        sent = [1] * -(-len(sent) * program.slots // parameters.degree)
    shrunk = [step.attrs for step in program.instructions if step.op is Code.SHRINK]
    labels = sum(step.op is Code.DECIDE for step in program.instructions) * parameters.label_bytes
    constants = {id(value): value for step in program.instructions for value in step.attrs.values()}
    return Forecast(
        key_specs=specs,
        depth=_depth(program),
        bootstraps=program.bootstraps,
        key_switches=sum(cost.key_switches for cost in steps),
        work=sum(cost.time for cost in steps),
        key_bytes=sum(map(parameters.key_bytes, specs)),
        request_bytes=sum(parameters.ciphertext_bytes(primes, True) for primes in sent)
        + compiled.selector_bytes,
        response_bytes=sum(parameters.shrunk_bytes(**shape) for shape in shrunk) + labels,
        key_memory_bytes=limb * sum(map(parameters.key_limbs, specs)),
        working_memory_bytes=int(limb * (peak + tables)),
        weight_bytes=sum(getattr(value, "nbytes", 0) for value in constants.values()),
        least_memory_bytes=int(limb * (least + tables)),
        table_bytes=int(limb * tables),
        look_ups=batches,
        selector_bytes=compiled.selector_bytes,
        diagonal_bytes=plan.diagonals,
    )


def _depth(program: Program) -> int:
    depths = dict.fromkeys(range(len(program.input_levels)), 0)
    for step in program.instructions:
        own = 0 if step.op is Code.LOWER else step.depth
        depths.update(dict.fromkeys(step.outputs, own + max(depths[r] for r in step.inputs)))
    return max(depths[register] for register in program.outputs)


def combined(stages: Mapping[str, Forecast], step: Program) -> Forecast:
    """Of a decoder's prompt and logits, with the keys and the memory of all its programs."""
    parameters = native_parameters(step.recipe)
    levels: dict[tuple[str, int, int], tuple[int, int]] = {}
    for kind, galois, specials, low, high in (s for f in stages.values() for s in f.key_specs):
        known = levels.get((kind, galois, specials), (0, 0))
        levels[kind, galois, specials] = max(known[0], low), max(known[1], high)
    specs = [(*key, *basis) for key, basis in levels.items()]
    prefill, head = stages["prefill"], stages["head"]
    tables = max(stage.table_bytes for stage in stages.values())
    # Beside the registers lies the cache, as the last turn left it and as this one does.
    cache = 2 * step.carried_bytes
    added = ("depth", "bootstraps", "key_switches", "work", "response_bytes", "look_ups")
    return replace(
        prefill,
        **{name: getattr(prefill, name) + getattr(head, name) for name in added},
        key_specs=specs,
        key_bytes=sum(map(parameters.key_bytes, specs)),
        key_memory_bytes=8 * parameters.degree * sum(map(parameters.key_limbs, specs)),
        working_memory_bytes=cache + max(each.working_memory_bytes for each in stages.values()),
        least_memory_bytes=cache + max(each.least_memory_bytes for each in stages.values()),
        table_bytes=tables,
        diagonal_bytes=max(stage.diagonal_bytes for stage in stages.values()),
        weight_bytes=sum(stages[name].weight_bytes for name in ("prefill", "head", "pick")),
        step_request_bytes=stages["step"].request_bytes,
        stage_work={name: stage.work for name, stage in stages.items()},
    )
