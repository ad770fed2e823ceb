"""Our own runtime, with both sides in this process. The server still gets no secret key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fheformer.ir.features import Feature
from fheformer.runtime.backends.base import ClientBackend
from fheformer.runtime.base_client import BaseClient
from fheformer.runtime.client import Client
from fheformer.runtime.devices.choice import choose_device
from fheformer.runtime.execution.profile import summarise, write_trace
from fheformer.runtime.execution.stepper import Taps
from fheformer.runtime.server import Server, require_room
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ServerModel
from fheformer.system.paths import PathLike


class NativeBackend(ClientBackend):
    supports, gains_from_batches = frozenset(Feature), True

    client: Client
    server: Server
    taps: Callable[[BaseClient], Taps] | None = None  # for the registers that a comparison reads
    times_each = False  # as a Server does

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._device = choose_device(self.device, self.threads)

    def open(self, server_half: ServerModel | None, batches: int) -> None:
        assert server_half is not None
        machine: dict[str, Any] = {"threads": self.threads, "memory_limit": self.memory_limit}
        device = require_room(
            server_half, device=self._device, client_batches=max(batches, 1), **machine
        )
        # Toy parameters were allowed, or refused, as the model was opened.
        self.client = Client(self.client_half, threads=self.threads, allow_insecure=True)
        keys = self.client.generate_keys(progress=self.progress)
        self.server = Server(server_half, keys, device=device, **machine)
        self.server.times_each = self.times_each
        self.server.taps = {} if self.taps is None else self.taps(self.client)

    def evaluate(self, request: Request, progress: bool) -> Response:
        response = self.server.evaluate(request, progress=progress)
        self.facts.update(self.server.device.facts)
        self.notes = list(filter(None, [self.server.device.note]))
        if request.turn is None and self.server.last_measurement is not None:
            self.facts["key_switches"] = self.server.last_measurement.key_switches
        return response

    def profile(self, trace: PathLike) -> dict[str, Any]:
        """Describe the last batch, and write its trace."""
        program, measured = self.server.last_program, self.server.last_measurement
        assert measured is not None
        write_trace(trace, program, measured)
        summary = summarise(program, measured)
        if self.server.device.gpu is not None:
            summary["predicted_seconds_by_cores"] = {}
        return {**summary, "trace": str(trace)}
