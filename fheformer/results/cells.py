"""An input's own cells as JSON, from which dates, decimals and bytes come back as they were."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from fheformer.inputs.frames import is_missing

_TYPES = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal, bytes)}
_TAG = "\0type"


def encode(value: Any) -> str:
    return json.dumps(_plain(value))


def decode(text: str) -> Any:
    return json.loads(text, object_hook=_restored)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's
        value = value.tolist()
    if is_missing(value):
        return None
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, datetime):  # of which pandas has a subclass, as of the next
        return {_TAG: "datetime", "value": value.isoformat()}
    if isinstance(value, timedelta):
        value = timedelta(value.days, value.seconds, value.microseconds)
    if type(value) in _TYPES.values():
        return {_TAG: type(value).__name__, "value": msgspec.to_builtins(value)}
    return str(value)


def _restored(found: dict[str, Any]) -> Any:
    kind = _TYPES.get(str(found.get(_TAG)))
    return found if kind is None else msgspec.convert(found.get("value"), kind)
