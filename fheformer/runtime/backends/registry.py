"""Back ends by name: ours, and those that other packages declare as entry points."""

from __future__ import annotations

from importlib.metadata import entry_points

from fheformer.errors import InputError
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.native import NativeBackend
from fheformer.runtime.backends.openfhe.backend import OpenFHEBackend
from fheformer.runtime.backends.simulate import SimulateBackend

BUILT_IN = {kind.name: kind for kind in (NativeBackend, SimulateBackend, OpenFHEBackend)}
_GROUP = "fheformer.backends"


def find_backend(backend: str | type[Backend]) -> type[Backend]:
    if isinstance(backend, type) and issubclass(backend, Backend):
        return backend
    if backend in tuple(BUILT_IN):
        return BUILT_IN[backend]
    declared = entry_points(group=_GROUP)
    if backend not in tuple(declared.names):
        names = ", ".join([*BUILT_IN, *sorted(declared.names)])
        raise InputError(f"unknown `backend` {backend!r:.40}: choose one of {names}")
    return find_backend(declared[backend].load())
