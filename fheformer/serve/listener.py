"""Putting a service on a port."""

from __future__ import annotations

import logging
import signal
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

import uvicorn
from fastapi import FastAPI

from fheformer.errors import InputError, explained
from fheformer.runtime.remote.local_secret import published
from fheformer.runtime.remote.protocol import is_loopback
from fheformer.runtime.remote.token_files import read_tokens
from fheformer.serve.tokens import LOCAL_USER, Gate
from fheformer.system.paths import PathLike, user_path

_MOST_CONNECTIONS, _GOODBYE_SECONDS = 256, 5


class Runnable(Protocol):
    def running(self) -> AbstractContextManager[None]: ...

    def close(self) -> None: ...


class Listener:
    """Checks the network's options, which is quick, before a model is loaded."""

    def __init__(
        self,
        host: str,
        port: int,
        tokens: PathLike | None,
        tls_cert: PathLike | None,
        tls_key: PathLike | None,
    ) -> None:
        if not isinstance(port, int) or not 0 <= port < 1 << 16:
            raise InputError(f"`port` must be from 0 to 65535, but is {port!r}")
        if tokens is None and not is_loopback(host):
            raise InputError(f"`host={host}` is open to other machines: give `tokens=FILE` too")
        self._clients = None if tokens is None else read_tokens(tokens)
        self._address, self._tls = (host, port), _tls_files(tls_cert, tls_key)

    def serve(
        self, service: Runnable, app: Callable[[Gate], FastAPI], announce: Callable[[str], None]
    ) -> None:
        """Answer until SIGINT or SIGTERM. `announce` gets the URL once the port is open."""
        host, port = self._address
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with ExitStack() as stack:
            stack.callback(service.close)
            with explained(f"listen on {host}, port {port}", "choose another `host` or `port`"):
                bound = stack.enter_context(socket.create_server((host, port), family=family))
            address, port = bound.getsockname()[:2]
            clients = self._clients or {stack.enter_context(published(address, port)): LOCAL_USER}
            server = uvicorn.Server(self._config(app(Gate(clients))))
            # Uvicorn raises a signal again as it returns, which would kill a job not yet put back.
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    before = signal.signal(number, lambda *_: setattr(server, "should_exit", True))
                    stack.callback(signal.signal, number, before)
            with service.running(), bound:
                place = f"[{host}]" if ":" in host else host
                announce(f"http{'s' * bool(self._tls)}://{place}:{port}")
                server.run([bound])

    def _config(self, app: FastAPI) -> uvicorn.Config:
        return uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,  # a route names keys and jobs
            server_header=False,
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=_GOODBYE_SECONDS,
            ssl_certfile=self._tls and self._tls[0],
            ssl_keyfile=self._tls and self._tls[1],
        )


def _tls_files(cert: PathLike | None, key: PathLike | None) -> tuple[str, str] | None:
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise InputError("`tls_cert` and `tls_key` go together: give both")
    files = str(user_path(cert)), str(user_path(key))
    remedy = "give a certificate and its key, in PEM and without a password"
    with explained(f"use {cert} and {key}", remedy):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password=b"")
    return files
