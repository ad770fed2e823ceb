"""What a model asks of a GPU, counted by making every launch on a device that runs nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fheformer import _native
from fheformer.ir.native import compile_program
from fheformer.ir.program import Program
from fheformer.ir.stages import START, route_name
from fheformer.runtime.devices.choice import Device
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import format_size

# An H100 at 60% of its memory's rate, and a PCIe 4 link.
_BYTES_PER_SECOND, _LAUNCH_SECONDS, _LINK_BYTES_PER_SECOND = 0.6 * 3e12, 5e-6, 2e10
_FRAGMENTS = 1.1  # later jobs find the pool cut up differently
_needs: dict[str, tuple[int, int]] = {}  # by model id


def needed_bytes(model: ServerModel, threads: int, key_sets: int = 1) -> int:
    if model.info.model_id not in _needs:
        _, keys, whole = rehearse(model.stages.linked.values(), threads)
        _needs[model.info.model_id] = keys, whole
    keys, whole = _needs[model.info.model_id]
    return key_sets * keys + int(_FRAGMENTS * (whole - keys))


def fitted(device: Device, model: ServerModel, threads: int, key_sets: int = 1) -> Device:
    """Return `device` if the model fits it, and otherwise what it leaves after that fault."""
    if device.gpu is None:
        return device
    try:
        capacity = device.share * device.gpu.capacity_bytes()
    except _native.DeviceFault as fault:
        return device.after(fault)
    if (needed := needed_bytes(model, threads, key_sets)) <= capacity:
        return device
    remedy = "convert with a smaller `batch_size` or `max_length`"
    return device.after(
        f"this model needs {format_size(needed)} of its memory, and {device.gpu.name} offers "
        f"{format_size(capacity)}: {'lower `key_memory_gib`' if key_sets > 1 else remedy}"
    )


def counted(model: ServerModel, threads: int) -> dict[str, Any]:
    """Of a batch whose keys, weights and tables are there already, and of a decoder's token."""
    names = {"evaluate": START, "token": route_name(first=False)}
    routes = model.stages.linked
    programs = {name: routes[route] for name, route in names.items() if route in routes}
    runs, _, _ = rehearse([*programs.values()] * 2, threads)
    warm = zip(programs, runs[len(programs) :], strict=True)
    totals = {name: summed(counts) for name, counts in warm}
    return {**totals, "memory_bytes": needed_bytes(model, threads)}


def rehearse(
    programs: Iterable[Program], threads: int, gpu: _native.Gpu | None = None
) -> tuple[list[dict[str, Any]], int, int]:
    """As `_native.rehearse_on_gpu`. A program that is given twice finds its weights there."""
    compiled: dict[int, _native.Program] = {}
    programs = list(programs)
    for program in programs:
        if id(program) not in compiled:
            compiled[id(program)] = compile_program(program)
    return _native.rehearse_on_gpu([compiled[id(each)] for each in programs], threads, gpu)


def summed(counts: dict[str, Any]) -> dict[str, Any]:
    kernels = counts["kernels"].values()
    launches, moved = (sum(row[name] for row in kernels) for name in ("launches", "bytes"))
    seconds = (launches + counts["copies"]) * _LAUNCH_SECONDS + moved / _BYTES_PER_SECOND
    seconds += counts["crossed_bytes"] / _LINK_BYTES_PER_SECOND
    return {"launches": launches, "moved_bytes": moved, "h100_bound_seconds": seconds, **counts}
