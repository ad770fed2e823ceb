"""Running a model from text to answers in one process, on the chosen back end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.model import FHEModel
from fheformer.reports import Stopwatch
from fheformer.runtime.client import Client
from fheformer.runtime.container import PathLike
from fheformer.runtime.embedder import Tokens
from fheformer.runtime.messages import MOST_INPUTS
from fheformer.runtime.native import choose_kernel, choose_threads
from fheformer.runtime.openfhe_backend import Session
from fheformer.runtime.openfhe_backend.library import load as load_openfhe
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.profile import summarise, write_trace
from fheformer.runtime.server import Server

BACKENDS = ("native", "simulate", "openfhe")
_REQUEST_BYTES = 1 << 28  # of ciphertexts in memory at once, however many the inputs
_SIMULATED_INPUTS = 128  # between two reports of progress


class Runner(Stopwatch):
    """Serves one model. Makes its keys on first use, and adds up the time of each stage."""

    def __init__(self, backend: str, threads: int | None, progress: bool) -> None:
        if backend not in BACKENDS:
            raise InputError(f"unknown --backend {backend!r}: choose one of {', '.join(BACKENDS)}")
        super().__init__()
        self.backend = backend
        self.kernel, self.threads = choose_kernel(), choose_threads(threads)
        if backend == "openfhe":
            load_openfhe(self.threads)  # before any minutes of conversion
        self.facts: dict[str, Any] = {}  # of a run, where they differ from the forecast
        self._progress = progress
        self._sides: tuple[Client, Server] | None = None
        self._session: Session | None = None

    def run(self, model: FHEModel, tokens: Tokens) -> list[np.ndarray | None]:
        """Return each input's outputs, or None where it is out of range."""
        if self.backend == "simulate":
            with self.timed("evaluate"):
                return model.simulate(tokens, threads=self.threads).results
        if self.backend == "openfhe":
            return list(self._on_openfhe(model, tokens, self._progress))
        size = min(max(1, _REQUEST_BYTES // model.info.forecast.request_bytes), MOST_INPUTS)
        return list(self._encrypted(self._connect(model), tokens, size, self._progress))

    def stream(self, model: FHEModel, tokens: Tokens) -> Iterator[np.ndarray | None]:
        """Yield what `run` returns as soon as each is known. The caller shows the progress."""
        if self.backend == "simulate":
            return self._simulated(model, tokens)
        if self.backend == "openfhe":
            return self._on_openfhe(model, tokens, progress=False)
        return self._encrypted(self._connect(model), tokens, 1, progress=False)

    def profile(self, model: FHEModel, trace: PathLike) -> dict[str, Any]:
        """Describe the native back end's last input, and write its trace."""
        measured, program = self._connect(model)[1].last_measurement, model._server.program
        assert measured is not None
        write_trace(trace, program, measured)
        return {**summarise(program, measured), "trace": str(trace)}

    def _connect(self, model: FHEModel) -> tuple[Client, Server]:
        if self._sides is None:
            with self.timed("keygen"):
                self._sides = model.connect(threads=self.threads, progress=self._progress)
        return self._sides

    def _simulated(self, model: FHEModel, tokens: Tokens) -> Iterator[np.ndarray | None]:
        for seed, part in enumerate(tokens.batches(_SIMULATED_INPUTS)):
            with self.timed("evaluate"):
                results = model.simulate(part, seed=seed, threads=self.threads).results
            yield from results

    def _encrypted(
        self, sides: tuple[Client, Server], tokens: Tokens, size: int, progress: bool
    ) -> Iterator[np.ndarray | None]:
        client, server = sides
        for part in tokens.batches(size):
            with self.timed("encrypt"):
                request = client.encrypt(part)
            with self.timed("evaluate"):
                response = server.evaluate(request, progress=progress)
            with self.timed("decrypt"):
                results = client.decrypt(response).results
            if server.last_measurement is not None:
                self.facts["key_switches"] = server.last_measurement.key_switches
            yield from results

    def _on_openfhe(
        self, model: FHEModel, tokens: Tokens, progress: bool
    ) -> Iterator[np.ndarray | None]:
        client, server = model._client, model._server
        if self._session is None:
            with self.timed("keygen"):
                self._session = Session(server.program, self.threads, self._progress)
        for one in tokens.batches(1):
            with self.timed("encrypt"):
                request = self._session.encrypt(client.input_slots(one))
            with self.timed("evaluate"):
                response = self._session.evaluate(request, progress)
            with self.timed("decrypt"):
                results = client.wiring.gather(self._session.decrypt(response)[None])
            self.facts = self._session.facts()
            shape, normalize = client.wiring.results.shape, model.info.normalize
            yield from Outputs(results, shape, normalize=normalize).results
