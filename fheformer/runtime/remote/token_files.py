"""Files of bearer tokens: a server's, with all its clients, or one client's own."""

from __future__ import annotations

import os

from fheformer.errors import InputError
from fheformer.inputs.files.contents import read_bytes, split_lines
from fheformer.runtime.remote.protocol import TOKEN, TOKEN_RULE
from fheformer.system.paths import PathLike, user_path

_MOST_BYTES = 1 << 20


def own_token(token: str | None, token_file: PathLike | None) -> str | None:
    if token_file is None and token is None:
        return os.environ.get("FHEFORMER_TOKEN", "").strip() or None
    if token_file is None:
        return token
    if token is not None:
        raise InputError("`token` and `token_file` both give a token: leave one out")
    token, *others = read_tokens(token_file)
    if others:
        raise InputError(f"{token_file} holds several tokens: keep only your own in it")
    return token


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
