"""The checkpoints of a collection: embedding its documents, and making its encoder and re-ranker.

The functions import torch, which serving and searching do not need.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.convert.options import ConversionOptions
from fheformer.errors import InputError
from fheformer.ir.scores import unit_length
from fheformer.ir.tasks import EMBEDDING
from fheformer.model import FHEModel
from fheformer.search.documents_file import Origin
from fheformer.search.encoder_feed import with_room
from fheformer.search.plain_encoder import PlainEncoder
from fheformer.search.protocol import ENCODER, ENCODER_FILE, RERANKER
from fheformer.sources import load_source
from fheformer.storage import origins
from fheformer.system.packages import require_converter
from fheformer.system.progress import share_bar

_PROBE = "Which documents does this embedder find?"
_EMBEDDED_AT_ONCE, _LONGEST_DOCUMENT = 1024, 8192
_SAMPLED, _QUERY_WORDS = 256, 8
_RERANKED_AT_ONCE = 16


class Embedding:
    """A checkpoint as sentence-transformers' `encode_query` and `encode_document` use it."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        require_converter("indexing with a model")
        from fheformer.convert.checkpoint.repository import Repository
        from fheformer.convert.checkpoint.sentence_modules import SentenceModules

        self._options, chosen = options, ConversionOptions.of({**options, "task": EMBEDDING})
        plain, prompts, similarity = load_source(model, chosen), ("", ""), "cosine"
        if not plain.in_memory:
            files = Repository.open(plain.source, plain.revision, chosen.hub, plain.subfolder)
            prompts, similarity = SentenceModules(files).for_search(bool(chosen.pooling))
        self.similarity: Any = "cosine" if plain.normalize else similarity
        self._queries, self._documents = (
            replace(plain, prompt=x, normalize=False) for x in prompts
        )
        self._length = plain.length_for(min(plain.max_positions, _LONGEST_DOCUMENT))
        self.probe = self._documents.own_outputs([_PROBE], self._length)[0]

    def origin(self, name: str) -> Origin:
        """Return what finds this checkpoint again. A local path stays in the cache, as `name`."""
        facts = self._queries.info_fields()
        source = None if facts["in_memory"] else facts["source"]
        return {
            "source": origins.remember(source, name)
            if source and os.path.isabs(source)
            else source,
            "revision": facts["revision"],
            "subfolder": facts["subfolder"] or None,
            "pooling": self._options.get("pooling"),
            "probe": self.probe.tolist(),
        }

    def require_same(self, origin: Origin) -> None:
        probe = np.array(origin.get("probe", []), float)
        if (
            probe.shape != self.probe.shape
            or not unit_length(probe) @ unit_length(self.probe) > 0.9999
        ):
            raise InputError(
                "this model gives other vectors than the one that indexed the collection: give "
                "that one, or index into a new folder"
            )

    def embed(self, texts: Sequence[str]) -> tuple[np.ndarray, int]:
        """Also return how many were longer than the model reads."""
        plain, cut = self._documents, 0
        vectors = np.empty((len(texts), len(self.probe)), np.float32)
        with share_bar("Embedding", self._options["progress"]) as heard:
            for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
                part = texts[start : start + _EMBEDDED_AT_ONCE]
                vectors[start : start + len(part)] = plain.own_outputs(part, self._length)
                longer = (plain.reader.encode(text, self._length + 1)["input_ids"] for text in part)
                cut += sum(len(ids) > self._length for ids in longer)
                heard((start + len(part)) / len(texts))
        return vectors, cut

    def save_for_clients(self, folder: Path) -> dict[str, Any]:
        """This and the next return their fields of the collection's Settings."""
        from fheformer.convert.trace.tracer import trace

        length = self._queries.length_for(self._options.get("max_length"))
        encoder = PlainEncoder(*trace(self._queries, length))
        return {"encoder": "client", "encoder_id": encoder.save(folder / ENCODER_FILE)}

    def save_for_server(self, folder: Path, texts: Sequence[str]) -> dict[str, Any]:
        model = FHEModel.from_pretrained(self._queries, **self._options)
        seen = model.reference([_PROBE, "a", *_made_up_queries(texts)], truncate=True)
        longest = float(np.linalg.norm(seen, axis=1).max())
        client, server, gain = with_room(model.client_half, model.server_half, longest)
        FHEModel(client, server).save_pretrained(folder / ENCODER)
        return {"encoder": "server", "encoder_id": client.info.model_id, "gain": gain}


def save_reranker(model: Any, folder: Path, texts: Sequence[str], options: dict[str, Any]) -> str:
    """Convert it, calibrated on the documents with their own and each other's first words."""
    queries, passages = _made_up_queries(texts), _sample(texts)
    pairs = [(query, passages[n - n % 2]) for n, query in enumerate(queries)]
    own = {"batch_size": _RERANKED_AT_ONCE, "calibration": pairs or None}
    converted = FHEModel.from_pretrained(model, **own, **options)
    if converted.info.task != "text-classification" or len(converted.info.labels) != 1:
        raise InputError(
            f"`rerank` takes a cross-encoder with one output, and {converted.info.source} is none: "
            "give one such as cross-encoder/ms-marco-TinyBERT-L2-v2"
        )
    converted.save_pretrained(folder / RERANKER)
    return converted.info.model_id


def _sample(texts: Sequence[str]) -> list[str]:
    return list(texts[:: max(len(texts) // _SAMPLED, 1)][:_SAMPLED])


def _made_up_queries(texts: Sequence[str]) -> list[str]:
    return [" ".join(text.split(maxsplit=_QUERY_WORDS)[:_QUERY_WORDS]) for text in _sample(texts)]
