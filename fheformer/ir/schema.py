"""Holding what was read from a file to its dataclass's annotations.

A checksum shows that a file is whole, and not that its writer meant well: a client takes its half
of a model from the server. So a stored number is a `Count` or a `Real`, and never a bare one.
"""

from __future__ import annotations

from dataclasses import is_dataclass
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

_LARGEST = 2**62  # which keeps sums and squares finite
Count = Annotated[int, Meta(ge=0, le=_LARGEST)]
Real = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]

_Kind = TypeVar("_Kind")


def parse(kind: type[_Kind], entries: object) -> _Kind:
    """Raises ValueError. A dataclass among `entries` counts as checked already."""
    try:
        value = msgspec.convert(entries, kind, dec_hook=_moderate_array)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $.")
        raise ValueError(f"its {place} is malformed" if place else cause) from error
    _refuse_unknown(entries, value)
    return value


def _moderate_array(_: type, array: Any) -> Any:
    if isinstance(array, np.ndarray) and (
        -_LARGEST <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST
    ):
        return array
    raise ValueError("a table holds something other than finite numbers")


def _refuse_unknown(entries: Any, value: Any) -> None:
    """msgspec drops what a dataclass lacks, and a later version's field may change the answers."""
    if isinstance(entries, dict):
        known = vars(value) if is_dataclass(value) else value
        for name, entry in entries.items():
            if name not in known:
                raise ValueError(f"its {name!r:.40} is unknown")
            if known[name] is not entry:
                _refuse_unknown(entry, known[name])
    elif isinstance(entries, list | tuple) and entries and isinstance(entries[0], dict):
        for pair in zip(entries, value, strict=True):
            _refuse_unknown(*pair)
