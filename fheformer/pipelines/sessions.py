"""The session that answers a pipeline's call."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from fheformer.convert.options import with_batches
from fheformer.errors import FHEFormerError
from fheformer.model import FHEModel
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.session import Session
from fheformer.sources import Source
from fheformer.storage.checkpoint_identity import checkpoint_identity
from fheformer.storage.hub import hub_options

# Another conversion and its keys take about as long as two or three evaluations.
_EVALUATIONS_TO_CONVERT, _KEYS_IN_EVALUATIONS = 4, 0.5
_log = logging.getLogger("fheformer.pipeline")


class Sessions:
    """Always the same one."""

    def __init__(self, model: Any, session: Session) -> None:
        self.model, self._session = model, session
        self.client_half, self.backend_name = session.backend.client_half, session.backend.name

    def for_inputs(self, count: int) -> Session:
        return self._session


class BatchingSessions(Sessions):
    """Converts again with a batch size once a call has enough inputs. One set of keys is held."""

    def __init__(
        self,
        model: FHEModel,
        backend: Callable[[], Backend],
        source: Source,
        conversion: dict[str, Any],
    ) -> None:
        super().__init__(model, model.session(backend()))
        self._backend, self._source, self._conversion = backend, source, conversion
        self._identity = self._current_identity()
        self._current, self._models = model, {None: model}

    def for_inputs(self, count: int) -> Session:
        if _evaluations(self._current, count) >= _EVALUATIONS_TO_CONVERT:
            self._convert(with_batches(self._conversion, count))
        new_keys = _KEYS_IN_EVALUATIONS * self.model.info.forecast.work

        def cost(model: FHEModel) -> float:
            work = _evaluations(model, count) * model.info.forecast.work
            return float(work + new_keys * (model is not self._current))

        if (best := min(self._models.values(), key=cost)) is not self._current:
            self._current, self._session = best, best.session(self._backend())
        return self._session

    def _convert(self, options: dict[str, Any]) -> None:
        if (inputs := options["expected_inputs"]) in self._models:
            return
        self._models[inputs] = self.model
        try:
            # The user may have trained the module, or saved over the checkpoint, since.
            is_same = self._identity is not None and self._identity == self._current_identity()
            source = self._source if is_same else self.model.held_checkpoint
            if source is not None:
                self._models[inputs] = FHEModel.from_pretrained(source, **options)
        except FHEFormerError as error:
            _log.warning("The inputs are answered one by one, since a batch failed: %s", error)

    def _current_identity(self) -> object:
        where = hub_options(self._conversion)
        return checkpoint_identity(self._source, self._conversion.get("subfolder"), **where)


def _evaluations(model: FHEModel, count: int) -> int:
    return -(-count // model.info.batch_size)
