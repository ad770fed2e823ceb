"""What all pipelines share: their options, and running the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from fheformer.convert.options import KEYWORDS
from fheformer.errors import InputError
from fheformer.inputs.adapter import Prepared
from fheformer.model import FHEModel
from fheformer.runtime.outputs import OnOutOfRange, require_answers
from fheformer.runtime.session import Session

_TRUNCATIONS = {"longest_first": True, "do_not_truncate": False}


@dataclass
class Settings:
    """The options of one call. Each pipeline adds its own."""

    truncate: bool = False


class Pipeline(ABC):
    """Holds both sides in one process. The keys are made on the first call."""

    _settings: ClassVar[type] = Settings

    def __init__(
        self,
        model: FHEModel,
        session: Session,
        on_out_of_range: OnOutOfRange,
        defaults: Mapping[str, Any],
    ) -> None:
        self.model = model
        self._session = session
        self._on_out_of_range = on_out_of_range
        self._defaults = _renamed(defaults)

    @abstractmethod
    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Answer one input or several, in the form that Transformers' pipeline does."""

    @classmethod
    def settings(cls, options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Any:
        """Check a call's options, and fill in the rest."""
        chosen = {**(defaults or {}), **_renamed(options)}
        known = [field.name for field in fields(cls._settings)]
        for name in chosen:
            if name in KEYWORDS:
                raise InputError(f"`{name}` is fixed by the conversion: pass it to pipeline()")
            if name not in known:
                raise InputError(f"unknown option {name!r}: this pipeline takes {', '.join(known)}")
        return cls._settings(**chosen)

    def _run(self, inputs: Prepared) -> list[np.ndarray | None]:
        """Return each input's outputs. None, for one out of range, comes only if asked for."""
        results = self._session.outputs(inputs).results
        if self._on_out_of_range == "raise":
            require_answers(results)
        return results


def flagged(*keys: str) -> dict[str, Any]:
    """Return what stands in for the answer to an input that is out of range."""
    return {**dict.fromkeys(keys), "status": "out_of_range"}


def require_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a whole number from 1 up, but is {value!r}")


def _renamed(options: Mapping[str, Any]) -> dict[str, Any]:
    """`truncation` is Transformers' name for `truncate`."""
    named = {"truncate" if name == "truncation" else name: value for name, value in options.items()}
    if isinstance(way := named.get("truncate"), str):
        if way not in _TRUNCATIONS:
            raise InputError(
                f"truncation={way!r} is not supported: pass True, which cuts a question's context "
                "or the longer text of another pair, or shorten the text yourself"
            )
        named["truncate"] = _TRUNCATIONS[way]
    return named
