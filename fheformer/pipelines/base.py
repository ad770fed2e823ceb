"""What all pipelines share: their options, and running the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any, ClassVar

from fheformer.convert.options import KEYWORDS
from fheformer.errors import InputError
from fheformer.inputs.windows import TextOptions, Windows
from fheformer.pipelines.sessions import Sessions
from fheformer.runtime.outputs import OnOutOfRange, require_answers
from fheformer.runtime.readings import Reading
from fheformer.system.sharing import Shared

_TRUNCATIONS = {"longest_first": True, "do_not_truncate": False}
_TRANSFORMERS_NAMES = {"truncation": "truncate", "doc_stride": "stride"}
_WAYS_WITH_LONG_TEXTS = {"truncate", "long_texts", "stride"}


class TruncatedList(list[Any]):
    """The answer to a text that was cut."""

    truncated = True


class Pipeline(Shared, ABC):
    """Answers as Transformers' pipeline for its task does. The keys are made on the first call.

    `model` is the FHEModel, or the client of the server that has it.
    """

    _settings: ClassVar[type] = TextOptions
    _instead_of_pickling = "call pipeline() in each process"

    def __init__(
        self, sessions: Sessions, on_out_of_range: OnOutOfRange, defaults: Mapping[str, Any]
    ) -> None:
        self.model, self._sessions = sessions.model, sessions
        self._half, self._info = sessions.client_half, sessions.client_half.info
        self._on_out_of_range = on_out_of_range
        self._defaults = _renamed(defaults)

    @abstractmethod
    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """Answer one input or several, in the form that Transformers' pipeline does."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, backend={self._sessions.backend_name!r})"

    @classmethod
    def settings(cls, options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> Any:
        """Check a call's options, and fill in the rest."""
        own, usual = _renamed(options), dict(defaults or {})
        if own.keys() & _WAYS_WITH_LONG_TEXTS:
            keeps_stride = own.get("long_texts") == "window"
            for name in _WAYS_WITH_LONG_TEXTS - ({"stride"} if keeps_stride else set()):
                usual.pop(name, None)
        chosen, known = {**usual, **own}, [field.name for field in fields(cls._settings)]
        for name in chosen:
            if name in KEYWORDS:
                raise InputError(f"`{name}` is fixed by the conversion: pass it to pipeline()")
            if name not in known:
                raise InputError(f"unknown option {name!r}: this pipeline takes {', '.join(known)}")
        return cls._settings(**chosen)

    def _read(self, inputs: Windows) -> list[Reading]:
        """Evaluate. A reading without values comes only if the caller asked for those."""
        readings = list(self._sessions.for_inputs(len(inputs.rows)).readings(inputs))
        if self._on_out_of_range == "raise":
            require_answers([x.values for x in readings], [x.spoiled for x in readings])
        return readings


def flagged(status: str, *keys: str) -> dict[str, Any]:
    """Return what stands in for the answer to an input that has none."""
    return {**dict.fromkeys(keys), "status": status}


def marked(answer: Any, truncated: bool) -> Any:
    """A cut text's dictionaries gain the key `truncated`, and its lists that attribute."""
    if truncated and isinstance(answer, dict):
        return {**answer, "truncated": True}
    if truncated and isinstance(answer, list):
        return TruncatedList(marked(each, truncated) for each in answer)
    return answer


def require_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name} must be a whole number from 1 up, but is {value!r}")


def _renamed(options: Mapping[str, Any]) -> dict[str, Any]:
    named = {_TRANSFORMERS_NAMES.get(name, name): value for name, value in options.items()}
    if isinstance(way := named.get("truncate"), str):
        if way not in _TRUNCATIONS:
            raise InputError(
                f"truncation={way!r} is not supported: pass True, which cuts a question's context "
                "or the longer text of another pair, or shorten the text yourself"
            )
        named["truncate"] = _TRUNCATIONS[way]
    return named
