"""The side that holds the weights and computes on what it cannot read."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

from fheformer import _native
from fheformer.errors import FHEFormerError, FormatError
from fheformer.ir.native import choose_threads, make_context
from fheformer.ir.stages import START, route_name
from fheformer.runtime.devices.choice import Device, choose_device
from fheformer.runtime.devices.rehearsal import fitted
from fheformer.runtime.execution.caches import Caches, LatestCaches, State
from fheformer.runtime.execution.footprints import batch_bytes, client_bytes, loading_bytes
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.runtime.execution.routes import Route, plan_routes
from fheformer.runtime.execution.stepper import Inputs, Stepper, Taps
from fheformer.storage.keys import EvaluationKeys, KeyFile
from fheformer.storage.messages import Request, RequestFile, Response, Turn
from fheformer.storage.model_files import ServerModel
from fheformer.storage.model_folders import BothHalves
from fheformer.system.forks import ProcessLock, require_process
from fheformer.system.paths import PathLike
from fheformer.system.progress import Advance, Progress, progress_bar
from fheformer.system.sharing import Shared


class Server(Shared):
    """The side that evaluates one client's requests, from that client's evaluation keys alone."""

    _instead_of_pickling = "open another from the model's folder and the keys' file"

    def __init__(
        self,
        model: ServerModel,
        keys: EvaluationKeys | PathLike,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        device: str | Device = "auto",
    ) -> None:
        self.info = model.info
        self.last_measurement: Measurement | None = None  # of the last batch
        self.last_program = model.stages.start  # that it ran
        self.last_resumed = 0.0  # the share of the last request's work that was found done
        self.last_spilled = 0  # the bytes that it moved to disk for want of memory
        self.taps: Taps = {}  # of a first batch
        self.times_each = False  # wait for a GPU after every instruction, so that its time is right
        self._threads = choose_threads(threads)
        self.device = fitted(choose_device(device, self._threads), model, self._threads)
        self._lock = ProcessLock()
        self._cached, self._caches = model.stages.cached, LatestCaches()
        coming = batch_bytes(model.info)
        if not isinstance(keys, EvaluationKeys):
            (described := KeyFile.read(keys)).require_fit(model.info)
            coming += loading_bytes(described.recipe, described.specs)
        self._routes, self._budget = plan_routes(model, self._threads, memory_limit)
        self._budget.room(coming)
        self._keys = keys if isinstance(keys, EvaluationKeys) else EvaluationKeys.load(keys)
        self._key_id, self._executors = self._keys.key_id, self._make_executors()

    def __repr__(self) -> str:
        place = f"device={self.device.facts['device']!r}, threads={self._threads}"
        return f"Server({self.info.summary}, key_id={self._key_id!r}, {place})"

    @classmethod
    def from_pretrained(
        cls,
        folder: PathLike | BothHalves,
        keys: EvaluationKeys | PathLike,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        device: str = "auto",
        **hub_options: Any,
    ) -> Server:
        """Open the server's half of a converted model, for one client.

        Args:
            folder: A converted folder, its server half, a hub id or an `FHEModel`.
            keys: The client's evaluation keys, or their file.
            threads: How many threads to use. The default is one for each core.
            memory_limit: A bound on the whole process, in bytes or as in "16GiB". The default is
                what is free. Ciphertexts that do not fit wait on disk.
            device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large
                enough.
            **hub_options: The hub's `revision`, `token`, `cache_dir` and `local_files_only`.

        Returns:
            The server.

        Raises:
            FormatError: The model or the keys are damaged, or do not fit each other.
            MemoryLimitError: The keys and the weights do not fit in the memory.
            DeviceError: The GPU that was named cannot be used.
        """
        model = ServerModel.load(folder, **hub_options)
        return cls(model, keys, threads=threads, memory_limit=memory_limit, device=device)

    def evaluate(
        self,
        request: Request,
        *,
        progress: Progress = True,
        resume: PathLike | None = None,
        caches: Caches | None = None,
    ) -> Response:
        """Run the model on each encrypted input. Ctrl-C stops it, and the server stays usable.

        Args:
            request: What the client's `encrypt` returned.
            progress: Whether to show a progress bar, or a function that hears the share that is
                done. An error that this function raises stops the evaluation.
            resume: A folder that keeps each finished layer and batch, from which a later call goes
                on. Delete it once the response is safe.
            caches: A store for a decoder's conversations. Without it, the latest few stay in
                memory.

        Returns:
            The encrypted answers.

        Raises:
            FormatError: The request is damaged, or is for another key or model.
        """
        Request.require(request, self.info.model_id, self._key_id)
        groups = request.ciphertexts
        coming = len(groups) * self.info.forecast.response_bytes
        with (
            nullcontext() if resume is None else ProgressFolder.locked(resume) as folder,
            closing(self._answers(request, groups, coming, progress, folder, caches)) as answered,
        ):
            answers = [answer for _, answer in answered]
        return Response.to(request, answers)

    def evaluate_file(
        self, request: RequestFile, output: PathLike, folder: ProgressFolder, progress: Progress
    ) -> None:
        """As `evaluate`, from file to file, with one batch of either in memory at a time."""
        Request.require(request.outline, self.info.model_id, self._key_id)
        groups, coming = request.batches(), batch_bytes(self.info)
        with closing(self._answers(request.outline, groups, coming, progress, folder)) as answered:
            sizes = [(batch, list(map(len, answer))) for batch, answer in answered]

        def blobs() -> Iterator[bytes]:
            for batch, expected in sizes:
                if list(map(len, stored := folder.answer(batch) or [])) != expected:
                    raise FormatError(f"a batch in {folder.path} was damaged: evaluate again")
                yield from stored

        Response.write(output, request, [each for _, each in sizes], blobs())

    def _make_executors(self) -> dict[Route, _native.Executor]:
        context = make_context(self.info.recipe, self._threads, self.device.gpu)
        executors: dict[Route, _native.Executor] = {}
        try:
            for route in self._routes.values():
                sibling = next(iter(executors.values()), None)  # which shares its tables
                executors[route] = _native.Executor(
                    context, route.compiled, self._keys.handle, sibling
                )
        except ValueError as error:
            raise FormatError(f"{error}: make the keys again, for this model") from error
        except _native.DeviceFault as fault:
            self.device = self.device.after(fault)
            return self._make_executors()
        return executors

    def _answers(
        self,
        request: Request,
        groups: Iterable[list[bytes]],
        coming: int,
        progress: Progress,
        folder: ProgressFolder | None,
        caches: Caches | None = None,
    ) -> Generator[tuple[Batch, list[bytes]], None, None]:
        """Yield each batch's answer, from `folder` or into it. The caller takes `coming` bytes."""
        turn, routes, caches = request.turn, self._routes_of(request), caches or self._caches
        batches: Iterable[tuple[Batch, list[bytes]]]
        batches = ((Batch.of(n, group, request), group) for n, group in enumerate(groups))
        # Outside a turn all batches take one route, and there may be thousands.
        distinct, rounds = (routes, 1) if turn else (routes[:1], len(routes))
        work = [each for route in distinct for each in route.work]
        whole, steps_before = rounds * sum(work) or 1, 0
        with (
            self._lock.here(),
            self._budget.spending(coming, max(route.plan.most for route in routes)) as room,
            progress_bar("Evaluating", work, progress, rounds) as advance,
        ):
            self.last_resumed, self.last_spilled = 0.0, 0
            # Within a turn each batch needs the state that the last one left.
            usable, state = len(routes), State()
            if turn:
                batches = list(batches)
                found = folder and folder.last_state([batch for batch, _ in batches])
                usable, state = found or (0, _cache_before(turn, caches))
            for (batch, group), route in zip(batches, routes, strict=True):
                report = partial(_report, advance, steps_before, os.getpid())
                answer = folder.answer(batch) if folder and batch.number < usable else None
                if answer is not None and len(answer) == route.program.answers:
                    report(resumed := len(route.work), skipped=True)
                else:
                    inputs = group, route.carried(state)
                    answer, kept, resumed = self._run(route, batch, inputs, room, folder, report)
                    if turn:
                        state = {**state, **kept}
                        if folder:
                            folder.save_state(batch, state)
                steps_before += len(route.work)
                self.last_resumed += sum(route.work[:resumed]) / whole
                yield batch, answer
            if turn:
                cache = {name: blob for name, blob in state.items() if name in self._cached}
                caches.store(turn.conversation, turn.number, cache)

    def _routes_of(self, request: Request) -> list[Route]:
        """Return each batch's route."""
        request.require_batches(self.info.batch_size)
        request.require_turn(self.info.max_length)
        if (turn := request.turn) is None:
            return [self._routes[START]] * len(request.ciphertexts)
        if route_name(first=False) not in self._routes:
            raise FormatError("the request is damaged (only a decoder takes turns): encrypt again")
        numbers = range(turn.number, turn.number + len(request.ciphertexts))
        return [self._routes[route_name(not number, turn.picks)] for number in numbers]

    def _run(
        self,
        route: Route,
        batch: Batch,
        inputs: Inputs,
        room: int,
        folder: ProgressFolder | None,
        report: Advance,
    ) -> tuple[list[bytes], State, int]:
        """Return one batch's answer, what it keeps, and how many instructions were found done."""
        taps = self.taps if route is self._routes[START] else {}
        waits = self.times_each and self.device.gpu is not None
        try:
            with closing(Stepper(self._executors[route], route, inputs, room, folder)) as stepper:
                answer, kept = stepper.run(batch, taps, report, waits)
                seconds, key_switches, work, spans = stepper.evaluation.measurement()
        except _native.DeviceFault as fault:
            self.device = self.device.after(fault)
            self._executors = self._make_executors()
            return self._run(route, batch, inputs, room, folder, report)
        except FHEFormerError:
            raise
        except ValueError as error:
            raise FormatError(f"the request is damaged ({error}): encrypt again") from error
        if folder:
            folder.save_answer(batch, answer)
        self.last_measurement = Measurement(seconds, key_switches, self._threads, work, spans)
        self.last_program = route.program
        self.last_spilled += stepper.spill.written
        return answer, kept, stepper.start


def _cache_before(turn: Turn, caches: Caches) -> State:
    cache = caches.load(turn.conversation, turn.number - 1) if turn.number else {}
    if cache is None:
        raise FormatError("the server no longer holds this conversation: send its prompt again")
    return cache


def _report(advance: Advance, before: int, process: int, done: int, skipped: bool = False) -> None:
    advance(before + done, skipped)
    require_process(process)


def require_room(
    model: ServerModel,
    *,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    device: str | Device = "auto",
    client_batches: int = 0,
    key_sets: int = 1,
) -> Device:
    """Refuse what a Server in this process would, before there are any keys, or return its device.

    With `client_batches`, a Client here makes the keys, and then requests of so many batches.
    """
    info, threads = model.info, choose_threads(threads)
    device = fitted(choose_device(device, threads), model, threads, key_sets)
    if client_batches:
        coming = client_bytes(info, client_batches)
    else:
        coming = loading_bytes(info.recipe, info.forecast.key_specs)
    # The routes are held, as a Server holds them, while the process is measured.
    _routes, budget = plan_routes(model, threads, memory_limit)
    budget.room(batch_bytes(info) + coming)
    return device
