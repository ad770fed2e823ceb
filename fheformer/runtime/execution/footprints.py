"""The memory that keys and messages will take, beside an evaluation's working memory."""

from __future__ import annotations

from fheformer.ir.native import native_parameters
from fheformer.ir.program import KeySpec
from fheformer.ir.recipe import Recipe
from fheformer.runtime.execution.spill_plan import limb_bytes
from fheformer.storage.model_info import ModelInfo

_MALLOC_KEEPS = 64 << 20  # at most, of the buffers through which keys are read
# A client's own twiddles, its secret, and the forms of that secret which a key is made from.
_CLIENT_LIMBS_PER_PRIME = 6
_CLIENT_BYTES = 16 << 20  # its threads, and the rounding of its pools to huge pages
_ENCRYPTION_COPIES = 8  # a batch's embeddings and slots, over the size of its request


def batch_bytes(info: ModelInfo) -> int:
    """Of one batch on its way in and out."""
    return 2 * (info.forecast.request_bytes + info.forecast.response_bytes)


def loading_bytes(recipe: Recipe, specs: list[KeySpec]) -> int:
    """Of keys that are read from a file."""
    largest = max(map(native_parameters(recipe).key_bytes, specs), default=0)
    return _key_bytes(recipe, specs) + min(2 * largest, _MALLOC_KEEPS)


def client_bytes(info: ModelInfo, batches: int) -> int:
    """Of a client that has made its keys, and holds a request and a response of so many batches."""
    recipe, forecast = info.recipe, info.forecast
    limbs = _CLIENT_LIMBS_PER_PRIME * len(recipe.primes)
    limbs *= 2 if forecast.look_ups else 1  # tables have a ring and a chain of their own
    own = _CLIENT_BYTES + limbs * limb_bytes(recipe.log_degree)
    messages = _ENCRYPTION_COPIES * (forecast.request_bytes - forecast.selector_bytes)
    messages += batches * (forecast.request_bytes + forecast.response_bytes)
    return _key_bytes(recipe, forecast.key_specs) + own + messages


def _key_bytes(recipe: Recipe, specs: list[KeySpec]) -> int:
    limbs = sum(map(native_parameters(recipe).key_limbs, specs))
    return limbs * limb_bytes(recipe.log_degree)
