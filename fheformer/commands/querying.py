"""The commands for a client of `fheformer serve`. None of them imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from fheformer.commands.asking import Answerer, Asking
from fheformer.commands.continuation import NO_REFERENCE, continued
from fheformer.commands.reports import side_report
from fheformer.errors import InputError
from fheformer.inputs.texts import Texts
from fheformer.runtime.client import Client
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.key_folder import KeyFolder
from fheformer.runtime.remote.protocol import State
from fheformer.runtime.session import Session
from fheformer.system.paths import PathLike

if TYPE_CHECKING:
    from fheformer.runtime.remote.client import RemoteClient

_ALL = "all"


def query(
    url: str,
    texts: Texts | os.PathLike[str] | None = None,
    *,
    key_dir: PathLike,
    output: PathLike | None = None,
    **opening: Any,
) -> dict[str, Any]:
    """Have a server answer. The same call picks up the jobs of one that was cut off.

    Args:
        url: Where `fheformer serve` listens.
        texts: The inputs, as for `run`.
        key_dir: A folder that keeps your keys and your half of the model.
        output: A file for the answers, as for `run`.
        **opening: The options of `Client.from_url`, and those for the inputs that `run` takes.

    Returns:
        A report whose `results` has each input's answer, with the `model_id` and the `jobs`.

    Raises:
        InputError: An input or an option is not usable.
        ServiceError: The server refused the call, or could not be reached in time.
    """
    files = opening.get("token_file"), opening.get("ca_file")
    with (
        Asking(texts, opening, output, files) as asking,
        closing(Client.from_url(url, key_dir, **opening)) as client,
    ):
        answers = asking.answer(Answerer.of(session := client.session(), client.model_id))
    return {**answers, **_report(client, session)}


def generate_at(
    url: str, prompt: Prompt, decoding: Decoding, progress: bool, **opening: Any
) -> dict[str, Any]:
    """Have the server at `url` continue `prompt`."""
    key_dir = opening.pop("key_dir", None)
    with closing(Client.from_url(url, key_dir, progress=progress, **opening)) as client:
        ids = prompt_ids(client.half, prompt, decoding)
        answer = continued(session := client.session(), ids, decoding, progress)
    return {**answer, **NO_REFERENCE, **_report(client, session)}


def jobs(
    url: str, *, cancel: Sequence[str] = (), delete: Sequence[str] = (), **connection: Any
) -> dict[str, Any]:
    """List your jobs on a server, after removing those that are named.

    Args:
        url: Where `fheformer serve` listens.
        cancel: The ids of jobs to stop, or "all" for every unfinished one.
        delete: The ids of jobs to remove with their results, or "all".
        **connection: `token`, `token_file`, `ca_file` and `wait`, as for `Client.from_url`.

    Returns:
        The `jobs` that are left, and the ids that were `removed`.

    Raises:
        InputError: An id is not among your jobs. Nothing is then removed.
        ServiceError: The server refused the call, or could not be reached in time.
    """
    connection.pop("key_dir", None)
    ended = (State.DONE, State.FAILED)
    return _manage(url, "jobs", connection, [(cancel, ended), (delete, ())])


def keys(
    url: str, *, delete: Sequence[str] = (), key_dir: PathLike | None = None, **connection: Any
) -> dict[str, Any]:
    """List your sets of evaluation keys on a server, after removing those that are named.

    Args:
        url: Where `fheformer serve` listens.
        delete: The ids of sets to remove, or "all".
        key_dir: A folder of keys, whose sets are marked as `in_key_dir`.
        **connection: `token`, `token_file`, `ca_file` and `wait`, as for `Client.from_url`.

    Returns:
        The `keys` that are left, and the ids that were `removed`.

    Raises:
        InputError: An id is not among your keys. Nothing is then removed.
        ServiceError: The server refused the call, or could not be reached in time.
    """
    own = set() if key_dir is None else KeyFolder(key_dir).key_ids()
    report = _manage(url, "keys", connection, [(delete, ())])
    return report | {"keys": [x | {"in_key_dir": x["id"] in own} for x in report["keys"]]}


def _manage(
    url: str,
    kind: str,
    connection: dict[str, Any],
    orders: list[tuple[Sequence[str], Sequence[State]]],
) -> dict[str, Any]:
    """Each order has the ids to remove, and the states that "all" spares."""
    from fheformer.runtime.remote import account  # which loads an HTTP library
    from fheformer.runtime.remote.connection import Connection

    with closing(Connection(url, **connection)) as server:
        found, chosen = account.listing(server, kind), list[str]()
        for given, spared in orders:
            ids = [given] if isinstance(given, str) else given
            chosen += (name for name in ids if name != _ALL)
            chosen += (x["id"] for x in found if _ALL in ids and x.get("state") not in spared)
        routes = {name: account.route(kind, name) for name in chosen}
        if unknown := sorted(routes.keys() - {each["id"] for each in found}):
            raise InputError(
                f"{unknown[0]} is not among your {kind} on this server, so nothing was removed: "
                f"`fheformer {kind} URL` lists them"
            )
        for route in routes.values():
            server.call("DELETE", route)
        return {kind: account.listing(server, kind), "removed": list(routes), "notes": []}


def _report(client: RemoteClient, session: Session) -> dict[str, Any]:
    report = side_report(client.info, session)
    report["notes"][:0] = client.notes
    machine = {name: client.served.get(name) for name in ("kernel", "threads", "device")}
    submitted = getattr(session.backend, "jobs", [])
    return {**machine, **report, "model_id": client.model_id, "jobs": submitted}
