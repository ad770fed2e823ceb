"""Running a model from text to answers in one process, on the chosen back end."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fheformer.errors import InputError
from fheformer.model import FHEModel
from fheformer.runtime.client import Client
from fheformer.runtime.native import choose_kernel, choose_threads
from fheformer.runtime.server import Server
from fheformer.runtime.texts import Text

BACKENDS = ("native", "simulate")
_REQUEST_BYTES = 1 << 28  # of ciphertexts in memory at once, however many the inputs


class Runner:
    """Makes keys on first use, and adds up the time of each stage."""

    def __init__(self, backend: str, threads: int | None, progress: bool) -> None:
        if backend not in BACKENDS:
            raise InputError(f"unknown --backend {backend!r}: choose one of {', '.join(BACKENDS)}")
        self.backend = backend
        self.kernel, self.threads = choose_kernel(), choose_threads(threads)
        self.seconds: dict[str, float] = defaultdict(float)
        self.key_switches: int | None = None  # counted, for one input
        self._progress = progress
        self._sides: dict[FHEModel, tuple[Client, Server]] = {}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def run(self, model: FHEModel, texts: list[Text], truncate: bool) -> list[np.ndarray | None]:
        """Return each input's outputs, or None where it is out of range."""
        if self.backend == "simulate":
            with self.timed("evaluate"):
                return model.simulate(texts, truncate=truncate).results
        model.tokenize(texts, truncate=truncate)  # a bad text fails before the keys are made
        if model not in self._sides:
            with self.timed("keygen"):
                self._sides[model] = model.connect(threads=self.threads, progress=self._progress)
        client, server = self._sides[model]

        results = []
        step = max(1, _REQUEST_BYTES // model.info.forecast.request_bytes)
        for start in range(0, len(texts), step):
            with self.timed("encrypt"):
                request = client.encrypt(texts[start : start + step], truncate=truncate)
            with self.timed("evaluate"):
                response = server.evaluate(request, progress=self._progress)
            with self.timed("decrypt"):
                results += client.decrypt(response).results
        if server.last_measurement is not None:
            self.key_switches = server.last_measurement.key_switches
        return results
