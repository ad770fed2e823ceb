"""Running a model from text to answers in one process, on the chosen back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.embedder import Tokens
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.model import FHEModel
from fheformer.runtime.backends.openfhe.library import load as load_openfhe
from fheformer.runtime.backends.openfhe.session import Session
from fheformer.runtime.client import Client
from fheformer.runtime.execution.profile import summarise, write_trace
from fheformer.runtime.generation.conversation import Conversation, EncryptedConversation
from fheformer.runtime.generation.simulation import SimulatedConversation
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.recovery import Answer, answers_by_batch, recover
from fheformer.runtime.server import Server, Taps
from fheformer.serve.cluster.driver import Cluster, ClusterServer, require_no_decoder
from fheformer.storage.messages import MOST_INPUTS, Request, Response
from fheformer.system.memory import parse_size
from fheformer.system.paths import PathLike
from fheformer.system.stopwatch import Stopwatch

BACKENDS = ("native", "simulate", "openfhe")
ONE_AT_A_TIME = "`backend='openfhe'` takes one input at a time: convert without `batch_size`"
NO_DECODERS = "`backend='openfhe'` runs no decoders: use native or simulate"
NO_TABLES = "`backend='openfhe'` has no look-up tables: use native, or `activation='poly'`"
NO_TFHE = (
    "`backend='openfhe'` has no TFHE: use native, or leave `output_type='label'` and `embeddings` "
    "server out"
)
_REQUEST_BYTES = 1 << 28  # of ciphertexts in memory at once, however many the inputs
_SIMULATED_INPUTS = 128  # between two reports of progress
_RECOVERED = (
    "An input out of range spoiled its batch. A simulation helped to find it, and the others ran "
    "again, encrypted."
)


class Runner(Stopwatch):
    """Serves one model. Makes its keys on first use, and adds up the time of each stage."""

    def __init__(
        self,
        backend: str,
        threads: int | None,
        progress: bool,
        memory_limit: int | str | None = None,
        ray: str | None = None,
        retry_spoiled: bool = False,
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"unknown `backend` {backend!r}: choose one of {', '.join(BACKENDS)}")
        if ray is not None and backend != "native":
            raise InputError("`ray` spreads encrypted work: use it with `backend='native'`")
        super().__init__()
        self.backend = backend
        self.kernel, self.threads = choose_kernel(), choose_threads(threads)
        if backend == "openfhe":
            load_openfhe(self.threads)  # before any minutes of conversion
        self.facts: dict[str, Any] = {}  # of a run, where they differ from the forecast
        self.notes: list[str] = []
        self.recovers = ray is None or retry_spoiled  # a cluster would see what was flagged
        self.spoiled_rows: set[int] = set()  # of the last `run`
        self._progress = progress
        self._memory_limit = memory_limit
        if memory_limit is not None:
            parse_size(memory_limit)
        self._sides: tuple[Client, Server | ClusterServer] | None = None
        self._session: Session | None = None
        self._cluster: Cluster | None = None
        if ray is not None:
            self._cluster = Cluster(ray, threads=threads, memory_limit=memory_limit)
            self.kernel, self.threads = self._cluster.kernel, self._cluster.threads

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()

    def run(self, model: FHEModel, tokens: Tokens) -> list[np.ndarray | None]:
        """Return each input's outputs, or None where it is out of range or spoiled."""
        if self.backend == "simulate":
            with self.timed("evaluate"):
                return model.simulate(tokens, threads=self.threads).results
        if self.backend == "openfhe":
            return list(self._on_openfhe(model, tokens, self._progress))
        batches = _REQUEST_BYTES // model.info.forecast.request_bytes
        answers = list(self._encrypted(model, tokens, batches, self._progress))
        self.spoiled_rows = {row for row, answer in enumerate(answers) if answer.spoiled}
        return [answer.values for answer in answers]

    def stream(self, model: FHEModel, tokens: Tokens) -> Iterator[Answer]:
        """Yield each input's answer as soon as it is known. The caller shows the progress."""
        if self.backend == "simulate":
            return map(Answer, self._simulated(model, tokens))
        if self.backend == "openfhe":
            return map(Answer, self._on_openfhe(model, tokens, progress=False))
        self._connect(model)  # whose bar comes before the caller's
        return self._encrypted(model, tokens, 1, self._progress and model.info.batch_size > 1)

    def conversation(self, model: FHEModel) -> Conversation:
        """Return a decoder's server, to take turns with."""
        if self.backend == "openfhe":
            raise InputError(NO_DECODERS)
        if self.backend == "simulate":
            return SimulatedConversation(model._client, model._server.programs)
        client, server = self._connect(model)

        def evaluate(request: Request) -> Response:
            with self.timed("evaluate"):
                return server.evaluate(request, progress=self._progress)

        return EncryptedConversation(client, evaluate, watched=False)

    def tap(self, model: FHEModel, taps: Callable[[Client], Taps]) -> None:
        """Have the native back end show some of its registers as it runs."""
        client, server = self._connect(model)
        assert isinstance(server, Server)
        server._taps = taps(client)

    def profile(self, model: FHEModel, trace: PathLike) -> dict[str, Any]:
        """Describe the native back end's last input, and write its trace."""
        server, program = self._connect(model)[1], model._server.program
        measured = server.last_measurement
        assert measured is not None
        write_trace(trace, program, measured)
        return {**summarise(program, measured), "trace": str(trace)}

    def _connect(self, model: FHEModel, batches: int = 1) -> tuple[Client, Server | ClusterServer]:
        if self._sides is not None:
            return self._sides
        with self.timed("keygen"):
            if self._cluster is None:
                self._sides = model.connect(
                    threads=self.threads,
                    memory_limit=self._memory_limit,
                    progress=self._progress,
                    batches=batches,
                )
            else:
                require_no_decoder(model.info)
                client = Client(model._client, allow_insecure=True)
                keys = client.generate_keys(progress=self._progress)
                self._sides = client, self._cluster.server(model._server, keys)
        return self._sides

    def _simulated(self, model: FHEModel, tokens: Tokens) -> Iterator[np.ndarray | None]:
        size = max(_SIMULATED_INPUTS, 2 * model.info.batch_size)
        for seed, part in enumerate(tokens.batches(size)):
            with self.timed("evaluate"):
                results = model.simulate(part, seed=seed, threads=self.threads).results
            yield from results

    def _encrypted(
        self, model: FHEModel, tokens: Tokens, batches: int, progress: bool
    ) -> Iterator[Answer]:
        """In requests of so many batches, or of one for each worker if that is more."""
        size, workers = model.info.batch_size, 1 if self._cluster is None else self._cluster.workers
        answer = partial(self._answer, model, progress)

        def recovered(batch: Tokens) -> list[np.ndarray | None]:
            self.notes = [_RECOVERED]
            return recover(batch, answer, model.simulate)

        recovery = recovered if self.recovers else None
        for part in tokens.batches(min(max(batches, workers, 1) * size, MOST_INPUTS)):
            yield from answers_by_batch(part, answer(part), size, recovery)

    def _answer(self, model: FHEModel, progress: bool, tokens: Tokens) -> Outputs:
        client, server = self._connect(model, -(-len(tokens.input_ids) // model.info.batch_size))
        with self.timed("encrypt"):
            request = client.encrypt(tokens)
        with self.timed("evaluate"):
            response = server.evaluate(request, progress=progress)
        if server.last_measurement is not None:
            self.facts["key_switches"] = server.last_measurement.key_switches
        with self.timed("decrypt"):
            return client.decrypt(response, request=request)

    def _on_openfhe(
        self, model: FHEModel, tokens: Tokens, progress: bool
    ) -> Iterator[np.ndarray | None]:
        client, server = model._client, model._server
        if model.info.batch_size > 1:
            raise InputError(ONE_AT_A_TIME)
        if server.stages:
            raise InputError(NO_DECODERS)
        if model.info.forecast.look_ups:
            raise InputError(NO_TABLES)
        if client.wiring.decides or not client.embedder.width:
            raise InputError(NO_TFHE)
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
            yield from Outputs(results, client.wiring.results.shape, info=model.info).results
