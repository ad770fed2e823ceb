"""A collection's server, apart from HTTP. Each of its converted models has a service too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fheformer.errors import FormatError, InputError
from fheformer.search.host import Host
from fheformer.search.protocol import (
    ENCODER,
    ENCODER_FILE,
    RERANKER,
    Query,
)
from fheformer.serve.folder import Name
from fheformer.serve.limits import Limits
from fheformer.serve.metrics import Metrics
from fheformer.serve.service import Service
from fheformer.storage import messages
from fheformer.system.paths import PathLike, user_path


class SearchService:
    def __init__(
        self,
        folder: PathLike,
        state_dir: PathLike | None,
        limits: Limits,
        threads: int | None,
        *rest: Any,
    ) -> None:
        """The arguments are those of a model's Service."""
        self.host, self.limits, self.metrics = Host(folder, threads), limits, Metrics()
        self.models, self.waiting, settings = dict[str, Service](), 0, self.host.settings
        wanted = {ENCODER: settings.encoder_id if settings.encoder == "server" else None}
        with ExitStack() as stack:
            for name, model_id in {**wanted, RERANKER: settings.reranker_id}.items():
                if model_id is not None:
                    state = None if state_dir is None else user_path(state_dir) / name
                    model = Service(self.host.folder / name, state, limits, threads, *rest)
                    stack.callback(model.close)
                    if model.info.model_id != model_id:
                        raise FormatError(f"the {name} is another collection's: index it again")
                    self.models[name] = model
            self.encoder_file = None
            if settings.encoder == "client":
                path = self.host.folder / ENCODER_FILE
                if not path.is_file():
                    raise InputError(f"{path} is missing: copy the whole collection's folder")
                self.encoder_file = stack.enter_context(open(path, "rb"))
            self._held = stack.pop_all()
        self.metrics.queue.set_function(lambda: self.waiting)

    @property
    def problem(self) -> str | None:
        return next(filter(None, (model.problem for model in self.models.values())), None)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            for model in self.models.values():
                stack.enter_context(model.running())
            yield

    def close(self) -> None:
        self._held.close()

    def scores(self, owner: str, query: Query) -> bytes:
        encoded = None
        if query.job is not None and ENCODER in self.models:
            path = self.models[ENCODER].jobs.result_path(Name(owner, query.job))
            encoded = messages.Response.load(path, "the encoder's response")
        return self.host.scores(query, encoded)
