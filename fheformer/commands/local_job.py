"""What `run`, `generate` and `glue` share: a back end, a model on it, and their measurements."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from fheformer.commands.layers import LayerComparison
from fheformer.commands.reports import describe
from fheformer.convert.options import without_batches
from fheformer.inputs.adapter import Prepared
from fheformer.ir.features import Feature, compatible_with, features_of, require_compatible
from fheformer.model import FHEModel
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.native import NativeBackend
from fheformer.runtime.backends.registry import find_backend
from fheformer.runtime.session import Session
from fheformer.serve.cluster.backend import ClusterBackend
from fheformer.sources import Source
from fheformer.storage.container import check_writable
from fheformer.storage.model_folders import is_converted
from fheformer.system.memory import peak_memory
from fheformer.system.paths import PathLike

_STEPS = ("convert", "keygen", "encrypt", "evaluate", "decrypt")
_RECOVERED = (
    "An input out of range spoiled its batch. A simulation helped to find it, and the others ran "
    "again, encrypted."
)


class LocalJob:
    """Options that do not combine are refused at once, since a conversion can take minutes."""

    def __init__(
        self,
        backend: str | type[Backend],
        threads: int | None,
        device: str,
        ray: str | None,
        progress: bool,
        options: dict[str, Any],
        compare: bool = False,
        profile: PathLike | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._progress, self._compare, self._profile = progress, compare, profile
        self._layers: LayerComparison | None = None
        self._features = features_of(
            {**options, "device": device, "ray": ray, "compare": compare, "profile": profile}
        )
        (kind := find_backend(backend)).require(self._features)
        if profile is not None:
            read = [x for x in [options.get("calibration")] if isinstance(x, str | os.PathLike)]
            check_writable(profile, read, "profile")
        machine: dict[str, Any] = {"threads": threads, "memory_limit": options.get("memory_limit")}
        machine.update(device=device, progress=progress)
        self._backend = kind(**machine) if ray is None else ClusterBackend(ray, **machine)
        if isinstance(self._backend, NativeBackend):
            self._backend.times_each = profile is not None

    def __enter__(self) -> LocalJob:
        return self

    def __exit__(self, *_: object) -> None:
        self._backend.close()

    def open(
        self, model: Source, conversion: dict[str, Any], retry_spoiled: bool = False
    ) -> tuple[FHEModel, Session]:
        start, batches = time.perf_counter(), Feature.BATCHES
        if not (batches in self._backend.supports and self._features <= compatible_with(batches)):
            conversion = without_batches(conversion)
        self._model = open_model(model, self._progress, conversion)
        require_compatible(self._features | features_of(vars(self._model.info)))
        self._session = self._model.session(self._backend, retry_spoiled)
        self._session.seconds["convert"] = time.perf_counter() - start
        return self._model, self._session

    def follow(self, inputs: Prepared, reference: Source | None) -> None:
        """If a comparison was asked for, prepare it for this input."""
        if self._compare:
            self._layers = LayerComparison(self._model, inputs, reference)
            if isinstance(self._backend, NativeBackend):
                self._backend.taps = self._layers.taps

    def report(self) -> dict[str, Any]:
        backend, session, report = self._backend, self._session, describe(self._model.info)
        report["notes"] += self.notes + backend.notes + [_RECOVERED] * session.has_recovered
        if self._layers is not None:
            report["comparison"] = self._layers.report()
        if self._profile is not None and isinstance(backend, NativeBackend):
            report["profile"] = backend.profile(self._profile)
        return {
            "backend": backend.name,
            "simulated": backend.simulated,
            **report,
            **backend.facts,
            "seconds": {step: session.seconds[step] for step in _STEPS},
            "peak_memory_bytes": peak_memory(),
        }


def open_model(model: Source, progress: bool, conversion: dict[str, Any]) -> FHEModel:
    if progress and not is_converted(model, **conversion):
        name = model if isinstance(model, str | os.PathLike) else type(model).__name__
        print(f"Converting {name}; a large model takes minutes.", file=sys.stderr)
    return FHEModel.from_pretrained(model, **conversion)
