"""Our times beside other libraries', in one run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from fheformer import _native
from fheformer.bench.argmax import ARGMAXES, argmax
from fheformer.bench.compiled_peers import lattigo, poulpy, tfhe_rs
from fheformer.bench.integers import INTEGERS
from fheformer.bench.models import MODELS, Runs
from fheformer.bench.offline import offline_product
from fheformer.bench.openfhe_peer import check_python, openfhe
from fheformer.bench.peer import NotTimedError, Peer
from fheformer.bench.primitives import PRIMITIVES
from fheformer.bench.search import SEARCHES, private_search
from fheformer.bench.tables import TABLES
from fheformer.errors import FHEFormerError, InputError
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.runtime.devices.choice import Device, choose_device
from fheformer.storage.container import check_writable
from fheformer.system.paths import PathLike, user_path

Row = dict[str, Any]

QUICK = (*PRIMITIVES, "offline-product")
BENCHMARKS: tuple[str, ...] = (*QUICK, *ARGMAXES, *TABLES, *INTEGERS, *SEARCHES, *MODELS)
BENCHMARKS += ("threads", "backends", "convert")
_GROUPS: dict[str, Iterable[str]] = {"argmax": ARGMAXES, "tfhe": INTEGERS, "search": SEARCHES}
# What each times. The fastest comes first, and so gives the headline.
PEERS = {
    "poulpy": ("bootstrap",),
    "tfhe-rs": ("pbs",),
    "openfhe": ("rotate", "multiply", "pbs", "bootstrap", "lut"),
    "lattigo": ("rotate", "multiply", "bootstrap"),
}
_INSTALLED_PEERS = ("openfhe",)  # which is timed unasked, if it is there already


def bench(
    names: Sequence[str] = (),
    *,
    threads: int | None = None,
    device: str = "cpu",
    peers: Sequence[str] | None = None,
    peer_python: str | None = None,
    models: PathLike | None = None,
) -> dict[str, Any]:
    """Time primitives or whole models, beside other libraries in the same run.

    Args:
        names: The benchmarks to run. The default is the quick ones.
        threads: By default, primitives use one thread and whole models every core.
        device: Where the CKKS primitives and the whole models run.
        peers: The libraries to download, build and time. By default only OpenFHE is timed, and only
            if it is installed.
        peer_python: A Python 3.10 in which to run OpenFHE.
        models: A folder that keeps the conversions for later runs.

    Returns:
        The `rows`, one for each benchmark and peer. `r_seconds` is the time of one OpenFHE rotation
        on one thread, as a measure of the machine. `notes` says what could not run, and why.

    Raises:
        InputError: A benchmark or a peer is unknown.
    """
    names, is_asked = list(names or QUICK), peers is not None
    peers = list(_INSTALLED_PEERS if peers is None else peers)
    names = list(dict.fromkeys(one for n in names for one in _GROUPS.get(n, [n])))
    for kind, given, known in (("benchmark", names, BENCHMARKS), ("peer", peers, tuple(PEERS))):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"no {kind} {', '.join(unknown)}: choose from {', '.join(known)}")
    if peer_python is not None:
        check_python(peer_python)
    if models is not None:
        check_writable(user_path(models) / "trace.json", keyword="models")
    kernel, most = choose_kernel(), choose_threads(threads)
    chosen = choose_device(device, most)
    notes = list(filter(None, [chosen.note]))
    theirs, unit = _time_peers(peers, peer_python, is_asked, names, notes)
    if not is_asked and {*map(_operation, names)} & {x for own in PEERS.values() for x in own}:
        notes.append(
            f"Other peers are downloaded and built if you name them: `peers={' '.join(PEERS)}`."
        )

    rows: list[Row] = []
    with closing(Runs(None if models is None else user_path(models), chosen.kind)) as runs:
        for name in names:
            used = 1 if threads is None and name in (*QUICK, "lut", *INTEGERS) else most
            row = {"name": name, "threads": used, "peer": None, "peer_seconds": None}
            with _noted(notes):
                row.update(_ours(name, used, chosen, runs))
                with _noted(notes):
                    row.update(_our_other_way(name, used, runs))
                beside = theirs.get(_operation(name), {}).items()
                rows += [{**row, "peer": peer, "peer_seconds": t} for peer, t in beside] or [row]
    return {"rows": rows, "r_seconds": unit, "kernel": kernel, "notes": notes}


def _operation(name: str) -> str:
    return name.removesuffix("-avx2")


def _ours(name: str, threads: int, device: Device, runs: Runs) -> Row:
    if name in PRIMITIVES:
        try:
            return PRIMITIVES[name](threads, device)
        except _native.DeviceFault as fault:
            raise NotTimedError(f"{name} was not timed, since {fault}") from None
    if name == "offline-product":
        return offline_product(threads)
    if name in TABLES or name in INTEGERS:
        return {**TABLES, **INTEGERS}[name](threads)
    if name in SEARCHES:
        return private_search(SEARCHES[name], threads)
    if name in ARGMAXES:
        return argmax(ARGMAXES[name], threads)
    if name == "convert":
        return runs.convert("bert-base")
    return runs.measure({"threads": "bert-base", "backends": "two-layer"}.get(name, name), threads)


def _our_other_way(name: str, threads: int, runs: Runs) -> Row:
    if name == "threads":
        peer, row = "bert-base on one thread", runs.measure("bert-base", 1)
    elif name == "backends":
        peer, row = "`backend='openfhe'`", runs.measure("two-layer", threads, "openfhe")
    else:
        return {}
    return {"peer": peer, **{f"peer_{key}": value for key, value in row.items()}}


def _time_peers(
    peers: list[str], python: str | None, installs: bool, names: list[str], notes: list[str]
) -> tuple[dict[str, dict[str, float]], float | None]:
    """Return the seconds by operation and peer, and R."""
    finders: dict[str, Callable[[], Peer]] = {
        "poulpy": poulpy,
        "tfhe-rs": tfhe_rs,
        "openfhe": partial(openfhe, python, installs),
        "lattigo": lattigo,
    }
    seconds: dict[str, dict[str, float]] = {}
    unit = None
    for name in dict.fromkeys(peers):
        wanted = {*map(_operation, names), *["rotate"] * (name == "openfhe")}
        if not (operations := [each for each in PEERS[name] if each in wanted]):
            continue
        with _noted(notes):
            peer = finders[name]()
            for operation in operations:  # a bootstrap goes last, as it may not fit in memory
                seconds.setdefault(operation, {})[peer.name] = time = peer.time(operation)
                unit = time if (name, operation) == ("openfhe", "rotate") else unit
    return seconds, unit


@contextmanager
def _noted(notes: list[str]) -> Iterator[None]:
    try:
        yield
    except FHEFormerError as error:
        notes.append(str(error))
