"""Single instructions through the real executor at 128-bit security, checked by decryption."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fheformer import _native
from fheformer.bench.peer import NotTimedError
from fheformer.convert.recipes import choose_recipe
from fheformer.ir.native import choose_kernel, compile_program, native_parameters
from fheformer.ir.program import Code, Instruction, Program
from fheformer.ir.recipe import Recipe
from fheformer.runtime.devices.choice import CPU, Device
from fheformer.system.memory import require_memory

_LOG_DEGREE = 16
_DEEP_LEVELS, _DEEP_BITS = 22, 48  # the peer's 22 levels; log Q = 1190 against its 1160
_BOOTSTRAP_LEVELS, _BOOTSTRAP_BITS = 14, 36


def _measure(
    recipe: Recipe,
    instruction: Instruction,
    expect: Callable[[np.ndarray], np.ndarray],
    repeats: int,
    threads: int,
    device: Device,
    kernel: str | None,
) -> dict[str, Any]:
    if kernel not in (None, *_native.available_kernels()):
        raise NotTimedError(f"The {kernel} kernels were not timed: this CPU lacks them")
    levels = [instruction.input_level(instruction.level)] * len(instruction.inputs)
    parameters = native_parameters(recipe)
    # Adding zero first keeps the reading of the request out of the timed step.
    count, zero = len(levels), {"constant": np.zeros((1, 1))}
    steps = [Instruction(Code.ADD_PLAIN, [i], [count + i], zero, n) for i, n in enumerate(levels)]
    steps.append(replace(instruction, inputs=list(range(count, 2 * count)), outputs=[2 * count]))
    program = compile_program(Program(recipe, recipe.slots, levels, steps, [2 * count]))
    limbs = sum(map(parameters.key_limbs, program.key_specs()))
    require_memory(8 * parameters.degree * (limbs + 1500), "this benchmark")
    device = device if kernel is None else CPU
    context = _native.Context(parameters, kernel or choose_kernel(), threads, device.gpu)
    secret = _native.SecretKey(context)
    executor = _native.Executor(context, program, secret.make_keys(program.key_specs()))

    values = np.random.default_rng(0).uniform(-1, 1, recipe.slots)
    times, worst = [], 0.0
    for _ in range(repeats + 1):
        evaluation = _native.Evaluation(executor, [secret.encrypt(values, n) for n in levels])
        evaluation.run(count)
        evaluation.run(count + 1)
        answer, seconds = evaluation.output(0), evaluation.measurement()[0][-1]
        error = secret.decrypt(answer, instruction.level, recipe.slots) - expect(values)
        times.append(seconds)
        worst = max(worst, float(np.abs(error).max()))
    return {
        "seconds": statistics.median(times[1:]),  # the first run builds tables
        "kernel": context.kernel,
        **device.facts,
        "log_q": round(float(np.log2(recipe.low).sum())),
        "log_qp": recipe.log_qp,
        "levels_left": instruction.level,
        "scale_bits": round(float(np.log2(parameters.scale(instruction.level)))),
        "worst_slot_bits": round(float(-np.log2(worst)), 1),
    }


def _deep_recipe() -> Recipe:
    return choose_recipe(_LOG_DEGREE, _DEEP_LEVELS, _DEEP_BITS, bootstraps=False)


def _rotate(threads: int, device: Device = CPU, kernel: str | None = None) -> dict[str, Any]:
    step = Instruction(Code.ROTATE, [0], [1], {"steps": 1}, _DEEP_LEVELS)
    return _measure(_deep_recipe(), step, lambda x: np.roll(x, -1), 41, threads, device, kernel)


def _multiply(threads: int, device: Device = CPU, kernel: str | None = None) -> dict[str, Any]:
    """With relinearisation and rescaling."""
    step = Instruction(Code.MULTIPLY, [0, 1], [2], {}, _DEEP_LEVELS - 1)
    return _measure(_deep_recipe(), step, np.square, 41, threads, device, kernel)


def _bootstrap(threads: int, device: Device = CPU, kernel: str | None = None) -> dict[str, Any]:
    """Of all 32,768 slots, real."""
    recipe = choose_recipe(_LOG_DEGREE, _BOOTSTRAP_LEVELS, _BOOTSTRAP_BITS)
    attrs = {"period": recipe.slots, "bound": 1.0}
    step = Instruction(Code.BOOTSTRAP, [0], [1], attrs, _BOOTSTRAP_LEVELS)
    return _measure(recipe, step, lambda x: x, 5, threads, device, kernel)


PRIMITIVES: dict[str, Callable[..., dict[str, Any]]] = {
    "bootstrap": _bootstrap,
    "rotate": _rotate,
    "multiply": _multiply,
    "bootstrap-avx2": partial(_bootstrap, kernel="avx2"),
    "rotate-avx2": partial(_rotate, kernel="avx2"),
}
