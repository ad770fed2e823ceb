"""One model's server, apart from HTTP: its state on disk, and the threads that work on it."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from fheformer.errors import FormatError, InputError
from fheformer.ir.features import Feature, features_of, require_compatible
from fheformer.ir.native import choose_threads
from fheformer.runtime.remote.protocol import MODEL_FILES
from fheformer.serve.cache_store import CacheStore
from fheformer.serve.cluster.driver import Cluster
from fheformer.serve.evaluators import ClusterEvaluator, LocalEvaluator, key_capacity
from fheformer.serve.job_store import JobStore
from fheformer.serve.key_store import KeyStore
from fheformer.serve.limits import Limits
from fheformer.serve.metrics import Metrics
from fheformer.serve.worker import Worker
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.storage.model_folders import find_half
from fheformer.storage.model_identity import checked_id
from fheformer.system.drafts import require_space
from fheformer.system.locks import locked_folder
from fheformer.system.memory import format_size, parse_size
from fheformer.system.paths import PathLike, state_home, user_path

_SWEEP_SECONDS = 60.0


class Service:
    def __init__(
        self,
        folder: PathLike,
        state_dir: PathLike | None,
        limits: Limits,
        threads: int | None,
        memory_limit: int | str | None = None,
        ray: str | None = None,
        device: str = "auto",
    ) -> None:
        if memory_limit is not None:
            parse_size(memory_limit)
        model = ServerModel.load(folder)
        if ClientModel.load(folder).info.model_id != model.info.model_id:
            raise FormatError("the two halves come from different conversions: convert again")
        self.info, self.limits, self.metrics = model.info, limits, Metrics()
        self.checked_id = checked_id(folder)
        cores = choose_threads(threads)
        self.state_dir = (
            state_home() / self.info.model_id if state_dir is None else user_path(state_dir)
        )
        with ExitStack() as stack:
            # Held open, so that converting into the folder again cannot change what is served.
            client = find_half(folder, "client").parent
            self.model_files = {n: stack.enter_context(open(client / n, "rb")) for n in MODEL_FILES}
            self._open_state(stack, inherits=state_dir is None)
            sets = key_capacity(self.info, limits)
            evaluator: LocalEvaluator | ClusterEvaluator
            if ray is None:
                stores = self.keys, self.caches
                evaluator = LocalEvaluator(model, *stores, sets, cores, memory_limit, device)
            else:
                require_compatible({Feature.RAY, *features_of(vars(self.info))})
                cluster = Cluster(ray, threads=threads, memory_limit=memory_limit, device=device)
                stack.callback(cluster.close)
                evaluator = ClusterEvaluator(model, self.keys, sets, cluster)
            self.evaluator = evaluator
            self.worker = Worker(self.info.model_id, evaluator, self.jobs, self.metrics)
            self._held = stack.pop_all()
        one_set = self.info.forecast.key_memory_bytes
        self.metrics.key_memory.set_function(lambda: evaluator.key_sets * one_set)
        self.metrics.queue.set_function(self.jobs.__len__)
        self.metrics.key_sets.set_function(self.keys.__len__)

    @contextmanager
    def running(self) -> Iterator[None]:
        stopping = threading.Event()
        sweeper = threading.Thread(target=self._sweep, args=(stopping,), daemon=True)
        with self._held:
            self.worker.start()
            sweeper.start()
            try:
                yield
            finally:
                stopping.set()
                self.worker.stop()
                sweeper.join()

    @property
    def problem(self) -> str | None:
        """What `/health` reports."""
        return self.worker.problem or self._lack_of_room()

    def _lack_of_room(self) -> str | None:
        needed = self.keys.largest + self.info.forecast.request_bytes
        try:
            require_space(self.state_dir, needed, "uploads")
            # A quota or a limit on a file's size shows only in a write. This one takes a block.
            with tempfile.TemporaryFile(dir=self.state_dir) as probe:
                os.pwrite(probe.fileno(), b"\0", self.keys.largest - 1)
        except (InputError, OSError):
            return f"no room for uploads: a new client needs {format_size(needed)} of disk"
        return None

    def close(self) -> None:
        """Free the state folder and the cluster, as the end of `running` does too."""
        self._held.close()

    def _open_state(self, stack: ExitStack, inherits: bool) -> None:
        """A new folder that `inherits` starts with the keys of this user's other models."""
        try:
            stack.enter_context(locked_folder(self.state_dir, wait=False))
            is_new = not (self.state_dir / "keys").exists()
            others = list(self.state_dir.parent.glob("*/keys")) if inherits and is_new else []
            self.keys = KeyStore(self.state_dir / "keys", self.info, self.limits)
            for other in others:
                self.keys.adopt(other)
            self.caches = CacheStore(self.state_dir / "caches", self.limits)
            self.jobs = JobStore(self.state_dir / "jobs", self.info, self.limits)
        except OSError as error:
            cause = (
                "another server uses it" if isinstance(error, BlockingIOError) else error.strerror
            )
            raise InputError(
                f"cannot keep state in {self.state_dir}: {cause}; choose another `state_dir`"
            ) from error

    def _sweep(self, stopping: threading.Event) -> None:
        shortest = min(self.limits.key_days * 86400, self.limits.result_hours * 3600)
        while not stopping.wait(min(max(shortest / 4, 0.1), _SWEEP_SECONDS)):
            with suppress(OSError):  # the next sweep tries again
                self.jobs.expire()
                self.caches.expire()
                self.keys.expire(self.jobs.keys_in_use())
