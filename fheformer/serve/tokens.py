"""Bearer tokens, which tell a server's clients apart."""

from __future__ import annotations

import hashlib

from fheformer.errors import ServiceError
from fheformer.storage.ids import ID_DIGITS

LOCAL_USER = ""
ONLY_LOCAL = (
    "this server has no tokens, so it answers only the user who started it, on its own machine "
    "and port: for anyone else, or through a proxy, start it with `tokens=FILE`"
)
_UNKNOWN = "the token is missing or unknown: put yours in `token_file` or FHEFORMER_TOKEN"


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
