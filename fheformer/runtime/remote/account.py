"""What one client has on a server: its jobs and its sets of keys. This needs no key."""

from __future__ import annotations

from typing import Any

from fheformer.errors import InputError
from fheformer.runtime.remote.connection import Connection
from fheformer.storage.ids import ID_DIGITS, is_id

_FIELDS: dict[str, dict[str, Any]] = {
    "jobs": {"id": str, "state": str, "progress": int | float, "ahead": int, "error": str | None},
    "keys": {"id": str, "complete": bool, "received": int, "last_used": str},
}


def listing(server: Connection, kind: str) -> list[dict[str, Any]]:
    """`kind` is "jobs" or "keys". The oldest comes first."""
    found, fields = server.call("GET", f"/v1/{kind}").get(kind), _FIELDS[kind]
    if not isinstance(found, list) or not all(
        isinstance(each, dict) and isinstance(each.get(name), kinds)
        for each in found
        for name, kinds in fields.items()
    ):
        raise server.stranger()
    return [{name: each.get(name) for name in fields} for each in found]


def route(kind: str, name: str) -> str:
    if not is_id(name):
        raise InputError(
            f"{name!r:.50} is not the id of {'a job' if kind == 'jobs' else 'a set of keys'}: give "
            f"its {ID_DIGITS} digits, which `fheformer {kind} URL` lists"
        )
    return f"/v1/{kind}/{name}"
