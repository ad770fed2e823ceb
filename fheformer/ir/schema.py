"""Holding what was read from a file to its dataclass's annotations.

A checksum shows that a file is whole, and not that its writer meant well: a client takes its half
of a model from the server.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

_LARGEST = 2**62  # of any count, size or bound
_annotations: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def require_types(record: object) -> None:
    """Raise ValueError unless each field has its type. Whole numbers are never negative."""
    for name, annotation in _annotations(type(record)).items():
        if not _fits(getattr(record, name), annotation):
            raise ValueError(f"its {name} is malformed")


def is_moderate(array: np.ndarray) -> bool:
    """Say whether it holds numbers whose sums and squares stay finite."""
    return bool(-_LARGEST <= array.min(initial=0) <= array.max(initial=0) <= _LARGEST)


def _fits(value: Any, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_fits(value, part) for part in parts)
    if origin is dict:
        entries = value.values() if isinstance(value, dict) else None
        return entries is not None and (parts[1] is Any or all(_fits(x, parts[1]) for x in entries))
    if origin in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        if origin is list or parts[-1] is Ellipsis:
            parts = parts[:1] * len(value)
        return len(parts) == len(value) and all(map(_fits, value, parts))
    if annotation is int:
        return type(value) is int and 0 <= value <= _LARGEST
    if annotation is float:
        return type(value) in (int, float) and abs(value) <= _LARGEST
    if annotation is np.ndarray:
        return isinstance(value, np.ndarray) and is_moderate(value)
    if is_dataclass(annotation):
        require_types(value)
    return isinstance(value, annotation)
