"""Converting like an earlier model, so that its clients keep their keys. This needs no torch."""

from __future__ import annotations

from typing import Any

from fheformer.errors import InputError
from fheformer.ir.tasks import IMAGE_TASKS, POOLINGS
from fheformer.storage.hub import hub_access
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.storage.model_folders import is_converted, is_server_half
from fheformer.storage.model_info import ModelInfo

_INHERITED = ("batch_size", "activation", "output_type", "threshold", "embeddings")


def inherited(keywords: dict[str, Any]) -> dict[str, Any]:
    """Fill in the earlier conversion's options, and put its description in place of `like`."""
    if (like := keywords.get("like")) is None or isinstance(like, ModelInfo):
        return keywords
    info, has_packets = _open(like, hub_access(keywords))
    toy_ring = keywords.get("insecure_log_degree")
    info.require_secure(toy_ring is not None)
    if toy_ring is not None and not (info.recipe.insecure and toy_ring == info.recipe.log_degree):
        raise InputError("`insecure_log_degree` is not the ring of `like`: leave one out")
    earlier = {name: getattr(info, name) for name in _INHERITED} | {
        # Naming this task would make a cross-encoder drop its own last function.
        "task": None if info.task == "text-classification" else info.task,
        "max_length": None if info.task in IMAGE_TASKS else info.max_length,
        "pooling": info.pooling if info.pooling in POOLINGS else None,
        "normalize": info.normalize or None,
        "tolerance": info.self_check.tolerance,
        "large_requests": not has_packets,
    }
    given = {name: x for name, x in keywords.items() if x is not None or name == "tolerance"}
    return {**earlier, **given, "like": info}


def _open(like: Any, hub: dict[str, Any]) -> tuple[ModelInfo, bool]:
    if not is_converted(like, **hub):
        raise InputError(
            f"`like` takes a converted model, and {like!s:.200} is none: give the folder that "
            "`fheformer convert` wrote"
        )
    if is_server_half(like):
        server = ServerModel.load(like)
        return server.info, bool(server.stages.start.packet_bounds)
    client = ClientModel.load(like, **hub)
    return client.info, bool(client.wiring.packet_bounds)
