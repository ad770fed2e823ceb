"""A client's side of a search: scores for every document, a fetch of the best, and a re-ranking.

What is sent, and when, depends on `top_k` and the collection alone. Tiptoe (Henzinger et al., SOSP
2023) has the same two steps, over clusters of documents.
"""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, cast

import msgspec
import numpy as np

from fheformer import _native
from fheformer.errors import FormatError, InputError, OutOfRangeError
from fheformer.inputs.windows import TextOptions
from fheformer.ir.native import choose_threads
from fheformer.ir.rounding import round_to
from fheformer.runtime.backends.base import ClientBackend
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY, output_of
from fheformer.runtime.remote.protocol import is_url
from fheformer.runtime.session import Session
from fheformer.search import products
from fheformer.search.cells import Document, unpacked
from fheformer.search.encoder_feed import Feed
from fheformer.search.links import HttpLink, Link, LocalLink
from fheformer.search.plain_encoder import PlainEncoder
from fheformer.search.protocol import (
    ENCODER,
    FETCHES_AT_ONCE,
    RERANKER,
    Manifest,
    Query,
    StaleCollectionError,
)
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike
from fheformer.system.sharing import Shared
from fheformer.system.stopwatch import Stopwatch

MOST_RESULTS = 1000
# Far above a score's noise, which could give a key away, and far under any score that matters.
_SPACING = 2**-13
_ATTEMPTS = 3
_ONLY_REMOTE = {"key_dir", "token", "token_file", "ca_file", "wait", "retry_spoiled"}
_ONLY_LOCAL = {"memory_limit", "device"}


@dataclass
class Found:
    """One search. `steps` has the seconds of each kind of work, and `phases` those of each part."""

    results: list[dict[str, Any]] = field(default_factory=list)
    status: str = "ok"
    truncated: bool = False
    reranked: bool = False
    steps: Stopwatch = field(default_factory=Stopwatch)
    phases: Stopwatch = field(default_factory=Stopwatch)
    bytes: Counter[str] = field(default_factory=Counter)


class Searcher(Shared):
    """Searches a collection of documents, which never sees the query. `len` counts them.

    Args:
        collection: The folder that `fheformer index` wrote, or the URL where `fheformer serve` has
            it.
        **options: `threads`, `progress` and `allow_insecure`. A folder also takes `memory_limit`
            and `device`, and a URL `key_dir` and the other options of `Client.from_url`.

    Raises:
        InputError: The folder holds no collection, or an option does not suit the place.
        ServiceError: The server refused the call, or could not be reached in time.
    """

    _instead_of_pickling = "make another Searcher"

    def __init__(self, collection: PathLike, **options: Any) -> None:
        own = _ONLY_REMOTE if is_url(collection) else _ONLY_LOCAL
        for name in sorted(options.keys() - own - {"threads", "progress", "allow_insecure"}):
            where = "a collection's folder" if name in _ONLY_LOCAL else "a server's URL"
            known = name in _ONLY_LOCAL | _ONLY_REMOTE
            raise InputError(
                f"`{name}` " + (f"goes with {where}" if known else "is no option here")
            )
        self._place, self._threads = collection, choose_threads(options.get("threads"))
        self._ring = products.search_ring(self._threads)
        remote = is_url(collection)
        link = HttpLink(str(collection), **options) if remote else LocalLink(collection, **options)
        self._link: Link = link
        self._models: dict[str | None, Any] = {}
        self.manifest = self._link.manifest()

    def __len__(self) -> int:
        return self.manifest.documents

    def __repr__(self) -> str:
        return f"Searcher({str(self._place)!r}, {len(self)} documents)"

    def search(self, query: Any, top_k: int = 10, **options: Any) -> list[dict[str, Any]]:
        """Find the best documents, and fetch their texts.

        Args:
            query: A text, or its embedding as a vector.
            top_k: How many documents to return, up to 1,000.
            **options: `truncate` and `rerank`, as for `find`.

        Returns:
            The `id`, `score` and `text` of each document, the best first. A re-ranked one has the
            re-ranker's `score`, and also `retrieval_score`, `status` and `truncated`.

        Raises:
            InputError: The query is too long, or does not suit the collection.
            OutOfRangeError: The query left the calibrated ranges of a server's encoder.
        """
        if (found := self.find(query, top_k, **options)).status != "ok":
            raise OutOfRangeError(f"the query has no answer: {OUT_OF_RANGE_REMEDY}")
        return found.results

    def find(
        self, query: Any, top_k: int = 10, *, truncate: bool = False, rerank: bool | None = None
    ) -> Found:
        """Search, and report the times and sizes too. A collection that changed is searched anew.

        Args:
            query: A text, or its embedding as a vector.
            top_k: How many documents to return, up to 1,000.
            truncate: Whether to cut a query that is longer than the encoder takes.
            rerank: Whether to re-rank. The default is to do so if the collection has a re-ranker.

        Returns:
            The `results` as `search` gives them, the `status`, the seconds of the `steps`, and the
            `bytes` that were sent.

        Raises:
            InputError: The query is too long, or does not suit the collection.
        """
        is_count = isinstance(top_k, Integral) and not isinstance(top_k, bool)
        if not (is_count and 0 < top_k <= MOST_RESULTS):
            raise InputError(f"`top_k` must be from 1 to {MOST_RESULTS}, but is {top_k!r:.40}")
        for _ in range(_ATTEMPTS):
            try:
                if not self.manifest.documents:  # no query would show that it has changed
                    self.manifest = self._link.manifest()
                return self._find(query, int(top_k), truncate, self._reranks(query, rerank))
            except StaleCollectionError:
                self.manifest = self._link.manifest()
        raise StaleCollectionError

    def close(self) -> None:
        """Close the connection to the server, or let go of the folder's models."""
        self._link.close()

    def _reranks(self, query: Any, rerank: bool | None) -> bool:
        is_able = self.manifest.settings.reranker_id is not None and isinstance(query, str)
        if rerank and not is_able:
            raise InputError(
                "`rerank=True` needs a query that is a text, and a collection that was indexed "
                "with a re-ranker: leave it out"
            )
        return is_able and rerank is not False

    def _find(self, query: Any, top_k: int, truncate: bool, reranks: bool) -> Found:
        manifest, found = self.manifest, Found(reranked=reranks)
        if not manifest.documents:
            return found
        reranker = (
            self._session(RERANKER, manifest.settings.reranker_id, found) if reranks else None
        )
        if manifest.settings.encoder == "server":
            scores, unit = self._scores_of_text(manifest, query, truncate, found)
        else:
            with found.steps.timed("embed"):
                vector = self._vector(manifest, query, truncate, found)
            with found.phases.timed("scores"):
                scores, unit = self._scores_of_vector(manifest, vector, found)
        with found.phases.timed("fetch"):
            best = np.argpartition(-scores, min(top_k, len(scores)) - 1)[:top_k]
            values = round_to(scores[best] * unit[0], _SPACING) * unit[1]
            order = np.lexsort((best, -values))
            documents = self._fetch(manifest, best[order], found)
        for (name, text), score in zip(documents, values[order].tolist(), strict=True):
            found.results.append({"id": name, "score": score, "text": text})
        if reranker is not None:
            with found.phases.timed("rerank"):
                _rerank(reranker, query, found)
        if found.status != "ok":  # it went on all the same, or the server would have seen that
            found.results = []
        return found

    def _vector(self, manifest: Manifest, query: Any, truncate: bool, found: Found) -> np.ndarray:
        settings = manifest.settings
        if isinstance(query, str):
            if settings.encoder_id is None:
                raise InputError("this collection was indexed without a model: give a `vector`")
            if settings.encoder_id not in self._models:
                self._models[settings.encoder_id] = self._link.plain_encoder(settings.encoder_id)
            encoder: PlainEncoder = self._models[settings.encoder_id]
            query, found.truncated = encoder.encode(query, truncate)
        vector = np.asarray(query).squeeze()
        is_real = vector.dtype.kind in "fiu" and vector.size == settings.features
        if not (is_real and vector.ndim < 2 and 0 < np.linalg.norm(vector.astype(float)) < np.inf):
            raise InputError(
                f"a query is a text, or one vector of {settings.features} finite numbers that are "
                "not all zero"
            )
        return vector.astype(float).ravel()

    def _scores_of_vector(
        self, manifest: Manifest, vector: np.ndarray, found: Found
    ) -> tuple[np.ndarray, tuple[float, float]]:
        """Return the decrypted products, and the factors to a cosine's size and to their own."""
        with found.steps.timed("keygen"):
            secret, length = _native.SearchSecret(self._ring), float(np.linalg.norm(vector))
            keys = secret.expansion_keys(len(vector))
        with found.steps.timed("encrypt"):
            ciphertext = products.encrypt_vector(secret, self._ring.prime, vector / length)
        query = Query(manifest.version, keys, ciphertext)
        scores = self._scores(manifest, self._ring, secret, query, found)
        return scores, (1 / products.SCORE_UNIT, _size(manifest, length))

    def _scores_of_text(
        self, manifest: Manifest, query: Any, truncate: bool, found: Found
    ) -> tuple[np.ndarray, tuple[float, float]]:
        if not isinstance(query, str):
            raise InputError("this collection's encoder is on the server, so a query is a text")
        session = self._session(ENCODER, manifest.settings.encoder_id, found)
        client = cast(ClientBackend, session.backend).client
        feed, gain = Feed(client.info.recipe, client.half.wiring), manifest.settings.gain
        with found.steps.timed("encrypt"):
            request = client.encrypt(tokens := client.tokenize([query], truncate=truncate))
        with found.steps.timed("keygen"):
            secret = client.response_secret(ring := feed.ring(self._threads))
            asked = Query(manifest.version, secret.expansion_keys(ring.degree), job=request.digest)
        with ExitStack() as stack:
            with found.steps.timed("evaluate"), found.phases.timed("encoder"):
                response = stack.enter_context(self._link.encoded(session, request))
            with found.phases.timed("scores"):
                scores = self._scores(manifest, ring, secret, asked, found)
        found.bytes.update(request=request.nbytes, response=response.nbytes)
        (vector,) = client.decrypt(response, request=request).results
        length = 0.0 if vector is None else float(np.linalg.norm(vector))
        found.truncated = bool(tokens.truncated[0])
        if not 0 < length < 0.99 * feed.bound / gain:  # past which a product may have wrapped
            found.status, length = "out_of_range", 1.0
        return scores, (1 / (feed.unit(gain) * length), _size(manifest, length))

    def _scores(
        self,
        manifest: Manifest,
        ring: _native.SmallRing,
        secret: _native.SearchSecret,
        query: Query,
        found: Found,
    ) -> np.ndarray:
        size = -(-manifest.documents // ring.degree) * ring.response_bytes
        answer = self._ask("scores", query, size, found)
        with found.steps.timed("decrypt"):
            return secret.decrypt(answer)[: manifest.documents]

    def _fetch(self, manifest: Manifest, documents: np.ndarray, found: Found) -> list[Document]:
        layout, answers = manifest.layout, []
        places, each = layout.places(documents), products.answer_bytes(layout)
        require_memory(4 * len(places) * each, "fetching so many texts", "lower `top_k`")
        with found.steps.timed("keygen"):
            secret = _native.SearchSecret(self._ring)
            keys = secret.expansion_keys(max(layout.grid))
        selectors = partial(products.encrypt_selectors, secret, self._ring.prime, layout)
        for group in np.array_split(places, -(-len(places) // FETCHES_AT_ONCE)):
            with found.steps.timed("encrypt"):
                query = Query(manifest.version, keys, b"".join(map(selectors, group[:, 0])))
            answers.append(self._ask("fetch", query, len(group) * each, found))
        with found.steps.timed("decrypt"):
            cells = products.decrypt_cells(secret, layout, b"".join(answers))
            try:
                return [unpacked(cell)[at] for cell, (_, at) in zip(cells, places, strict=True)]
            except (ValueError, IndexError, msgspec.MsgspecError) as error:
                raise FormatError("a text came back damaged: tell the server's operator") from error

    def _ask(self, route: str, query: Query, size: int, found: Found) -> bytes:
        with found.steps.timed("evaluate"):
            answer = self._link.ask(route, query, size)
        sizes = {"request": len(query.ciphertexts), "response": len(answer)}
        found.bytes.update(sizes, evaluation_keys=len(query.keys))
        return answer

    def _session(self, name: str, model_id: str | None, found: Found) -> Session:
        if model_id not in self._models:
            with found.steps.timed("keygen"):
                session = self._link.session(name)
                if (info := session.backend.client_half.info).model_id != model_id:
                    raise FormatError(f"the {name} is another collection's: index it again")
                session.open()
            self._models[model_id] = session
            found.bytes["evaluation_keys"] += info.forecast.key_bytes
        return cast(Session, self._models[model_id])


def _size(manifest: Manifest, length: float) -> float:
    """Return the greatest score that a query of this length could have."""
    return 1.0 if manifest.settings.similarity == "cosine" else length * manifest.longest


def _rerank(session: Session, query: str, found: Found) -> None:
    half, pairs = session.backend.client_half, [(query, each["text"]) for each in found.results]
    inputs = TextOptions(truncate=True).tokenize(half.embedder, pairs)
    with found.steps.timed("evaluate"):
        readings = list(session.readings(inputs))
    for result, reading in zip(found.results, readings, strict=True):
        values = None if reading.values is None else output_of(half.info, reading.values)
        result["retrieval_score"] = result["score"]
        result["score"] = None if values is None else float(values[0])
        result.update(status=reading.status, truncated=reading.truncated)
    found.results.sort(key=lambda each: np.inf if each["score"] is None else -each["score"])
    batches, forecast = -(-len(pairs) // half.info.batch_size), half.info.forecast
    found.bytes.update(request=batches * forecast.request_bytes)
    found.bytes.update(response=batches * forecast.response_bytes)
