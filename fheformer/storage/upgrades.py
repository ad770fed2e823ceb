"""From a file of an earlier format to today's, as it loads. No other code knows the earlier ones.

A step changes the header's JSON in place, before any of it is trusted, and may read the blobs.
Ids and hashes stay as they are, so that what was made for a model still matches it. Requests,
responses, secret keys and progress have had one format only, and need no step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from fheformer.errors import FormatError
from fheformer.ir.first_rules import first_giant_step, first_recipe
from fheformer.ir.splits import dense_counts, transform_counts
from fheformer.storage.container import Header

_Tree = dict[str, Any]
_Blobs = Sequence[bytes]
_DECODER_ROUTES = {
    "start": ["prefill", "head"],
    "start and pick": ["prefill", "pick"],
    "step": ["step", "head"],
    "step and pick": ["step", "pick"],
}


def upgraded_fields(header: Header, blobs: _Blobs = ()) -> _Tree:
    """Return the fields of a model's half or of evaluation keys, as today's format has them."""
    for step in _STEPS[header.kind][header.version - 1 :]:
        step(header.fields, blobs)
    return header.fields


def _state_recipe(fields: _Tree, _: _Blobs = ()) -> None:
    fields["recipe"] = asdict(first_recipe(**fields.pop("parameters")))


def _client_to_2(fields: _Tree, _: _Blobs) -> None:
    _info_to_2(fields["info"])
    fields["content"]["adapter"] = "text"
    fields["content"]["settings"]["cuts_second"] = fields["info"]["task"] == "question-answering"


def _client_to_3(fields: _Tree, _: _Blobs) -> None:
    for wiring in (fields["content"]["wiring"], *fields["content"]["stages"].values()):
        wiring["marks_last"] = wiring.get("tables") is not None  # which only decoders had


def _info_to_2(info: _Tree) -> None:
    _state_recipe(info)
    info["multi_label"] = info["score_function"] == "sigmoid" and len(info["labels"]) > 1


def _server_to_2(fields: _Tree, blobs: _Blobs) -> None:
    _info_to_2(fields["info"])
    first = fields["content"]
    record, others = first.pop("record"), first.pop("stages", {})
    stages = {"prefill" if others else "layers": first, **others}
    routes = _DECODER_ROUTES if others else {"start": ["layers"]}
    fields["content"] = {"stages": stages, "routes": routes, "record": record}
    for program in stages.values():
        for op, inputs, outputs, attrs, *_ in program["instructions"]:
            if op == "transform":
                terms = _array(attrs["terms"], blobs, "<i8").tobytes()
                count = partial(transform_counts, terms, len(inputs), len(outputs))
                attrs["giant_step"] = first_giant_step(count)
            elif op == "dense":
                _drop_switch(attrs, "tight")
                shape = _array(attrs["weights"], blobs, "<f4").shape
                layout = attrs["columns"], attrs["cyclic"], attrs["folded"]
                attrs["giant_step"] = first_giant_step(partial(dense_counts, *shape, *layout))
            elif op in ("bootstrap", "look_up", "expand"):
                _drop_switch(attrs, "sparse_rotations")
                attrs.update({"batch": 1} if "words" in attrs else {})
            elif op == "decide":
                attrs.update(health_period=1, health_places=np.array([len(inputs) - 1]))


def _array(reference: _Tree, blobs: _Blobs, dtype: str) -> np.ndarray:
    return np.frombuffer(blobs[reference["$blob"]], dtype).reshape(reference["shape"])


def _drop_switch(attrs: _Tree, name: str) -> None:
    """The release always set it. Without it, an instruction needs keys that no one makes now."""
    if attrs.pop(name, None) is not True:
        raise FormatError("this model is from before fheformer 0.1: convert it again")


# For each kind, the step from format 1, then that from format 2, and so on.
_STEPS: dict[str, list[Callable[[_Tree, _Blobs], None]]] = {
    "client model": [_client_to_2, _client_to_3],
    "server model": [_server_to_2],
    "evaluation keys": [_state_recipe],
}
