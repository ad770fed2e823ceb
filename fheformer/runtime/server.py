"""The side that holds the weights and computes on what it cannot read."""

from __future__ import annotations

from fheformer import _native
from fheformer.errors import FormatError
from fheformer.runtime.container import PathLike
from fheformer.runtime.keys import EvaluationKeys, KeyFile
from fheformer.runtime.memory import parse_size, require_memory
from fheformer.runtime.messages import Request, Response
from fheformer.runtime.model_files import ServerModel
from fheformer.runtime.native import compile_program, make_context
from fheformer.runtime.profile import Measurement
from fheformer.runtime.progress import Progress, progress_bar


class Server:
    """Evaluates one client's requests, from that client's evaluation keys alone."""

    def __init__(
        self,
        model: ServerModel,
        keys: EvaluationKeys | PathLike,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self._limit = None if memory_limit is None else parse_size(memory_limit)
        self.last_resumed = 0.0
        self.info = model.info
        self.last_measurement: Measurement | None = None
        self._context = make_context(model.info.parameters, threads)
        if not isinstance(keys, EvaluationKeys):
            KeyFile.read(keys).require_fit(model.info)
            keys = EvaluationKeys.load(keys)
        require_memory(model.info.forecast.working_memory_bytes, "evaluating this model")
        self._key_id = keys.key_id
        self._work = [instruction.work for instruction in model.program.instructions]
        try:
            program = compile_program(model.program)
            self._executor = _native.Executor(self._context, program, keys.handle)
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
    ) -> Server:
        """Open a converted folder or its server half, with evaluation keys or their file."""
        return cls(ServerModel.load(folder), keys, threads=threads, memory_limit=memory_limit)

    def evaluate(
        self, request: Request, *, progress: Progress = True, resume: PathLike | None = None
    ) -> Response:
        """Run the model on each encrypted input. Ctrl-C stops it, and the server stays usable.

        `progress` may be a function of the share done, and an error that it raises stops it too.
        """
        Request.require(request, self.info.model_id, self._key_id)
        answers: list[list[bytes]] = []
        with progress_bar("Evaluating", self._work * len(request.ciphertexts), progress) as advance:
            for group in request.ciphertexts:
                try:
                    answer, seconds, key_switches, loops = self._executor.run(
                        group, lambda done: advance(len(answers) * len(self._work) + done)
                    )
                except ValueError as error:
                    raise FormatError(f"the request is damaged ({error}): encrypt again") from error
                answers.append(answer)
                self.last_measurement = Measurement(
                    seconds, key_switches, self._context.threads, loops
                )
        ids = request.parameter_hash, request.key_id, request.model_id
        return Response(*ids, answers, request.inputs)
