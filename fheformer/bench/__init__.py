"""Our times beside OpenFHE's, in one run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fheformer.bench.models import backends
from fheformer.bench.offline import offline_product
from fheformer.bench.peer import PEER, PeerUnavailableError, find_peer
from fheformer.bench.primitives import PRIMITIVES
from fheformer.errors import InputError
from fheformer.runtime.native import choose_kernel, choose_threads

QUICK = {**PRIMITIVES, "offline-product": offline_product}
BENCHMARKS = {**QUICK, "backends": backends}


def bench(
    names: Sequence[str] = (), *, threads: int | None = None, peer_python: str | None = None
) -> dict[str, Any]:
    """Run the named benchmarks, or the quick ones. Where a peer cannot run, `notes` says why.

    Without `threads`, the quick ones use one thread and whole models every core.
    `r_seconds` is R, the unit of our speed targets: one OpenFHE rotation on one thread.
    """
    if unknown := [name for name in names if name not in BENCHMARKS]:
        raise InputError(f"no benchmark {', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}")
    kernel, most = choose_kernel(), choose_threads(threads)
    names = list(dict.fromkeys(names or QUICK))
    notes: list[str] = []
    peer_seconds: dict[str, float] = {}
    try:
        peer = find_peer(peer_python)
        # The peer's bootstrap goes last, since it is the one that may not fit in memory.
        for name in sorted({"rotate", *names} & set(PRIMITIVES), reverse=True):
            peer_seconds[name] = peer.time(name)
    except PeerUnavailableError as error:
        notes.append(str(error))

    rows = []
    for name in names:
        used = 1 if threads is None and name in QUICK else most
        theirs = {"peer": PEER if name in peer_seconds else None}
        row = {"name": name, "threads": used, **theirs, "peer_seconds": peer_seconds.get(name)}
        rows.append({**row, **BENCHMARKS[name](used)})
    notes += [row.pop("note") for row in rows if "note" in row]
    return {"rows": rows, "r_seconds": peer_seconds.get("rotate"), "kernel": kernel, "notes": notes}
