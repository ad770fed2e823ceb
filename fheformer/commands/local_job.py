"""What the commands that hold both sides share: a back end, a model, and their measurements."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fheformer.commands.layers import LayerComparison
from fheformer.commands.reports import describe
from fheformer.convert.options import may_choose_batches, with_batches, without_batches
from fheformer.errors import ConversionError, InputError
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
ONE_INPUT = "`compare=True` follows one input: give one text, which fits the model"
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
        self,
        model: Source | FHEModel,
        conversion: dict[str, Any],
        retry_spoiled: bool = False,
        count: Callable[[], int] = lambda: 1,
    ) -> tuple[FHEModel, Session]:
        """`count` returns the number of inputs, if a batch size is to be chosen for them."""
        start, batches = time.perf_counter(), Feature.BATCHES
        conversion = {"cache": True, "progress": self._progress, **conversion}
        if not (batches in self._backend.supports and self._features <= compatible_with(batches)):
            self._model = FHEModel.from_pretrained(model, **without_batches(conversion))
        elif is_converted(model, **conversion):
            self._model = FHEModel.from_pretrained(model, **conversion)
        else:
            self._model = self._batched(model, conversion, count)
        require_compatible(self._features | features_of(vars(self._model.info)))
        self._session = self._model.session(self._backend, retry_spoiled)
        self._session.seconds["convert"] = time.perf_counter() - start
        return self._model, self._session

    def _batched(self, model: Any, options: dict[str, Any], count: Callable[[], int]) -> FHEModel:
        if options.get("batch_size") == "auto":
            options = {**options, "expected_inputs": options.get("expected_inputs") or count()}
        elif self._backend.gains_from_batches and may_choose_batches(options):
            with suppress(ConversionError):  # nobody asked for a batch, so it must not be the fault
                if (inputs := count()) > 1:
                    return FHEModel.from_pretrained(model, **with_batches(options, inputs))
        return FHEModel.from_pretrained(model, **options)

    def follow(self, prepare: Callable[[], Prepared], reference: Source | None) -> None:
        """If a comparison was asked for, prepare it for this input."""
        if self._compare:
            if len(inputs := prepare()) != 1:
                raise InputError(ONE_INPUT)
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
