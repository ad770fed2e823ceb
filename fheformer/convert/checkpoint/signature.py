"""Which parameter of a model's `forward` takes each of a tokenizer's outputs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable

import torch

from fheformer.inputs.tokens import INPUTS

_OTHER_NAMES = {
    "attention_mask": re.compile("mask"),
    "token_type_ids": re.compile(r"(token_?)?(type|seg(ment)?)s?(_?ids?)?"),
}


class Signature:
    """Inputs match parameters by name, and then the required ones that are left, in order."""

    def __init__(self, model: torch.nn.Module) -> None:
        declared = inspect.signature(model.forward).parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in declared)
        named = {p.name: p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        found = {name: named.pop(name) for name in INPUTS if name in named}
        for name, pattern in _OTHER_NAMES.items():
            if name not in found and (own := next(filter(pattern.fullmatch, named), None)):
                found[name] = named.pop(own)
        required = [p for p in named.values() if p.default is p.empty]
        found.update(zip([name for name in INPUTS if name not in found], required, strict=False))
        self._names = {name: name for name in named} | {name: p.name for name, p in found.items()}
        self.required = [name for name, p in found.items() if p.default is p.empty]

    def parameters(self, inputs: Iterable[str]) -> dict[str, str]:
        """Return the parameter for each of these inputs that the model takes."""
        taken = (name for name in inputs if self._takes_any or name in self._names)
        return {name: self._names.get(name, name) for name in taken}
