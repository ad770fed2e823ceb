"""The side that holds the weights and computes on what it cannot read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import starmap

from fheformer import _native
from fheformer.errors import FHEFormerError, FormatError
from fheformer.ir.native import choose_threads, compile_program, make_context
from fheformer.runtime.execution.footprints import batch_bytes, client_bytes, loading_bytes
from fheformer.runtime.execution.memory_budget import MemoryBudget
from fheformer.runtime.execution.profile import Measurement
from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.runtime.execution.spill_file import SpillFile
from fheformer.runtime.execution.spill_plan import SpillPlan, limb_bytes
from fheformer.runtime.execution.stepper import Stepper, layer_ends
from fheformer.runtime.generation.evaluator import Caches, LatestCaches, TurnEvaluator
from fheformer.storage.keys import EvaluationKeys, KeyFile
from fheformer.storage.messages import Request, RequestFile, Response
from fheformer.storage.model_files import ServerModel
from fheformer.system.forks import ProcessLock, require_process
from fheformer.system.memory import parse_size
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
        self.last_measurement: Measurement | None = None
        self.last_resumed = 0.0  # the share of the last request's work that was found done
        self.last_spilled = 0  # the bytes that it moved to disk for want of memory
        # For `run --compare`: after so many instructions, a function gets its register, encrypted.
        self._taps: Taps = {}
        self._context = make_context(model.info.recipe, threads)
        self._limb, self._turn = limb_bytes(model.info.recipe.log_degree), ProcessLock()
        coming = self._batch_bytes = batch_bytes(model.info)
        if not isinstance(keys, EvaluationKeys):
            (described := KeyFile.read(keys)).require_fit(model.info)
            coming += loading_bytes(described.recipe, described.specs)
        programs = _compiled(model)
        self._work = [instruction.work for instruction in model.program.instructions]
        self._outputs, self._layer_ends = model.program.outputs, layer_ends(model.program)
        self._plan, self._budget = _planned(model, self._context.threads, memory_limit)
        self._budget.room(coming)
        keys = keys if isinstance(keys, EvaluationKeys) else EvaluationKeys.load(keys)
        self._key_id = keys.key_id
        executors: dict[str, _native.Executor] = {}
        try:
            for name, program in programs.items():
                first = executors.get("prefill")
                executors[name] = _native.Executor(self._context, program, keys.handle, first)
        except ValueError as error:
            raise FormatError(f"{error}: make the keys again, for this model") from error
        self._executor, self._caches = executors["prefill"], LatestCaches()
        self._decoder = None
        if model.stages:
            self._decoder = TurnEvaluator(model, executors, self._context.threads)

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
        if self._decoder is not None:
            request.require_batches(1)
            with self._turn.here():
                kept = self._caches if caches is None else caches
                answers = self._decoder.answer(request, kept, progress)
                self.last_measurement = self._decoder.measurements.get("prefill")
        else:
            with nullcontext() if resume is None else ProgressFolder.locked(resume) as folder:
                self._answer(request, request.ciphertexts, progress, folder, answers)
        return Response.to(request, answers)

    def evaluate_file(
        self, request: RequestFile, output: PathLike, folder: ProgressFolder, progress: Progress
    ) -> None:
        """As `evaluate`, from file to file, with one batch of either in memory at a time."""
        Request.require(request.outline, self.info.model_id, self._key_id)
        if self._decoder is not None:
            whole = replace(request.outline, ciphertexts=list(request.batches()))
            return self.evaluate(whole, progress=progress).save(output)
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
    ) -> list[tuple[Batch, list[int]]]:
        """Put each batch's answer in `folder` and in `answers`, and return its sizes."""
        request.require_batches(self.info.batch_size)
        if request.turn is not None:
            raise FormatError("the request is damaged (only a decoder takes turns): encrypt again")
        count, steps, forecast = len(request.ciphertexts), len(self._work), self.info.forecast
        coming = self._batch_bytes if answers is None else count * forecast.response_bytes
        sizes, skipped = [], 0.0
        with (
            self._turn.here(),
            self._budget.spending(coming, self._plan.peak) as room,
            progress_bar("Evaluating", self._work, progress, count) as advance,
        ):
            self.last_resumed, self.last_spilled = 0.0, 0
            for number, group in enumerate(groups):
                batch, start = Batch.of(number, group, request), steps
                answer = folder.answer(batch) if folder else None
                if answer is not None and len(answer) == len(self._outputs):
                    advance((number + 1) * steps, skipped=True)
                else:
                    answer, start = self._run(batch, group, room, folder, advance)
                skipped += sum(self._work[:start]) / (sum(self._work) or 1)
                self.last_resumed = skipped / count
                sizes.append((batch, list(map(len, answer))))
                if answers is not None:
                    answers.append(answer)
        return sizes

    def _run(
        self,
        batch: Batch,
        group: list[bytes],
        room: int,
        folder: ProgressFolder | None,
        advance: Advance,
    ) -> tuple[list[bytes], int]:
        """Return one batch's answer, and how many instructions were found done."""
        steps, process = len(self._work), os.getpid()

        def report(done: int, skipped: bool = False) -> None:
            advance(batch.number * steps + done, skipped)
            require_process(process)

        try:
            with (
                closing(SpillFile(folder.path if folder else None, self._limb)) as spill,
                closing(Stepper(self._executor, group, self._plan, room, spill)) as stepper,
            ):
                if folder and stepper.resume(folder, batch):
                    report(stepper.start, skipped=True)
                stops = [*self._layer_ends, steps] if folder else [steps]
                stops = sorted({*stops, *self._taps})
                for done in stepper.run(stops, report):
                    for register, tap in self._taps.get(done, {}).items():
                        tap(stepper.saved(register))
                    if folder and done < steps:
                        stepper.save(folder, batch, done)
                answer = list(starmap(stepper.output, enumerate(self._outputs)))
                seconds, key_switches, loops = stepper.evaluation.measurement()
        except FHEFormerError:
            raise
        except ValueError as error:
            raise FormatError(f"the request is damaged ({error}): encrypt again") from error
        if folder:
            folder.save_answer(batch, answer)
        self.last_measurement = Measurement(seconds, key_switches, self._context.threads, loops)
        self.last_spilled += spill.written
        return answer, stepper.start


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
    programs = _compiled(model)  # held, as a Server holds them, while the process is measured
    _, budget = _planned(model, choose_threads(threads), memory_limit)
    budget.room(batch_bytes(info) + coming)
    del programs


def _compiled(model: ServerModel) -> dict[str, _native.Program]:
    try:
        return {name: compile_program(each) for name, each in model.programs.items()}
    except ValueError as error:
        raise FormatError(f"the model is damaged ({error}): convert it again") from error


def _planned(
    model: ServerModel, threads: int, memory_limit: int | str | None
) -> tuple[SpillPlan, MemoryBudget]:
    limit, forecast = (
        None if memory_limit is None else parse_size(memory_limit),
        model.info.forecast,
    )
    plan = SpillPlan(model.program, forecast, threads)
    least = forecast.working_memory_bytes if model.stages else plan.least  # none of it spills
    return plan, MemoryBudget(limit, least, plan.buffers)
