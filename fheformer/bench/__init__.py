"""Our primitives beside OpenFHE's, on one thread each and in one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fheformer.bench.peer import PEER, PeerUnavailableError, find_peer
from fheformer.bench.primitives import PRIMITIVES
from fheformer.errors import InputError
from fheformer.runtime.native import choose_kernel, choose_threads


def bench(
    names: Sequence[str] = (), *, threads: int | None = 1, peer_python: str | None = None
) -> dict[str, Any]:
    """Time the named primitives, or all of them. Where the peer cannot run, `notes` says why.

    `r_seconds` is R, the unit of our speed targets: one OpenFHE rotation on one thread.
    """
    if unknown := [name for name in names if name not in PRIMITIVES]:
        raise InputError(f"no benchmark {', '.join(unknown)}: choose from {', '.join(PRIMITIVES)}")
    kernel, threads = choose_kernel(), choose_threads(threads)
    names = list(dict.fromkeys(names or PRIMITIVES))
    notes: list[str] = []
    peer_seconds: dict[str, float] = {}
    try:
        peer = find_peer(peer_python)
        # The peer's bootstrap goes last, since it is the one that may not fit in memory.
        for name in sorted({"rotate", *names}, reverse=True):
            peer_seconds[name] = peer.time(name)
    except PeerUnavailableError as error:
        notes.append(str(error))

    rows = [
        {
            "name": name,
            **PRIMITIVES[name](threads),
            "peer": PEER if name in peer_seconds else None,
            "peer_seconds": peer_seconds.get(name),
        }
        for name in names
    ]
    r_seconds = peer_seconds.get("rotate")
    return {
        "rows": rows,
        "r_seconds": r_seconds,
        "kernel": kernel,
        "threads": threads,
        "notes": notes,
    }
