"""From plain data to the objects of the C++ runtime."""

from __future__ import annotations

import os

from fheformer import _native
from fheformer.errors import InputError, RecipeError
from fheformer.ir.program import Program
from fheformer.ir.recipe import Recipe
from fheformer.system import cgroups

_MAX_THREADS = 1024


def native_parameters(recipe: Recipe) -> _native.Parameters:
    """Raises RecipeError for a recipe that is malformed or, unless marked so, insecure."""
    try:
        return _native.Parameters(recipe)
    except _native.InvalidRecipe as error:
        raise RecipeError(str(error)) from error


def compile_program(program: Program) -> _native.Program:
    parameters = native_parameters(program.recipe)
    return _native.Program(parameters, program.input_levels, program.instructions, program.outputs)


def choose_kernel() -> str:
    """Return the kernel set that FHEFORMER_KERNEL names, or the fastest."""
    available = _native.available_kernels()
    kernel = os.environ.get("FHEFORMER_KERNEL") or available[0]
    if kernel not in available:
        raise InputError(
            f"FHEFORMER_KERNEL is {kernel!r}, which this machine cannot run: unset it, or choose "
            f"one of {', '.join(available)}"
        )
    return kernel


def choose_threads(threads: int | None) -> int:
    """Return `threads`, or one for each core that this process and its container may use."""
    if threads is None:
        usable = getattr(os, "sched_getaffinity", None)
        cores = len(usable(0)) if usable else os.cpu_count() or 1
        return min(cores, _MAX_THREADS, *cgroups.core_quotas())
    if not isinstance(threads, int) or not 1 <= threads <= _MAX_THREADS:
        raise InputError(f"`threads` must be from 1 to {_MAX_THREADS}, but is {threads!r}")
    return threads


def make_context(
    recipe: Recipe, threads: int | None, gpu: _native.Gpu | None = None
) -> _native.Context:
    return _native.Context(native_parameters(recipe), choose_kernel(), choose_threads(threads), gpu)
