"""From a device's name to one that has passed its self-test. A process opens each kind once."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fheformer import _native
from fheformer.errors import DeviceError, InputError
from fheformer.ir.features import GPU_KINDS
from fheformer.ir.native import choose_kernel
from fheformer.system.forks import ProcessLock
from fheformer.system.memory import parse_size

DEVICES = ("auto", "cpu", *GPU_KINDS)
_SYSTEM_COMPILERS = ("libnvrtc.so.13", "libnvrtc.so.12")
_GPU_NODES = ("dri/renderD*", "kfd", "nvidiactl", "dxg")
_TESTED_LOG_DEGREES = (11, 16)  # a transform in one pass, and in two
_log = logging.getLogger("fheformer.device")
_opening = ProcessLock()
_opened: dict[tuple[str, bool], _native.Gpu] = {}


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    gpu: _native.Gpu | None = None
    falls_back: bool = False  # to the CPU, where it would otherwise raise a DeviceError
    note: str | None = None  # why a GPU was passed over
    share: float = 1.0  # of its memory that this process may count on

    @property
    def facts(self) -> dict[str, Any]:
        return {"device": self.kind, "device_name": self.gpu and self.gpu.name}

    def forgiving(self) -> Device:
        """For a job that must not be lost. The CPU gives the same bits."""
        return replace(self, falls_back=True)

    def after(self, fault: object) -> Device:
        """Return the CPU, or raise a DeviceError."""
        if not self.falls_back:
            raise _unusable(self.kind, fault) from None
        return _passed_over(self.kind, fault)


CPU = Device()


def check_device(device: object) -> None:
    if not isinstance(device, Device) and device not in DEVICES:
        raise InputError(f"unknown `device` {device!r:.40}: choose one of {', '.join(DEVICES)}")


def choose_device(device: str | Device, threads: int) -> Device:
    """`auto` takes a GPU that passes its self-test and beats so many threads at a key switch."""
    check_device(device)
    if isinstance(device, Device):
        return device
    if device == "cpu":
        return CPU
    with _opening.here():
        if device == "auto":
            return _fastest(threads)
        try:
            return Device(device, _named(device))
        except _native.DeviceFault as fault:
            raise _unusable(device, fault) from None


def cuda_compilers() -> list[str]:
    """Return where NVRTC may be: in NVIDIA's wheels, which PyTorch brings, or on the system."""
    package = find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or []
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    return [*map(str, sorted(found)), *_SYSTEM_COMPILERS]


@cache
def _fastest(threads: int) -> Device:
    passed = CPU
    # With no GPU in sight, OpenCL would load only a processor's driver, and its compiler.
    in_sight = any(any(Path("/dev").glob(node)) for node in _GPU_NODES)
    for kind in GPU_KINDS if in_sight else ["cuda"]:
        try:
            gpu = _tested(kind)
            ours, theirs = gpu.time_key_switch(choose_kernel(), threads)
        except _native.DeviceMissing:
            continue
        except _native.DeviceFault as fault:
            passed = _passed_over(kind, fault)
            continue
        if ours < theirs:
            return Device(kind, gpu, falls_back=True, note=passed.note)
        times = f"{1e3 * ours:.1f} ms for a key switch, and the CPU {1e3 * theirs:.1f} ms"
        del _opened[kind, True]  # which frees its memory, unless it was also asked for by name
        return _passed_over(kind, f"{gpu.name} takes {times}")
    return passed


def _tested(kind: str, is_gpu: bool = True) -> _native.Gpu:
    if (kind, is_gpu) not in _opened:
        if kind == "cuda":
            gpu = _native.Gpu.cuda(cuda_compilers(), _memory_limit())
        else:
            gpu = _native.Gpu.opencl(is_gpu, _memory_limit())
        for log_degree in _TESTED_LOG_DEGREES:
            gpu.self_test(choose_kernel(), 1, log_degree)
        _opened[kind, is_gpu] = gpu
    return _opened[kind, is_gpu]


def _named(kind: str) -> _native.Gpu:
    """OpenCL may also run on a processor, which `auto` never tries."""
    try:
        return _tested(kind)
    except _native.DeviceMissing:
        if kind == "cuda":
            raise
        return _tested(kind, is_gpu=False)


def _memory_limit() -> int:
    try:
        return min(parse_size(os.environ.get("FHEFORMER_DEVICE_MEMORY") or 2**60), 2**60)
    except InputError:
        raise InputError("FHEFORMER_DEVICE_MEMORY is no size: write one such as 16GiB") from None


def _unusable(kind: str, fault: object) -> DeviceError:
    return DeviceError(f"`device='{kind}'` cannot be used, since {fault}; or use `device='cpu'`")


def _passed_over(kind: str, fault: object) -> Device:
    _log.warning("%s", note := f"The {kind} device is not used, since {fault}.")
    return Device(note=note)
