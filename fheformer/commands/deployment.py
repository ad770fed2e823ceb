"""The commands for a client and a server that are apart. None of them imports torch."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from fheformer.commands.answers import read_answer
from fheformer.commands.asking import Asking, by_text, label_entry, take_hypotheses
from fheformer.commands.continuation import NO_REFERENCE, continued
from fheformer.commands.reports import describe
from fheformer.errors import InputError
from fheformer.inputs.texts import Texts
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.runtime.client import Client
from fheformer.runtime.execution.progress_folder import ProgressFolder
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.key_folder import KeyFolder
from fheformer.runtime.remote.protocol import DEFAULT_HOST, DEFAULT_PORT
from fheformer.runtime.server import Server
from fheformer.serve.limits import Limits
from fheformer.serve.tokens import read_tokens
from fheformer.storage.container import check_writable
from fheformer.storage.keys import KeyFile
from fheformer.storage.messages import Request, RequestFile, Response
from fheformer.storage.model_files import ServerModel
from fheformer.storage.model_info import ModelInfo
from fheformer.system.memory import parse_size, peak_memory
from fheformer.system.paths import PathLike, user_path
from fheformer.system.stopwatch import Stopwatch

if TYPE_CHECKING:
    from fheformer.runtime.remote.client import RemoteClient

CONNECTION_OPTIONS = frozenset(
    ("key_dir", "model_id", "token_file", "ca_file", "wait", "allow_insecure")
)


def keygen(
    folder: PathLike,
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
    return {**files, **_report(client.info, watch)}


def encrypt(
    folder: PathLike,
    texts: Texts | os.PathLike[str] | None = None,
    *,
    key: PathLike,
    output: PathLike,
    truncate: bool = False,
    **opening: Any,
) -> dict[str, Any]:
    """Write one request for all of `texts`."""
    check_writable(output, inputs=[texts] if isinstance(texts, os.PathLike) else [])
    asking = Asking(texts, truncate, opening)
    if asking.has_images:
        check_writable(output, [x for x in asking.items if isinstance(x, str | os.PathLike)])
    watch, client = Stopwatch(), Client.from_pretrained(folder, key, **opening)
    tokens = asking.prepare(client.half)
    with watch.timed("encrypt"):
        client.encrypt(tokens).save(output)
    counts = {"inputs": len(tokens.truncated), "truncated": int(tokens.truncated.sum())}
    return {"request": str(output), **counts, **_report(client.info, watch)}


def evaluate(
    folder: PathLike,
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
    report = _report(model.info, watch)
    report["notes"] += filter(None, [server.device.note])
    return {**files, **effort, **machine, **report}


def decrypt(
    folder: PathLike,
    response: PathLike,
    *,
    key: PathLike,
    request: PathLike | None = None,
    **opening: Any,
) -> dict[str, Any]:
    """Return the answers in the file `response`, which must be those to `request` if given.

    A zero-shot request needs the same `candidate_labels` again, in their order.
    """
    hypotheses = take_hypotheses(opening)
    watch, client = Stopwatch(), Client.from_pretrained(folder, key, **opening)
    with watch.timed("decrypt"):
        asked = None if request is None else RequestFile(request)
        outputs = client.decrypt(Response.load(response), request=asked)
    values, read = outputs.results, partial(read_answer, client.info)
    if hypotheses is not None:
        hypotheses.require_fit(client.info)
        if len(values) % len(hypotheses.labels):
            raise InputError(
                f"{response} holds {len(values)} answers, which {len(hypotheses.labels)} "
                "`candidate_labels` do not divide: give those of the request"
            )
        values, read = hypotheses.grouped(values), partial(label_entry, hypotheses, client.info)
    answers = zip(values, by_text(hypotheses, outputs.spoiled), strict=True)
    results = [{**read(one, spoiled=lost), "spoiled": lost} for one, lost in answers]
    return {"results": results, **_report(client.info, watch)}


def serve(
    folder: PathLike,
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
    """Answer over HTTP until SIGINT or SIGTERM. `limits` are the fields of `Limits`.

    With `ray`, jobs run on that cluster, and `threads`, `memory_limit` and `device` are each
    worker's. A job that its GPU fails goes on on the CPU.
    """
    from fheformer.serve.listener import Listener  # these load FastAPI
    from fheformer.serve.service import Service

    listener = Listener(host, port, tokens, tls_cert, tls_key)
    service = Service(folder, state_dir, Limits(**limits), threads, memory_limit, ray, device)
    log, handler = logging.getLogger("fheformer"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        greeting = "Serving the model %s on %s. Listening on %s"
        where = service.evaluator.machine["device"]
        listener.serve(service, partial(log.info, greeting, service.checked_id, where))
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    left = {"state_dir": str(service.state_dir), "unfinished_jobs": len(service.jobs)}
    return {**left, **_report(service.info, Stopwatch())}


def query(
    url: str,
    texts: Texts | os.PathLike[str] | None = None,
    *,
    key_dir: PathLike,
    retry_spoiled: bool = False,
    truncate: bool = False,
    **opening: Any,
) -> dict[str, Any]:
    """Have the server at `url` answer `texts`.

    `retry_spoiled` sends a spoiled batch again, which shows the server which of its inputs were
    flagged. `opening` has `token_file`, without which the token is in FHEFORMER_TOKEN, and
    `model_id`, `ca_file`, `wait`, `threads`, `progress` and `allow_insecure`, as for
    `Client.from_url`.
    """
    asking = Asking(texts, truncate, opening)
    with _connect(url, key_dir, **opening) as client:
        inputs = asking.answerable(client.half)
        outputs = (session := client.session(retry_spoiled)).outputs(inputs)
    results = asking.entries(client.half, inputs, outputs)
    return {"results": results, **_remote_report(client, session)}


def generate_at(
    url: str, prompt: Prompt, decoding: Decoding, progress: bool, **opening: Any
) -> dict[str, Any]:
    """Have the server at `url` continue `prompt`."""
    with _connect(url, progress=progress, **opening) as client:
        ids = prompt_ids(client.half, prompt, decoding)
        answer = continued(session := client.session(), ids, decoding, progress)
    return {**answer, **NO_REFERENCE, **_remote_report(client, session)}


def _connect(
    url: str, key_dir: PathLike | None = None, token_file: PathLike | None = None, **opening: Any
) -> closing[RemoteClient]:
    if key_dir is None:
        raise InputError("with a server, your keys need a folder: pass `key_dir`")
    token = os.environ.get("FHEFORMER_TOKEN", "").strip() or None
    if token_file is not None:
        token, *others = read_tokens(token_file)
        if others:
            raise InputError(f"{token_file} holds several tokens: keep only your own in it")
    return closing(Client.from_url(url, key_dir, token=token, **opening))


def _remote_report(client: RemoteClient, watch: Stopwatch) -> dict[str, Any]:
    report = _report(client.info, watch)
    if client.model_change is not None:
        report["notes"].insert(0, client.model_change)
    machine = {name: client.served.get(name) for name in ("kernel", "threads", "device")}
    return {**machine, **report, "model_id": client.model_id}


def _report(info: ModelInfo, watch: Stopwatch) -> dict[str, Any]:
    return {
        "backend": "native",
        **describe(info, advise=False),
        "seconds": dict(watch.seconds),
        "peak_memory_bytes": peak_memory(),
    }
