"""The bounds on what clients can make a server hold."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import Any

from fheformer.errors import InputError


def _limit(default: float, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    """Each field is also a flag of `fheformer serve`."""

    queue: int = _limit(16, "unfinished jobs, of all clients together")
    max_jobs: int = _limit(64, "jobs and results that one client may have stored")
    max_keys: int = _limit(8, "sets of keys that one client may have stored")
    max_conversations: int = _limit(4, "a decoder's caches for one client; the oldest make room")
    max_request_mib: float = _limit(512.0, "the size of one request")
    key_memory_gib: float = _limit(4.0, "memory for keys; the sets that do not fit wait on disk")
    key_days: float = _limit(30.0, "how long keys are kept after their last use")
    result_hours: float = _limit(24.0, "how long a result or a cache is kept")

    def __post_init__(self) -> None:
        for limit in fields(self):
            value, whole = getattr(self, limit.name), isinstance(limit.default, int)
            if not (isinstance(value, int if whole else int | float) and 0 < value < math.inf):
                number = "whole number" if whole else "number"
                raise InputError(f"`{limit.name}` must be a positive {number}, not {value!r}")
