"""What runs on a worker. Its methods are all that the driver can send: no secret key fits them."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

from fheformer.errors import ClusterError, FHEFormerError, FormatError, MemoryLimitError
from fheformer.ir.native import choose_kernel
from fheformer.runtime.devices.choice import CPU, choose_device
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.server import Server, require_room
from fheformer.serve.cluster.transfers import ArrivingModel
from fheformer.storage.keys import ArrivingKeys, EvaluationKeys, KeyFile
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ServerModel


class Worker:
    """A Ray actor. `call` runs one method at a time, and `poll` answers meanwhile."""

    def __init__(self, threads: int, memory_limit: int | str | None) -> None:
        self._machine: dict[str, Any] = {"threads": threads, "memory_limit": memory_limit}
        self._device = CPU
        self._model: ServerModel | None = None
        self._keys: dict[Hashable, EvaluationKeys] = {}
        self._arriving: Any = None
        # Only the last one is kept, since each holds on to its working memory.
        self._servers: dict[Hashable, Server] = {}
        self._progress, self._stopped = (-1, 0.0), -1

    def call(self, method: str, *arguments: Any) -> Any:
        """An error is returned, as Ray would wrap a raised one in a traceback."""
        try:
            return getattr(self, method)(*arguments)
        except FHEFormerError as error:
            return type(error)(*error.args)
        except MemoryError:
            return MemoryLimitError("a worker ran out of memory: give a lower `memory_limit`")
        except Exception as error:
            return ClusterError(f"a worker failed with {type(error).__name__}: report this bug")

    def poll(self, serial: int, stop: bool) -> float:
        """Return the share done of that evaluation, which may not have begun yet."""
        if stop:
            self._stopped = serial
        current, share = self._progress
        return share if current == serial else 0.0

    def open(self, device: str) -> None:
        self._device = choose_device(device, self._machine["threads"])

    def describe(self) -> tuple[dict[str, Any], str | None]:
        """Return what a report says of where the last batch ran, and why not on the GPU."""
        device = next((server.device for server in self._servers.values()), self._device)
        threads = self._machine["threads"]
        return {"kernel": choose_kernel(), "threads": threads, **device.facts}, device.note

    def begin_model(self, outline: bytes, sizes: list[int]) -> None:
        self._model, self._servers = None, {}
        self._arriving = ArrivingModel(outline, sizes)

    def require_room(self, key_sets: int, gpu_share: float) -> None:
        assert self._model is not None
        device = replace(self._device, share=gpu_share)
        require_room(self._model, device=device, key_sets=key_sets, **self._machine)

    def begin_keys(self, described: KeyFile) -> None:
        self._servers = {}
        self._arriving = ArrivingKeys(described, self._machine["threads"])

    def add(self, piece: bytes) -> None:
        try:
            self._arriving.add(piece)
        except ValueError as error:
            raise FormatError(f"the keys are damaged ({error}): make them again") from error

    def end_model(self) -> None:
        self._model, self._arriving = self._arriving.finish(), None

    def end_keys(self, name: Hashable) -> None:
        self._keys[name], self._arriving = self._arriving.finish(), None

    def keep_keys(self, names: Collection[Hashable]) -> None:
        self._keys = {name: keys for name, keys in self._keys.items() if name in names}
        self._servers = {name: server for name, server in self._servers.items() if name in names}
        self._arriving = None

    def evaluate(
        self, serial: int, name: Hashable, request: Request
    ) -> tuple[Response, Measurement | None]:
        def report(share: float) -> None:
            self._progress = serial, share
            if self._stopped == serial:
                raise ClusterError("the evaluation was stopped")

        if name not in self._servers:
            assert self._model is not None
            self._servers = {}
            keys, device = self._keys[name], self._device.forgiving()
            self._servers[name] = Server(self._model, keys, device=device, **self._machine)
        server = self._servers[name]
        return server.evaluate(request, progress=report), server.last_measurement
