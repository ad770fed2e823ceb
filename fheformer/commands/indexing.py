"""The `index` command: making a collection, and changing its documents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fheformer.errors import InputError, explained
from fheformer.model import FHEModel
from fheformer.search import products
from fheformer.search.cells import DEGREE, PART_BYTES, DocumentId
from fheformer.search.checkpoints import Embedding, save_reranker
from fheformer.search.documents_file import Contents, is_collection, require_collection
from fheformer.search.protocol import DOCUMENTS_FILE, MOST_FEATURES, Manifest, Settings
from fheformer.search.user_documents import read_documents, read_vectors
from fheformer.sources import Source
from fheformer.storage import origins
from fheformer.storage.hub import hub_access
from fheformer.storage.model_folders import check_destination
from fheformer.system.drafts import drafted_folder
from fheformer.system.locks import locked_folder
from fheformer.system.memory import format_size
from fheformer.system.paths import PathLike, user_path

ENCODERS = ("client", "server")
_OF_A_NEW_ONE = ("max_length", "calibration", "tolerance", "pooling", "insecure_log_degree")


def index(
    model: Source | FHEModel | None = None,
    documents: Any = None,
    *,
    output: PathLike,
    vectors: Any = None,
    add: bool = False,
    replace: bool = False,
    remove: Sequence[DocumentId] = (),
    encoder: str | None = None,
    rerank: Source | None = None,
    rerank_max_length: int | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Make a collection of documents for private search, or change the documents of one.

    Args:
        model: The embedder's checkpoint, or an `FHEModel` that was converted from it. Without one,
            a query must be a vector. A change needs none if the first can still be found.
        documents: A file or a table of the documents.
        output: The collection's folder.
        vectors: An array with a row for each document, or its .npy file, in place of embedding
            them.
        add: Whether to add the documents to the collection that is there.
        replace: Whether to replace all of its documents with these.
        remove: The ids of documents to remove from it.
        encoder: Who embeds a query: "client" in the clear, which is the default, or "server" under
            encryption.
        rerank: A cross-encoder that re-ranks the fetched documents, under encryption.
        rerank_max_length: The most tokens in a pair of a query and a document, 128 by default.
        text_column: The column of the texts, by default `text`.
        id_column: The column of the ids, by default `id`. Without one, the documents are numbered.
        progress: Whether to show progress bars on standard error.
        **options: `max_length` for a query, and the other options of `FHEModel.from_pretrained`.

    Returns:
        A report with the numbers of `documents`, and of those `added`, `removed` and `truncated`.

    Raises:
        InputError: An id is repeated or unknown, a vector is not usable, or the folder holds a
            collection and no change was asked for. The collection then stays as it was.
    """
    folder, options = user_path(output), {**options, "progress": progress}
    if isinstance(model, FHEModel):
        model = model.held_checkpoint or model.info.source
    remove = [remove] if isinstance(remove, str | int) else remove
    creation = {"encoder": encoder, "rerank": rerank, "rerank_max_length": rerank_max_length}
    _check(output, model, documents, vectors, (add, replace, bool(remove)), creation | options)
    with _locked(folder):
        old = Contents.load(folder) if add or replace or remove else None
        if old is None and is_collection(folder):
            raise InputError(
                f"{output} holds a collection already: pass `add=True` or `replace=True`, or "
                "choose another `output`"
            )
        kept = [] if old is None or replace else _remaining(old, remove)
        earlier = [] if old is None else [old.documents[row] for row in kept]
        taken = (name for name, _ in earlier)
        new = [] if documents is None else read_documents(documents, text_column, id_column, taken)
        texts, cut = [text for _, text in new], 0
        found = None if vectors is None else read_vectors(vectors, len(new))
        embedding = _embedding(model, old, options, is_needed=bool(new) and found is None)
        if found is None and embedding is not None and new:
            found, cut = embedding.embed(texts)
        if old is None:
            assert found is not None
            contents = _empty(embedding, found)
        else:
            contents = Contents(old.settings, earlier, old.vectors[kept], old.origin)
        if found is not None:
            _extend(contents, new, found)
        if old is not None:
            manifest = contents.save(folder)
        else:
            with drafted_folder(folder, last=DOCUMENTS_FILE) as draft:
                _add_models(contents, draft, embedding, texts, creation, options)
                manifest = contents.save(draft)
    removed = 0 if old is None else len(old.documents) - len(kept)
    counts = {"added": len(new), "removed": removed, "truncated": cut}
    return {"collection": str(output), **counts, **_described(manifest, cut)}


def _check(
    output: PathLike,
    model: object,
    documents: object,
    vectors: object,
    changes: tuple[bool, bool, bool],
    options: dict[str, Any],
) -> None:
    add, replace, removes = changes
    check_destination(output)
    if options["encoder"] not in (None, *ENCODERS):
        raise InputError(f"`encoder` is client or server, and not {options['encoder']!r:.40}")
    if replace and (add or removes):
        raise InputError("`replace=True` leaves nothing to add to or remove from: give it alone")
    if (documents is None) != (removes and not add) or (documents is None and vectors is not None):
        raise InputError("give `documents` to index, add or replace; with `remove`, `add=True` too")
    if any(changes):
        require_collection(output)
        fixed = ("encoder", "rerank", "rerank_max_length", *_OF_A_NEW_ONE)
        for name in (name for name in fixed if options.get(name) is not None):
            raise InputError(f"`{name}` is fixed when a collection is made: leave it out")
    elif model is None and (vectors is None or options["encoder"] or options["rerank"]):
        raise InputError(
            "give a model that embeds the documents and the queries, or `vectors` alone"
        )
    elif options["encoder"] != "server":
        for name in (name for name in ("calibration", "tolerance") if name in options):
            raise InputError(f"`{name}` goes with `encoder='server'`: leave it out")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with explained(f"write to {folder}", "wait for any other `index` there, or choose another"):
            if not folder.exists():
                folder.mkdir(parents=True)
                stack.callback(_remove_if_empty, folder)
            stack.enter_context(locked_folder(folder, wait=False))
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remaining(old: Contents, remove: Sequence[DocumentId]) -> list[int]:
    names, gone = [str(name) for name, _ in old.documents], set(map(str, remove))
    if unknown := sorted(gone.difference(names)):
        raise InputError(f"the collection has no id {unknown[0]!r:.60}, so nothing was changed")
    return [row for row, name in enumerate(names) if name not in gone]


def _embedding(
    model: Any, old: Contents | None, options: dict[str, Any], is_needed: bool
) -> Embedding | None:
    if old is None:
        return None if model is None else Embedding(model, options)
    if model is None and not is_needed:
        return None
    if old.settings.encoder is None:
        raise InputError("this collection was indexed without a model: give `vectors` and no model")
    earlier: dict[str, Any] = {"pooling": old.origin.get("pooling")}
    if model is None:
        model = origins.resolve(str(old.origin.get("source") or ""))
        if not model or origins.is_unresolved(model):
            raise InputError("the model that indexed this collection cannot be found: give it")
        earlier |= {name: old.origin.get(name) for name in ("revision", "subfolder")}
    (embedding := Embedding(model, earlier | options)).require_same(old.origin)
    return embedding


def _empty(embedding: Embedding | None, vectors: np.ndarray) -> Contents:
    features = vectors.shape[1] if embedding is None else len(embedding.probe)
    if features > MOST_FEATURES:
        raise InputError(f"the model gives {features} features, and {MOST_FEATURES} is the limit")
    similarity: Any = "cosine" if embedding is None else embedding.similarity
    settings = Settings(features=features, similarity=similarity, encoder=None)
    return Contents(settings, [], np.zeros((0, features), np.float32), {})


def _extend(contents: Contents, documents: Sequence[Any], vectors: np.ndarray) -> None:
    settings, first = contents.settings, len(contents.vectors)
    if vectors.shape[1] != settings.features:
        raise InputError(
            f"the vectors have {vectors.shape[1]} features, and a query has {settings.features}: "
            "give those of the collection's model"
        )
    joined = np.empty((first + len(vectors), settings.features), np.float32)
    joined[:first] = contents.vectors
    for start in range(0, len(vectors), DEGREE):
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(block := vectors[start : start + DEGREE].astype(float), axis=1)
        for row in np.flatnonzero(~((lengths > 1e-20) & (lengths < 1e20))):
            name = documents[start + row][0]
            raise InputError(f"the vector of {name!r:.60} is zero or not finite: correct it")
        is_cosine = settings.similarity == "cosine"
        joined[first + start :][:DEGREE] = block / lengths[:, None] if is_cosine else block
    contents.documents, contents.vectors = [*contents.documents, *documents], joined


def _add_models(
    contents: Contents,
    folder: Path,
    embedding: Embedding | None,
    texts: list[str],
    creation: dict[str, Any],
    options: dict[str, Any],
) -> None:
    if embedding is None:
        return
    fields: dict[str, Any] = {}
    if creation["rerank"] is not None:
        shared: dict[str, Any] = {
            name: options[name] for name in ("progress", "insecure_log_degree") if name in options
        }
        shared |= {**hub_access(options), "max_length": creation["rerank_max_length"]}
        fields["reranker_id"] = save_reranker(creation["rerank"], folder, texts, shared)
    if creation["encoder"] == "server":
        fields |= embedding.save_for_server(folder, texts)
    else:
        fields |= embedding.save_for_clients(folder)
    contents.settings = msgspec.structs.replace(contents.settings, **fields)
    contents.origin = embedding.origin(fields["encoder_id"])


def _described(manifest: Manifest, cut: int) -> dict[str, Any]:
    settings, each, notes = manifest.settings, products.answer_bytes(manifest.layout), []
    if cut:
        notes.append(
            f"{cut} documents are longer than the model reads. Each is found by its start and "
            "fetched whole: split them into passages to have all of their text count."
        )
    if manifest.cell_width > 1:
        least = format_size(each / manifest.cell_width)
        notes.append(
            f"Every fetch is as large as that of the longest document, {format_size(each)}. With "
            f"none over {PART_BYTES // 1000} kB it would be {least}."
        )
    return {
        "documents": manifest.documents,
        "version": manifest.version,
        **{name: getattr(settings, name) for name in ("features", "similarity", "encoder")},
        "reranks": settings.reranker_id is not None,
        "bytes": {"fetched_text": each},
        "notes": notes,
    }
