"""What lets its own user, and nobody else, into a server that has no tokens.

A reverse proxy connects from loopback too, so an address says nothing of who is calling.
"""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fheformer.errors import InputError
from fheformer.runtime.remote.protocol import is_loopback
from fheformer.storage.container import atomic_file
from fheformer.system.locks import held, lock
from fheformer.system.paths import state_home

_LOCALHOST = "127.0.0.1", "::1"


class LocalSecret(NamedTuple):
    address: str  # of the server, and the only one that may be sent the secret
    token: str


@contextmanager
def published(address: str, port: int) -> Iterator[str]:
    """Yield a new secret for the port that this process holds. Its file stays locked meanwhile."""
    path, token = _path(address, port), secrets.token_hex(32)
    with ExitStack() as stack:
        try:
            with atomic_file(path, 0o600) as stream:
                stream.write(token.encode())
            lock(stack.enter_context(held(os.open(path, os.O_RDWR))))
        except (OSError, InputError) as error:
            raise InputError(
                f"cannot keep this server's secret in {path.parent}: set XDG_STATE_HOME to a "
                "folder that you can write, or give `tokens=FILE`"
            ) from error
        try:
            yield token
        finally:
            with suppress(OSError):
                if path.read_text() == token:  # or the port's next server has been quicker
                    path.unlink()


def find(host: str, port: int) -> LocalSecret | None:
    """Return the secret of a server that this user is running there now."""
    if not is_loopback(host):
        return None
    for address in _LOCALHOST if host.lower() == "localhost" else (host,):
        with suppress(OSError, ValueError), open(_path(address, port)) as stream:
            try:
                # This succeeds on what a killed server left, whose port may now be anybody's.
                lock(stream.fileno(), wait=False, shared=True)
            except BlockingIOError:
                return LocalSecret(address, stream.read())
    return None


def _path(address: str, port: int) -> Path:
    machine = socket.gethostname()  # several may share a home
    return state_home() / "local" / f"{machine}-{address}-{port}"
