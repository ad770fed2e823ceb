"""What both ends of a connection agree on."""

from __future__ import annotations

import ipaddress
import re
from enum import Enum

from fheformer.storage.model_folders import CLIENT_FILE, TOKENIZER_FILE

MODEL_FILES = (TOKENIZER_FILE, CLIENT_FILE)
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
DEFAULT_WAIT = 300.0  # seconds that a client gives a server to come back
# The keywords that only a call with a server's URL takes.
CONNECTION_OPTIONS = frozenset(
    ("key_dir", "model_id", "token_file", "ca_file", "wait", "allow_insecure")
)
TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,256}")
TOKEN_RULE = "16 to 256 letters, digits or ._~+/=-"


def is_url(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


class State(str, Enum):
    UPLOADING = "uploading"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
