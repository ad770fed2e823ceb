"""Joining a Ray cluster that is already running."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from fheformer.errors import ClusterError, InputError
from fheformer.serve.cluster.privacy import withheld

_PROBE_SECONDS = 5
_HTTP2_GREETING, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"
_REMEDY = "give `ray` the address that `ray start --head` printed"
_in_use = threading.Lock()  # Ray has one connection to a process


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield the module `ray`. A connection that the program made itself is used, and left open."""
    place = None if address == "auto" else _parse(address)
    ray = _import_ray()
    if not _in_use.acquire(blocking=False):
        raise ClusterError("this process has a Cluster open already: use that one, or close it")
    try:
        if ray.is_initialized():
            if address not in ("auto", current := ray.get_runtime_context().gcs_address):
                raise ClusterError(f"this process is connected to Ray at {current}: give 'auto'")
            yield ray
            return
        if place is not None:
            _probe(address, place)
        # Ray prints a node's or a worker's death on standard output, and has no option against it.
        printer = ray._private.worker, "print_to_stdstream"
        with patch.object(*printer, lambda *_, **__: None, create=True), withheld(ray):
            try:
                _init(ray, address)
                yield ray
            finally:
                ray.shutdown()
    finally:
        _in_use.release()


def _parse(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not host or "/" in host or not (port.isdecimal() and len(port) < 6 and int(port) < 1 << 16):
        raise InputError(f"a Ray address is HOST:PORT or auto, not {address!r:.80}: {_REMEDY}")
    return host.strip("[]"), int(port)


def _import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")  # or a dead head takes minutes to find
    try:
        import ray
    except ImportError as error:
        raise ClusterError("`ray` needs Ray: pip install 'fheformer[ray]'") from error
    return ray


def _probe(address: str, place: tuple[str, int]) -> None:
    """Ray itself is slow to give up on a port that is closed, or is not gRPC's."""
    try:
        with socket.create_connection(place, _PROBE_SECONDS) as line:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                line.sendall(_HTTP2_GREETING)
                if line.recv(4, socket.MSG_WAITALL)[3:] != _HTTP2_SETTINGS:
                    raise OSError("something else answers there")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ClusterError(f"cannot reach Ray at {address} ({cause}): {_REMEDY}") from error


def _init(ray: Any, address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray's own have no common base
        cause = " ".join(str(error).split())[:300]
        raise ClusterError(
            f"cannot join Ray at {address} ({cause}): run this on one of the cluster's nodes, with "
            "its versions of Ray and Python; `ray start --address ADDRESS --num-cpus 0` adds one"
        ) from error
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray put its own there
