"""Which options combine. Every refusal of a pair comes from this table, which the docs show."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from enum import Enum
from typing import Any

from fheformer.errors import InputError
from fheformer.ir.tasks import GENERATION, IMAGE_TASKS


class Feature(str, Enum):
    """Each value is how a message names it."""

    DECODER = "a decoder"
    IMAGES = "a model of images"
    BATCHES = "`batch_size`"
    TABLES = "`activation='lut'`"
    LABEL = "`output_type='label'`"
    SERVER_EMBEDDINGS = "`embeddings='server'`"
    LARGE_REQUESTS = "`large_requests=True`"
    SIMULATE = "`backend='simulate'`"
    OPENFHE = "`backend='openfhe'`"
    RAY = "`ray`"
    GPU = "a GPU as `device`"
    COMPARE = "`compare=True`"
    PROFILE = "`profile`"
    NON_INTERACTIVE = "`non_interactive=True`"


GPU_KINDS = ("cuda", "opencl")
_F = Feature
# One feature, those that it excludes, and why. Every other pair combines.
CONFLICTS: list[tuple[Feature, tuple[Feature, ...], str]] = [
    (_F.DECODER, (_F.BATCHES,), "a decoder takes one prompt at a time"),
    (_F.DECODER, (_F.LABEL,), "only a text's classifier has a label"),
    (_F.DECODER, (_F.SERVER_EMBEDDINGS,), "the client embeds the tokens of a prompt"),
    (_F.DECODER, (_F.RAY,), "a decoder's cache stays on one machine"),
    (_F.IMAGES, (_F.SERVER_EMBEDDINGS,), "patches are in no table"),
    (_F.SERVER_EMBEDDINGS, (_F.LARGE_REQUESTS,), "the server's look-ups fill small requests"),
    (_F.OPENFHE, (_F.DECODER, _F.BATCHES), "OpenFHE answers one input in one pass"),
    (_F.OPENFHE, (_F.TABLES, _F.LABEL, _F.SERVER_EMBEDDINGS), "OpenFHE runs only CKKS here"),
    (_F.RAY, (_F.SIMULATE, _F.OPENFHE), "a cluster runs our own encrypted runtime"),
    (_F.GPU, (_F.SIMULATE, _F.OPENFHE), "a GPU runs our own encrypted runtime"),
    (_F.COMPARE, (_F.BATCHES, _F.RAY), "a comparison follows one input through this process"),
    (_F.COMPARE, (_F.OPENFHE,), "a comparison reads our own runtime's registers"),
    (_F.COMPARE, (_F.NON_INTERACTIVE,), "a comparison ends in the logits"),
    (_F.PROFILE, (_F.SIMULATE, _F.OPENFHE, _F.RAY), "a profile times our own runtime, here"),
]


def features_of(options: Mapping[str, Any]) -> set[Feature]:
    """Of a call's keywords, or of a converted model's fields of the same names."""
    given = options.get
    found = {
        _F.DECODER: given("task") == GENERATION,
        _F.IMAGES: given("task") in IMAGE_TASKS,
        _F.BATCHES: given("batch_size") not in (None, 1, "1", "auto"),
        _F.TABLES: given("activation") == "lut",
        _F.LABEL: given("output_type") == "label",
        _F.SERVER_EMBEDDINGS: given("embeddings") == "server",
        _F.LARGE_REQUESTS: given("large_requests"),
        _F.SIMULATE: given("backend") == "simulate",
        _F.OPENFHE: given("backend") == "openfhe",
        _F.RAY: given("ray") is not None,
        _F.GPU: given("device") in GPU_KINDS,
        _F.COMPARE: given("compare"),
        _F.PROFILE: given("profile") is not None,
        _F.NON_INTERACTIVE: given("non_interactive"),
    }
    return {feature for feature, is_there in found.items() if is_there}


def compatible_with(feature: Feature) -> frozenset[Feature]:
    return frozenset(other for other in Feature if _conflict({feature, other}) is None)


def require_compatible(features: Collection[Feature]) -> None:
    if (conflict := _conflict(features)) is not None:
        raise InputError(conflict)


def _conflict(features: Collection[Feature]) -> str | None:
    for one, others, reason in CONFLICTS:
        for other in others:
            if one in features and other in features:
                is_model = one in (_F.DECODER, _F.IMAGES)
                remedy = f"leave {other.value} out" if is_model else "leave one out"
                return f"{one.value} does not combine with {other.value}, since {reason}: {remedy}"
    return None
