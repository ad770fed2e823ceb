"""The side that holds the weights and computes on what it cannot read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from functools import partial
from itertools import starmap

from fheformer import _native
from fheformer.errors import FHEFormerError, FormatError
from fheformer.ir.native import choose_threads, make_context
from fheformer.ir.stages import START, route_name
from fheformer.runtime.execution.caches import Caches, LatestCaches, State
from fheformer.runtime.execution.footprints import batch_bytes, client_bytes, loading_bytes
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.runtime.execution.routes import plan_routes
from fheformer.runtime.execution.spill_file import SpillFile
from fheformer.runtime.execution.spill_plan import limb_bytes
from fheformer.runtime.execution.stepper import Stepper
from fheformer.storage.keys import EvaluationKeys, KeyFile
from fheformer.storage.messages import Request, RequestFile, Response, Turn
from fheformer.storage.model_files import ServerModel
from fheformer.system.forks import ProcessLock, require_process
from fheformer.system.paths import PathLike
from fheformer.system.progress import Advance, Progress, progress_bar

Taps = Mapping[int, Mapping[int, Callable[[bytes], None]]]


class Server:
    """Evaluates one client's requests, from that client's evaluation keys alone.

    `memory_limit`, such as "16GiB", bounds the whole process. It defaults to what is free, and the
    ciphertexts that do not fit wait on disk.
    """

    def __init__(
        self,
        model: ServerModel,
        keys: EvaluationKeys | PathLike,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.info = model.info
        self.last_measurement: Measurement | None = None  # of the last batch
        self.last_program = model.stages.start  # that it ran
        self.last_resumed = 0.0  # the share of the last request's work that was found done
        self.last_spilled = 0  # the bytes that it moved to disk for want of memory
        # For a comparison: so many instructions into a first batch, a function gets its register.
        self.taps: Taps = {}
        self._context = context = make_context(model.info.recipe, threads)
        self._limb, self._lock = limb_bytes(model.info.recipe.log_degree), ProcessLock()
        self._cached, self._caches = model.stages.cached, LatestCaches()
        coming = batch_bytes(model.info)
        if not isinstance(keys, EvaluationKeys):
            (described := KeyFile.read(keys)).require_fit(model.info)
            coming += loading_bytes(described.recipe, described.specs)
        self._routes, self._budget = plan_routes(model, context.threads, memory_limit)
        self._budget.room(coming)
        keys = keys if isinstance(keys, EvaluationKeys) else EvaluationKeys.load(keys)
        self._key_id, self._executors = keys.key_id, dict[str, _native.Executor]()
        try:
            for name, route in self._routes.items():
                sibling = next(iter(self._executors.values()), None)  # which shares its tables
                self._executors[name] = _native.Executor(
                    context, route.compiled, keys.handle, sibling
                )
        except ValueError as error:
            raise FormatError(f"{error}: make the keys again, for this model") from error

    @classmethod
    def from_pretrained(
        cls,
        folder: PathLike,
        keys: EvaluationKeys | PathLike,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: PathLike | None = None,
        local_files_only: bool = False,
    ) -> Server:
        """Open a converted folder, its server half or a hub id, with the keys or their file."""
        model = ServerModel.load(
            folder,
            revision=revision,
            token=token,
            cache_dir=cache_dir,
            local_files_only=local_files_only,
        )
        return cls(model, keys, threads=threads, memory_limit=memory_limit)

    def evaluate(
        self,
        request: Request,
        *,
        progress: Progress = True,
        resume: PathLike | None = None,
        caches: Caches | None = None,
    ) -> Response:
        """Run the model on each encrypted input. Ctrl-C stops it, and the server stays usable.

        `progress` may be a function of the share done, and an error that it raises stops it too.
        `resume` is a folder that keeps each finished layer and batch, and a later call goes on from
        them. Pass it to `discard_progress` once the response is safe.
        `caches` keeps a decoder's conversations. Without it, the latest few stay in memory.
        """
        Request.require(request, self.info.model_id, self._key_id)
        answers: list[list[bytes]] = []
        with nullcontext() if resume is None else ProgressFolder.locked(resume) as folder:
            self._answer(request, request.ciphertexts, progress, folder, answers, caches)
        return Response.to(request, answers)

    def evaluate_file(
        self, request: RequestFile, output: PathLike, folder: ProgressFolder, progress: Progress
    ) -> None:
        """As `evaluate`, from file to file, with one batch of either in memory at a time."""
        Request.require(request.outline, self.info.model_id, self._key_id)
        sizes = self._answer(request.outline, request.batches(), progress, folder, None)

        def blobs() -> Iterator[bytes]:
            for batch, expected in sizes:
                if list(map(len, stored := folder.answer(batch) or [])) != expected:
                    raise FormatError(f"a batch in {folder.path} was damaged: evaluate again")
                yield from stored

        Response.write(output, request, [each for _, each in sizes], blobs())

    def _answer(
        self,
        request: Request,
        groups: Iterable[list[bytes]],
        progress: Progress,
        folder: ProgressFolder | None,
        answers: list[list[bytes]] | None,
        caches: Caches | None = None,
    ) -> list[tuple[Batch, list[int]]]:
        """Put each batch's answer in `folder` and in `answers`, and return its sizes."""
        turn, names, caches = request.turn, self._route_names(request), caches or self._caches
        routes = [self._routes[name] for name in names]
        work = [each for route in routes[: None if turn else 1] for each in route.work]
        responses = len(names) * self.info.forecast.response_bytes
        coming = batch_bytes(self.info) if answers is None else responses
        batches: Iterable[tuple[Batch, list[bytes]]]
        batches = ((Batch.of(n, group, request), group) for n, group in enumerate(groups))
        sizes, before, whole = [], 0, sum(sum(route.work) for route in routes) or 1
        with (
            self._lock.here(),
            self._budget.spending(coming, max(route.plan.peak for route in routes)) as room,
            progress_bar("Evaluating", work, progress, 1 if turn else len(names)) as advance,
        ):
            self.last_resumed, self.last_spilled = 0.0, 0
            # Within a turn each batch needs the state that the last one left.
            usable, state = len(names), State()
            if turn:
                batches = list(batches)
                found = folder and folder.last_state([batch for batch, _ in batches])
                usable, state = found or (0, _cache_before(turn, caches))
            for (batch, group), name, route in zip(batches, names, routes, strict=True):
                answer = folder.answer(batch) if folder and batch.number < usable else None
                if answer is not None and len(answer) == route.program.answers:
                    advance(before + (start := len(route.work)), skipped=True)
                else:
                    report = partial(_report, advance, before, os.getpid())
                    answer, kept, start = self._run(name, batch, group, state, room, folder, report)
                    state = {**state, **kept} if turn else state
                    if folder and turn:
                        folder.save_state(batch, state)
                before += len(route.work)
                self.last_resumed += sum(route.work[:start]) / whole
                sizes.append((batch, list(map(len, answer))))
                if answers is not None:
                    answers.append(answer)
            if turn:
                cache = {name: blob for name, blob in state.items() if name in self._cached}
                caches.store(turn.conversation, turn.number, cache)
        return sizes

    def _route_names(self, request: Request) -> list[str]:
        """Return each batch's route."""
        request.require_batches(self.info.batch_size)
        request.require_turn(self.info.max_length)
        if (turn := request.turn) is None:
            return [START] * len(request.ciphertexts)
        if route_name(first=False) not in self._routes:
            raise FormatError("the request is damaged (only a decoder takes turns): encrypt again")
        numbers = range(turn.number, turn.number + len(request.ciphertexts))
        return [route_name(not number, turn.picks) for number in numbers]

    def _run(
        self,
        name: str,
        batch: Batch,
        group: list[bytes],
        state: State,
        room: int,
        folder: ProgressFolder | None,
        report: Advance,
    ) -> tuple[list[bytes], State, int]:
        """Return one batch's answer, what it keeps, and how many instructions were found done."""
        route, taps = self._routes[name], self.taps if name == START else {}
        program, steps, inputs = route.program, len(route.work), (group, route.carried(state))
        try:
            with (
                closing(SpillFile(folder.path if folder else None, self._limb)) as spill,
                closing(
                    Stepper(self._executors[name], *inputs, route.plan, room, spill)
                ) as stepper,
            ):
                if folder and stepper.resume(folder, batch):
                    report(stepper.start, skipped=True)
                stops = sorted({*(route.layer_ends if folder else ()), *taps, steps})
                for done in stepper.run(stops, report):
                    for register, tap in taps.get(done, {}).items():
                        tap(stepper.saved(register))
                    if folder and done < steps:
                        stepper.save(folder, batch, done)
                answer = list(
                    starmap(stepper.output, enumerate(program.outputs[: program.answers]))
                )
                kept = map(stepper.saved, program.outputs[program.answers :])
                state = dict(zip(program.kept, kept, strict=True))
                seconds, key_switches, loops = stepper.evaluation.measurement()
        except FHEFormerError:
            raise
        except ValueError as error:
            raise FormatError(f"the request is damaged ({error}): encrypt again") from error
        if folder:
            folder.save_answer(batch, answer)
        self.last_measurement = Measurement(seconds, key_switches, self._context.threads, loops)
        self.last_program = program
        self.last_spilled += spill.written
        return answer, state, stepper.start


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
    client_batches: int = 0,
) -> None:
    """Raise the MemoryLimitError that a Server in this process would, before there are any keys.

    With `client_batches`, a Client here makes the keys, and then requests of so many batches.
    """
    info = model.info
    if client_batches:
        coming = client_bytes(info, client_batches)
    else:
        coming = loading_bytes(info.recipe, info.forecast.key_specs)
    # The routes are held, as a Server holds them, while the process is measured.
    _routes, budget = plan_routes(model, choose_threads(threads), memory_limit)
    budget.room(batch_bytes(info) + coming)
