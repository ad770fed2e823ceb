"""A session's back end whose server is a Ray cluster. The secret key stays in this process."""

from __future__ import annotations

from typing import Any

from fheformer.ir.features import Feature, compatible_with
from fheformer.runtime.backends.base import ClientBackend
from fheformer.runtime.client import Client
from fheformer.serve.cluster.driver import Cluster
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ServerModel


class ClusterBackend(ClientBackend):
    feature, supports, watched = Feature.RAY, compatible_with(Feature.RAY), True

    def __init__(self, address: str, threads: int | None, **options: Any) -> None:
        super().__init__(threads=threads, **options)
        self._cluster = Cluster(
            address, threads=threads, memory_limit=self.memory_limit, device=self.device
        )
        self.facts.update(self._cluster.machine)

    def batches_at_once(self, streamed: bool) -> int:
        return max(super().batches_at_once(streamed), self._cluster.workers)

    def open(self, server_half: ServerModel | None, batches: int) -> None:
        assert server_half is not None
        self._cluster.require_room(server_half)
        self.client = Client(self.client_half, allow_insecure=True)  # checked on opening
        keys = self.client.generate_keys(progress=self.progress)
        self._server = self._cluster.server(server_half, keys)

    def evaluate(self, request: Request, progress: bool) -> Response:
        response = self._server.evaluate(request, progress=progress)
        self.facts.update(self._cluster.machine)
        self.notes = self._cluster.notes
        if self._server.last_measurement is not None:
            self.facts["key_switches"] = self._server.last_measurement.key_switches
        return response

    def close(self) -> None:
        self._cluster.close()
