"""From plain data to the objects of the C++ runtime."""

from __future__ import annotations

import os

from fheformer import _native
from fheformer.errors import InputError
from fheformer.ir.program import ParameterSet, Program
from fheformer.runtime import cgroups

_MAX_THREADS = 1024


def describe(parameters: _native.Parameters) -> ParameterSet:
    low, high, special = (
        tuple(part) for part in (parameters.low, parameters.high, parameters.special)
    )
    return ParameterSet(parameters.log_degree, low, high, special, parameters.insecure)


def native_parameters(parameters: ParameterSet) -> _native.Parameters:
    """Raises ValueError for a chain that is malformed or, unless marked so, insecure."""
    return _native.Parameters(
        parameters.log_degree,
        parameters.low,
        parameters.high,
        parameters.special,
        parameters.insecure,
    )


def compile_program(program: Program) -> _native.Program:
    parameters = native_parameters(program.parameters)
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
        raise InputError(f"--threads must be from 1 to {_MAX_THREADS}, but is {threads!r}")
    return threads


def make_context(parameters: ParameterSet, threads: int | None) -> _native.Context:
    return _native.Context(native_parameters(parameters), choose_kernel(), choose_threads(threads))
