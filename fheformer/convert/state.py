"""What the passes of a conversion read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from fheformer.convert.approximate.rebuild import Site, with_built_in
from fheformer.convert.approximate.tensor import Budget
from fheformer.convert.calibration import Calibration
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.convert.options import ConversionOptions
from fheformer.convert.recipes import FINE
from fheformer.convert.schedule.cost import CostModel
from fheformer.convert.schedule.given_keys import GivenKeysCosts
from fheformer.convert.schedule.planner import Plan, chains
from fheformer.convert.tolerance import Target
from fheformer.inputs.adapter import InputAdapter
from fheformer.inputs.embedder import Embedder
from fheformer.ir.features import Feature, features_of
from fheformer.ir.graph import Graph, Node
from fheformer.ir.wiring import pad_tokens
from fheformer.storage.record import Record
from fheformer.system.progress import share_bar

Pass: TypeAlias = Callable[["Conversion"], None]
_QUIET_SECONDS = 1.0


class Conversion:
    """The passes set these fields, in this order. An attempt's pass replaces what it changes."""

    adapter: InputAdapter
    graph: Graph  # exact
    table: dict[str, Any]  # of embeddings, for a server that looks them up
    data: Calibration
    target: Target
    hidden: np.ndarray  # the inputs that ranges are measured on, padded to the graph's tokens
    mask: np.ndarray
    embedding_limits: np.ndarray | None = None
    sensitivity: dict[Node, np.ndarray]
    logit_spread, logit_peak, logit_cap = 1.0, 1.0, 0.0  # of a decoder
    head: Node  # a language model's, which `graph` then lacks

    # Of one attempt.
    precision = FINE
    budgets: dict[Node, Budget]
    polynomial: Graph
    sites: list[Site]
    plan: Plan
    errors: list[np.ndarray | None]  # for each held-out input; None if it was flagged
    record: Record

    def __init__(
        self, checkpoint: Checkpoint, options: ConversionOptions, inputs: Sequence[Any] = ()
    ) -> None:
        self.checkpoint, self.options, self.inputs = checkpoint, options, inputs
        self.max_length = checkpoint.length_for(options.max_length)
        self.meaning = checkpoint.info_fields()
        options.require_fit(self.meaning)
        self.features = features_of({**vars(options), "task": checkpoint.task})
        self.methods = with_built_in(options.approximations, Feature.TABLES in self.features)

    @property
    def embedder(self) -> Embedder:
        """The adapter, for the passes that only texts take."""
        assert isinstance(self.adapter, Embedder)
        return self.adapter

    def chains(self) -> list[CostModel]:
        """Return those that a plan may choose from."""
        if (like := self.options.like) is not None:
            return [GivenKeysCosts(like, not self.options.large_requests)]
        return chains(self.options.insecure_log_degree, self.precision)

    def bar(self, title: str) -> AbstractContextManager[Callable[[float], None]]:
        return share_bar(title, self.options.progress, _QUIET_SECONDS)

    def padded(self, hidden: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return pad_tokens(hidden, mask, self.graph.tokens, self.graph.source_start)

    def after(self, passes: Iterable[Pass], **changes: Any) -> Conversion:
        """Return a copy with the `changes`, on which the passes have run."""
        state = copy(self)
        vars(state).update(changes)
        for run in passes:
            run(state)
        return state


def only(feature: Feature, run: Pass) -> Pass:
    return lambda state: run(state) if feature in state.features else None


def in_task(task: str, run: Pass) -> Pass:
    return lambda state: run(state) if state.checkpoint.task == task else None


def unless(feature: Feature, run: Pass) -> Pass:
    return lambda state: None if feature in state.features else run(state)
