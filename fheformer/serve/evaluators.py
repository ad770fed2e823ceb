"""Where a server's jobs are evaluated: in its own process, or on a Ray cluster."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fheformer.errors import FHEFormerError, FormatError, InputError, MemoryLimitError, ServiceError
from fheformer.ir.native import choose_kernel
from fheformer.runtime.server import Server, require_room
from fheformer.serve.cache_store import CacheStore, OwnCaches
from fheformer.serve.cluster.driver import Cluster, ClusterServer
from fheformer.serve.cluster.transfers import DamagedKeys, KeySource
from fheformer.serve.folder import Name
from fheformer.serve.job_store import Job
from fheformer.serve.key_store import KeyStore
from fheformer.serve.limits import Limits
from fheformer.storage.keys import EvaluationKeys, KeyFile
from fheformer.storage.messages import Request, Response
from fheformer.storage.model_files import ServerModel
from fheformer.storage.model_info import ModelInfo
from fheformer.system.memory import parse_size, require_memory, resident_memory

_STORED = "the stored set of keys"
_log = logging.getLogger("fheformer.serve")


def key_capacity(info: ModelInfo, limits: Limits) -> int:
    """Return how many sets of keys a process may hold."""
    one_set = info.forecast.key_memory_bytes / 2**30
    if limits.key_memory_gib < one_set:
        raise InputError(f"one client's keys take {one_set:.2g} GiB: raise `key_memory_gib`")
    return int(limits.key_memory_gib / one_set)


class LocalEvaluator:
    """One job at a time, on all the cores."""

    slots = 1

    def __init__(
        self,
        model: ServerModel,
        keys: KeyStore,
        caches: CacheStore,
        capacity: int,
        threads: int,
        memory_limit: int | str | None,
        device: str,
    ) -> None:
        self._model, self._keys, self._caches, self._capacity = model, keys, caches, capacity
        self._machine: dict[str, Any] = {"threads": threads, "memory_limit": memory_limit}
        self._loaded: dict[Name, EvaluationKeys] = {}  # the last one used comes last
        # The last one, if it is on a GPU: the weights and tables that it put there serve again.
        self._servers: dict[Name, Server] = {}
        forecast = model.info.forecast
        working = forecast.least_memory_bytes or forecast.working_memory_bytes
        needed = capacity * forecast.key_memory_bytes + working
        require_memory(needed, "serving this model with that `key_memory_gib`")
        needed += resident_memory()
        if memory_limit is not None and parse_size(memory_limit) < needed:
            raise MemoryLimitError(
                f"serving this model needs over {needed / 2**30:.2g} GiB: raise `memory_limit`, or "
                "lower `key_memory_gib`"
            )
        # Too little room would fail every job.
        self._device = require_room(model, device=device, key_sets=capacity, **self._machine)
        self.machine = {"kernel": choose_kernel(), "threads": threads, **self._device.facts}

    @property
    def key_sets(self) -> int:
        return len(self._loaded)

    def tidy(self) -> None:
        """Call this between jobs."""
        self._loaded = {name: keys for name, keys in self._loaded.items() if self._keys.has(name)}
        self._servers = {name: s for name, s in self._servers.items() if name in self._loaded}

    def evaluate(self, job: Job, request: Request, report: Callable[[float], None]) -> Response:
        self.tidy()
        name = Name(job.name.owner, request.key_id)
        path, keys = self._keys.use(name), self._loaded.pop(name, None)
        server, self._servers = self._servers.get(name), {}
        while len(self._loaded) >= self._capacity:  # first, so that the limit holds while loading
            del self._loaded[next(iter(self._loaded))]
        try:
            self._loaded[name] = keys = keys or EvaluationKeys.load(path, _STORED)
        except FormatError as error:
            raise _drop_damaged(self._keys, name) from error
        if server is None or server.device.gpu is None:
            server = Server(self._model, keys, device=self._device.forgiving(), **self._machine)
        if server.device.gpu is not None:
            self._servers[name] = server
        caches = OwnCaches(self._caches, job.name.owner, request)
        response = _resumed(partial(server.evaluate, request, progress=report, caches=caches), job)
        self.machine.update(server.device.facts)
        return response


class ClusterEvaluator:
    """As many jobs as there are workers. Keys go from their files to the workers unopened."""

    def __init__(self, model: ServerModel, keys: KeyStore, capacity: int, cluster: Cluster) -> None:
        self._model, self._keys, self._cluster = model, keys, cluster
        cluster.hold_keys(capacity, keys.has)
        cluster.require_room(model)  # or every job would fail

    @property
    def machine(self) -> dict[str, Any]:
        return self._cluster.machine

    @property
    def slots(self) -> int:
        return self._cluster.workers

    @property
    def key_sets(self) -> int:
        return self._cluster.key_sets

    def tidy(self) -> None:
        """The workers drop deleted keys by themselves."""

    def evaluate(self, job: Job, request: Request, report: Callable[[float], None]) -> Response:
        name = Name(job.name.owner, request.key_id)
        described = KeyFile.read(self._keys.use(name), _STORED)
        keys = KeySource(name, described, lambda: KeyFile.blobs(self._keys.use(name), _STORED))
        server = ClusterServer(self._cluster, self._model, keys)
        try:
            return _resumed(partial(server.evaluate, request, progress=report), job)
        except DamagedKeys as error:
            raise _drop_damaged(self._keys, name) from error


def _resumed(evaluate: Callable[..., Response], job: Job) -> Response:
    try:
        return evaluate(resume=job.resume)
    except FHEFormerError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        # Waiting for room that may never come would hold up every other job.
        _log.error("Cannot keep a job's progress, and will run it without: %s", error)
    shutil.rmtree(job.resume, ignore_errors=True)
    return evaluate()


def _drop_damaged(keys: KeyStore, name: Name) -> FormatError:
    with suppress(ServiceError):  # another job found it first
        keys.delete(name)
    return FormatError("the server's copy of your keys was damaged: ask again")
