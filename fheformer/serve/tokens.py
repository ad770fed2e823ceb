"""Bearer tokens, which tell a server's clients apart."""

from __future__ import annotations

import hashlib

from fheformer.errors import InputError, ServiceError
from fheformer.inputs.files.contents import read_bytes, split_lines
from fheformer.runtime.remote.protocol import TOKEN, TOKEN_RULE
from fheformer.storage.ids import ID_DIGITS
from fheformer.system.paths import PathLike, user_path

LOCAL_USER = ""
ONLY_LOCAL = (
    "this server has no tokens, so it answers only the user who started it, on its own machine "
    "and port: for anyone else, or through a proxy, start it with `tokens=FILE`"
)
_UNKNOWN = "the token is missing or unknown: put yours in `token_file` or FHEFORMER_TOKEN"
_MOST_BYTES = 1 << 20


def read_tokens(path: PathLike) -> dict[str, str]:
    """Return each token's client. A line is `NAME TOKEN`, or a token that is its own name."""
    clients: dict[str, str] = {}
    file = user_path(path)
    for number, line in enumerate(split_lines(file, read_bytes(file, _MOST_BYTES)), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        if len(words) > 2 or not TOKEN.fullmatch(words[-1]):
            raise InputError(
                f"line {number} of {path} is not `NAME TOKEN` or `TOKEN`: a token is {TOKEN_RULE}, "
                "such as `openssl rand -hex 16` prints"
            )
        if clients.setdefault(words[-1], words[0]) != words[0]:
            raise InputError(f"line {number} of {path} repeats a token: give each client its own")
    if not clients:
        raise InputError(f"{path} holds no token: write one a line")
    return clients


class Gate:
    """Takes each token's client. A server without tokens has one: its own user, who has no name."""

    def __init__(self, clients: dict[str, str]) -> None:
        # Looking up a hash takes a time that says nothing of the tokens.
        self._owners = {_hash(token): _hash(name) for token, name in clients.items()}
        self.is_local = LOCAL_USER in clients.values()

    def owner(self, authorization: str) -> str:
        """Return an id for the client that sent this header."""
        scheme, _, token = authorization.partition(" ")
        owner = self._owners.get(_hash(token.strip()))
        if scheme.lower() != "bearer" or owner is None:
            raise ServiceError(ONLY_LOCAL if self.is_local else _UNKNOWN, 401)
        return owner


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:ID_DIGITS]
