"""A private search of random vectors and texts, beside NumPy's in the clear."""

from __future__ import annotations

import statistics
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fheformer.bench.peer import NotTimedError
from fheformer.search.documents_file import Contents
from fheformer.search.protocol import Settings
from fheformer.search.searcher import Searcher
from fheformer.system.memory import peak_memory, require_memory
from fheformer.system.stopwatch import Stopwatch

SEARCHES = {"search-100k": 100_000, "search-1m": 1_000_000}
_FEATURES, _TEXT_BYTES, _TOP_K, _QUERIES = 384, 500, 10, 5


def private_search(count: int, threads: int) -> dict[str, Any]:
    """The times are medians, with the client's work. Loading the collection is timed apart."""
    require_memory(count * (12 * _FEATURES + 8 * _TEXT_BYTES), "this benchmark", "leave it out")
    random, watch, rounds = np.random.default_rng(0), Stopwatch(), []
    vectors = random.standard_normal((count, _FEATURES), np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    letters = random.integers(97, 123, (count, _TEXT_BYTES), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        documents = [(number, row.tobytes().decode()) for number, row in enumerate(letters)]
        settings = Settings(features=_FEATURES, similarity="cosine", encoder=None)
        Contents(settings, documents, vectors, {}).save(Path(folder))
        del documents
        with watch.timed("load"):
            searcher = Searcher(folder, threads=threads)
    with closing(searcher):
        for query in vectors[:_QUERIES] + vectors[_QUERIES : 2 * _QUERIES]:
            with threadpool_limits(threads, "blas"), (plain := Stopwatch()).timed("search"):
                exact = vectors @ (query / np.linalg.norm(query))
                least = np.partition(exact, -_TOP_K)[-_TOP_K]
            found = searcher.find(query, _TOP_K)
            ids, scores = ([each[key] for each in found.results] for key in ("id", "score"))
            texts = [letters[number].tobytes().decode() for number in ids]
            if texts != [x["text"] for x in found.results] or exact[ids].min() < least - 0.002:
                raise NotTimedError("a search came back wrong: please report it")
            times = found.phases.seconds
            error = float(np.abs(exact[ids] - scores).max())
            rounds.append((times["scores"], sum(times.values()), plain.seconds["search"], error))
    scoring, whole, numpy, errors = zip(*rounds, strict=True)
    return {
        "seconds": statistics.median(whole),
        "scores_seconds": statistics.median(scoring),
        "load_seconds": watch.seconds["load"],
        "documents": count,
        "key_bytes": found.bytes["evaluation_keys"],
        "traffic_bytes": sum(found.bytes.values()),
        "peak_memory_bytes": peak_memory(),
        "error": max(errors),
        "peer": "NumPy, in the clear",
        "peer_seconds": statistics.median(numpy),
    }
