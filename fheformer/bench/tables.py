"""LEAF's two measurements: a batch of GELUs, and BERT-base's widest product with its GELU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fheformer import _native, lut
from fheformer.bench.peer import NotTimedError
from fheformer.lut.product import apply_to_product, encrypt_columns
from fheformer.system.stopwatch import Stopwatch

_GRID = lut.Grid(-16, 16)
_TOKENS, _WIDTH, _FEATURES = 128, 768, 3072


def look_up(threads: int) -> dict[str, Any]:
    """`error` is GELU's mean one for real inputs, of which all is the grids' rounding."""
    random, watch = np.random.default_rng(0), Stopwatch()
    key, evaluator = _sides(threads)
    values = np.linspace(_GRID.low, _GRID.high, 1 << _native.TABLE_LOG_DEGREE)
    x, other = key.encrypt(values, _GRID), random.integers(len(_GRID.points), size=512)
    evaluator.apply(other, x)  # which takes its memory from the system
    with watch.timed("two"):
        results = evaluator.apply_many([_gelu, other], x)
    with watch.timed("one"):
        results.append(evaluator.apply(_gelu, x))
    gelu = np.vectorize(_gelu)(_GRID.points)
    for table, result in zip((gelu, other, gelu), results, strict=True):
        exact = result.grid.points[result.grid.nearest(table)][_GRID.nearest(values)]
        if not np.array_equal(key.decrypt(result), exact):
            raise NotTimedError("a table's entries came back wrong: please report it")
    error = np.abs(key.decrypt(results[-1]) - np.vectorize(_gelu)(values)).mean()
    facts = {"entries": values.size, "two_tables_seconds": watch.seconds["two"]}
    return {"seconds": watch.seconds["one"], "error": float(error), **facts}


def feed_forward(threads: int) -> dict[str, Any]:
    """The weights are random, with about the spread of BERT-base's."""
    random, watch = np.random.default_rng(0), Stopwatch()
    key, evaluator = _sides(threads)
    matrix = random.normal(0, 1, (_TOKENS, _WIDTH))
    weights = random.normal(0, 0.05, (_FEATURES, _WIDTH))
    x = encrypt_columns(key, matrix)
    with threadpool_limits(threads, "blas"), watch.timed("all"):
        result = apply_to_product(evaluator, _gelu, x, weights, _GRID)
    error = np.abs(key.decrypt(result) - np.vectorize(_gelu)(weights @ matrix.T)).mean()
    return {"seconds": watch.seconds["all"], "error": float(error), "entries": result.size}


TABLES = {"lut": look_up, "lut-ffn": feed_forward}


def _sides(threads: int) -> tuple[lut.SecretKey, lut.Evaluator]:
    key = lut.SecretKey()
    return key, lut.Evaluator(key.generate_keys(), threads=threads)


def _gelu(x: float) -> float:
    return x * math.erfc(-x / math.sqrt(2)) / 2
