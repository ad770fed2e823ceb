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
    """Make a secret key, and the evaluation keys that a server needs.

    Args:
        folder: A converted model: its folder, the half that this step needs, or its hub id.
        output: The folder for `secret.key` and `evaluation.keys`.
        force: Whether to replace keys that are there.
        progress: Whether to show progress bars on standard error.
        **opening: `threads` and `allow_insecure`, as for a `Client`.

    Returns:
        A report with the keys' sizes and the time taken.

    Raises:
        InputError: The folder holds keys already, or cannot be written.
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
    """Write one request for all of the inputs.

    Args:
        folder: A converted model: its folder, the half that this step needs, or its hub id.
        texts: The inputs, as for `run`.
        key: The secret key's file.
        output: The request's file.
        **opening: `threads`, `allow_insecure`, and the options for the inputs that `run` takes.

    Returns:
        A report with the request's size and the time taken.

    Raises:
        InputError: An input is not usable, or the file cannot be written.
        FormatError: The key is damaged, or does not fit the model.
    """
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
    """Answer a request's file, without the secret key. Every check comes before the slow steps.

    Args:
        folder: A converted model: its folder, the half that this step needs, or its hub id.
        request: The file that `encrypt` wrote.
        keys: The file of the client's evaluation keys.
        output: The response's file. Until it is written, a folder of that name with `.progress`
            added holds what is done, and the same call goes on from there.
        threads: How many threads to use. The default is one for each core.
        memory_limit: A bound on the whole process, in bytes or as in "16GiB". The default is what
            is free. Ciphertexts that do not fit wait on disk.
        device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large enough.
        progress: Whether to show progress bars on standard error.

    Returns:
        A report with the response's size and the time taken.

    Raises:
        FormatError: A file is damaged, or is for another key or model.
        MemoryLimitError: The keys and the weights do not fit in the memory.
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

    Args:
        folder: A converted model with both halves, or a collection.
        host: The address to listen on. Any but a loopback address needs `tokens`.
        port: The port to listen on, or 0 for a free one.
        state_dir: The folder for clients' keys and jobs. The default is under `~/.local/state`.
        tokens: A file with a line `NAME TOKEN` for each client. Without it, only the user who
            started the server is answered.
        tls_cert: A certificate chain in PEM, for https.
        tls_key: Its private key.
        threads: How many threads to use. The default is one for each core.
        memory_limit: A bound on the whole process, in bytes or as in "16GiB". The default is what
            is free. Ciphertexts that do not fit wait on disk.
        device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large enough.
        ray: The address of a Ray cluster that runs the jobs. `threads`, `memory_limit` and `device`
            are then each worker's.
        **limits: The limits that `fheformer serve --help` lists, such as `queue` and `key_days`.

    Returns:
        A short report, once the server has stopped.

    Raises:
        InputError: The port or the state folder is in use, or an option is not usable.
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
