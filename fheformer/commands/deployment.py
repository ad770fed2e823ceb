"""The commands that make keys and requests, and those of a server. None of them imports torch."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fheformer.commands.asking import Asking
from fheformer.commands.reports import side_report
from fheformer.errors import InputError
from fheformer.inputs.texts import Texts
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.model import FHEModel
from fheformer.runtime.client import Client
from fheformer.runtime.execution.progress_folder import ProgressFolder
from fheformer.runtime.key_folder import KeyFolder
from fheformer.runtime.remote.protocol import DEFAULT_HOST, DEFAULT_PORT
from fheformer.runtime.server import Server
from fheformer.search.documents_file import is_collection
from fheformer.serve.limits import Limits
from fheformer.storage.container import check_writable
from fheformer.storage.keys import KeyFile
from fheformer.storage.messages import Request, RequestFile
from fheformer.storage.model_files import ServerModel
from fheformer.system.memory import parse_size
from fheformer.system.paths import PathLike, user_path
from fheformer.system.stopwatch import Stopwatch


def keygen(
    folder: PathLike | FHEModel,
    output: PathLike,
    *,
    force: bool = False,
    progress: bool = True,
    **opening: Any,
) -> dict[str, Any]:
    """Write `output`/secret.key and `output`/evaluation.keys.

    Here and below, `opening` has `threads` and `allow_insecure`, as for a Client.
    """
    watch, keys = Stopwatch(), KeyFolder(output)
    client = Client.from_pretrained(folder, **opening)
    with keys.locked(), watch.timed("keygen"):
        if keys.evaluation.is_file() and not (force or os.path.lexists(keys.secret)):
            raise InputError(
                f"{keys.evaluation} exists, and belongs to a secret key that is kept elsewhere: "
                "choose another folder, or pass `force=True`"
            )
        keys.fill(client, force, progress)
    files = {"secret_key": str(keys.secret), "evaluation_keys": str(keys.evaluation)}
    return {**files, **side_report(client.info, watch)}


def encrypt(
    folder: PathLike | FHEModel,
    texts: Texts | os.PathLike[str] | None = None,
    *,
    key: PathLike,
    output: PathLike,
    **opening: Any,
) -> dict[str, Any]:
    """Write one request for all of `texts`. The options for the inputs are as for `run`."""
    check_writable(output, inputs=[texts] if isinstance(texts, os.PathLike) else [])
    check_writable(output, (asking := Asking(texts, opening)).files)
    watch, client = Stopwatch(), Client.from_pretrained(folder, key, **opening)
    tokens = asking.prepare(client.half).padded()
    with watch.timed("encrypt"):
        client.encrypt(tokens).save(output)
    counts = {"inputs": len(tokens.truncated), "truncated": int(tokens.truncated.sum())}
    return {"request": str(output), **counts, **side_report(client.info, watch)}


def evaluate(
    folder: PathLike | FHEModel,
    request: PathLike,
    *,
    keys: PathLike,
    output: PathLike,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    device: str = "auto",
    progress: bool = True,
) -> dict[str, Any]:
    """Answer the file `request`. Every check comes before the slow steps.

    Until the response is written, `output`.progress holds what is done, for a later call.
    """
    check_writable(output, inputs=(request, keys))
    if memory_limit is not None:
        parse_size(memory_limit)
    watch, message, key_id = Stopwatch(), RequestFile(request), KeyFile.read(keys).key_id
    with ProgressFolder.locked(f"{user_path(output)}.progress") as kept:
        model = ServerModel.load(folder)
        Request.require(message.outline, model.info.model_id, key_id)
        message.outline.require_batches(model.info.batch_size)
        server = Server(model, keys, threads=threads, memory_limit=memory_limit, device=device)
        with watch.timed("evaluate"):
            server.evaluate_file(message, output, kept, progress)
        kept.discard()
    machine = {"kernel": choose_kernel(), "threads": choose_threads(threads), **server.device.facts}
    files = {"response": str(output), "inputs": message.outline.inputs}
    effort = {"resumed": server.last_resumed, "spilled_bytes": server.last_spilled}
    report = side_report(model.info, watch)
    report["notes"] += filter(None, [server.device.note])
    return {**files, **effort, **machine, **report}


def serve(
    folder: PathLike | FHEModel,
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    state_dir: PathLike | None = None,
    tokens: PathLike | None = None,
    tls_cert: PathLike | None = None,
    tls_key: PathLike | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    device: str = "auto",
    ray: str | None = None,
    **limits: Any,
) -> dict[str, Any]:
    """Serve a converted model or a collection over HTTP, until SIGINT or SIGTERM.

    `limits` are the fields of `Limits`.

    With `ray`, jobs run on that cluster, and `threads`, `memory_limit` and `device` are each
    worker's. A job that its GPU fails goes on on the CPU.
    """
    from fheformer.search.routes import make_search_app  # these load FastAPI
    from fheformer.search.service import SearchService
    from fheformer.serve.listener import Listener
    from fheformer.serve.routes import make_app
    from fheformer.serve.service import Service

    listener = Listener(host, port, tokens, tls_cert, tls_key)
    settings = state_dir, Limits(**limits), threads, memory_limit, ray, device
    if isinstance(folder, FHEModel):
        with tempfile.TemporaryDirectory() as saved:  # whose files the service holds open
            folder.save_pretrained(saved)
            service = Service(saved, *settings)
    elif is_collection(folder):
        collection = SearchService(folder, *settings)
        with _logging() as log:
            greeting = "Serving a collection of %d documents. Listening on %s"
            count = collection.host.manifest().documents
            app = partial(make_search_app, collection)
            listener.serve(collection, app, partial(log.info, greeting, count))
        unfinished = sum(len(model.jobs) for model in collection.models.values())
        return {"state_dir": None, "unfinished_jobs": unfinished, "notes": []}
    else:
        service = Service(folder, *settings)
    with _logging() as log:
        greeting = "Serving the model %s on %s. Listening on %s"
        announce = partial(
            log.info, greeting, service.checked_id, service.evaluator.machine["device"]
        )
        listener.serve(service, partial(make_app, service), announce)
    left = {"state_dir": str(service.state_dir), "unfinished_jobs": len(service.jobs)}
    return {**left, **side_report(service.info, Stopwatch())}


@contextmanager
def _logging() -> Iterator[logging.Logger]:
    log, handler = logging.getLogger("fheformer"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield log
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
