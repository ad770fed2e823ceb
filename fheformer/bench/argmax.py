"""The encrypted argmax alone, on GPT-2's logits for one prompt."""

from __future__ import annotations

import time
from functools import cache
from typing import Any

import numpy as np

from fheformer import _native
from fheformer.bench.peer import NotTimedError
from fheformer.convert.pack.layout import Grid
from fheformer.convert.rewrite import power_of_two
from fheformer.convert.schedule.planner import chains, plan_on
from fheformer.inputs.tokens import Tokens
from fheformer.ir.graph import Graph, Node, Op
from fheformer.ir.native import compile_program, make_context
from fheformer.runtime.transport import seal, unseal
from fheformer.sources import load_plain

ARGMAXES = {"argmax": None, "argmax-128": 128}  # to how many of the logits each takes
_MODEL, _PROMPT = "openai-community/gpt2", "The quick brown fox jumps over the"
_SPREAD = 64.0  # a public bound on the distance between two of GPT-2's logits


def argmax(count: int | None, threads: int) -> dict[str, Any]:
    """Of the whole vocabulary, or of its `count` likeliest tokens, which lie closest together."""
    logits = _logits()
    if count is not None:
        logits = logits[np.sort(np.argsort(-logits)[:count])]
    marks, facts = encrypted_marks((logits - logits.mean()) / _SPREAD, threads)
    best = int(logits.argmax())
    error = float(np.abs(marks - (np.arange(len(logits)) == best)).max())
    if not error < 0.5:
        raise NotTimedError(f"the argmax marked {marks.argmax()} and not {best}: please report it")
    return {**facts, "values": len(logits), "index": int(marks.argmax()), "error": error}


def encrypted_marks(
    values: np.ndarray, threads: int, insecure_log_degree: int | None = None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the decrypted marks of `one_hot`, and what their evaluation took."""
    from fheformer.convert.decoder.argmax import one_hot  # which loads SciPy

    offered = chains(insecure_log_degree)
    grid = Grid(1, min(power_of_two(len(values)), offered[0].recipe.slots))
    graph = Graph(one_hot(Node(Op.INPUT, (), (1, len(values))), grid), 1)
    plans = (plan_on(graph, grid.columns, costs, packets=False) for costs in offered)
    plan = min(filter(None, plans), key=lambda plan: plan.price)

    context, program = make_context(plan.program.recipe, threads), compile_program(plan.program)
    secret = _native.SecretKey(context)
    executor = _native.Executor(context, program, secret.make_keys(program.key_specs()))
    slots = plan.wiring.scatter(values[None, None], np.ones((1, 1)))[0]
    request = seal(secret, plan.wiring, slots, 1 << plan.program.recipe.log_degree)
    start = time.perf_counter()
    response, *_ = executor.run(request)
    facts = {"seconds": time.perf_counter() - start, "bootstraps": plan.program.bootstraps}
    (marks,) = plan.wiring.gather(unseal(secret, plan.wiring, response)[None])
    if marks is None:
        raise NotTimedError("the argmax's values were out of range: please report it")
    return marks, facts


@cache
def _logits() -> np.ndarray:
    plain = load_plain(_MODEL)
    ids = np.array([plain.tokenizer(_PROMPT)["input_ids"]])
    tokens = Tokens(ids, np.zeros_like(ids), np.ones_like(ids), np.zeros(1, bool))
    return plain.unpadded_reference(tokens)[0].astype(float)
