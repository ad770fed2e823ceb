"""The `search` command."""

from __future__ import annotations

import time
from contextlib import closing
from typing import Any

from fheformer.errors import InputError
from fheformer.search.searcher import Searcher
from fheformer.search.user_documents import read_vectors
from fheformer.system.memory import peak_memory
from fheformer.system.paths import PathLike

_STEPS = ("embed", "keygen", "encrypt", "evaluate", "decrypt")


def search(
    collection: PathLike,
    text: str | None = None,
    *,
    vector: Any = None,
    top_k: int = 10,
    truncate: bool = False,
    rerank: bool | None = None,
    **opening: Any,
) -> dict[str, Any]:
    """Find and fetch a collection's best documents, without showing it the query.

    Args:
        collection: The folder that `index` wrote, or the URL where `serve` has it.
        text: The query.
        vector: The query's embedding in place of its text, as an array or its .npy file.
        top_k: How many documents to fetch, up to 1,000.
        truncate: Whether to cut a query that is longer than the encoder takes.
        rerank: Whether to re-rank. The default is to do so if the collection has a re-ranker.
        **opening: The options of a `Searcher`.

    Returns:
        A report whose `results` has each document's `id`, `score` and `text`, the best first.

    Raises:
        InputError: The query does not suit the collection.
        ServiceError: The server refused the call, or could not be reached in time.
    """
    if (text is None) == (vector is None):
        raise InputError("give either `text` or `vector`")
    query, start = text if vector is None else read_vectors(vector), time.perf_counter()
    with closing(Searcher(collection, **opening)) as searcher:
        opened = time.perf_counter() - start
        found = searcher.find(query, top_k, truncate=truncate, rerank=rerank)
    count, notes = len(searcher), []
    if count < top_k:
        notes.append(f"The collection has {count or 'no'} document{'s' * (count != 1)}.")
    return {
        **{name: getattr(found, name) for name in ("results", "status", "truncated", "reranked")},
        "documents": count,
        "encoder": searcher.manifest.settings.encoder,
        "seconds": {"open": opened, **{step: found.steps.seconds[step] for step in _STEPS}},
        "phase_seconds": dict(found.phases.seconds),
        "bytes": {name: found.bytes[name] for name in ("evaluation_keys", "request", "response")},
        "peak_memory_bytes": peak_memory(),
        "notes": notes,
    }
