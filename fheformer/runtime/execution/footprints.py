"""The memory that keys and messages will take beside an evaluation's, and a whole process."""

from __future__ import annotations

from fheformer.ir.native import native_parameters
from fheformer.ir.program import KeySpec
from fheformer.ir.recipe import Recipe
from fheformer.runtime.execution.spill_plan import ahead_bytes, diagonal_copies, limb_bytes
from fheformer.storage.model_info import Forecast, ModelInfo

_MALLOC_KEEPS = 64 << 20  # at most, of the buffers through which keys are read
# A client's own twiddles, its secret, and the forms of that secret which a key is made from.
_CLIENT_LIMBS_PER_PRIME = 6
_CLIENT_BYTES = 16 << 20  # its threads, and the rounding of its pools to huge pages
_ENCRYPTION_COPIES = 8  # a batch's embeddings and slots, over the size of its request
_INTERPRETER_BYTES = 192 << 20  # Python with NumPy and a tokenizer
_TORCH_BYTES = 704 << 20  # with Transformers, and what loading a checkpoint leaves behind


def server_bytes(forecast: Forecast, recipe: Recipe, threads: int) -> int:
    """Of a process that evaluates for one client, with no limit on its memory."""
    buffers = diagonal_copies(recipe, threads) * forecast.diagonal_bytes
    ahead = ahead_bytes(recipe.log_degree, threads)
    return _INTERPRETER_BYTES + forecast.memory_bytes + buffers + ahead


def run_bytes(forecast: Forecast, recipe: Recipe, threads: int) -> int:
    """Of `run` on a converted folder, which also holds the client and the plain model."""
    plain = _TORCH_BYTES + forecast.weight_bytes + forecast.embedding_bytes
    client = _own_bytes(forecast, recipe) + forecast.embedding_bytes
    return server_bytes(forecast, recipe, threads) + client + plain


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
    messages = batches * (forecast.request_bytes + forecast.response_bytes)
    return _key_bytes(recipe, forecast.key_specs) + _own_bytes(forecast, recipe) + messages


def _own_bytes(forecast: Forecast, recipe: Recipe) -> int:
    """Of a client, without its keys and its finished messages."""
    limbs = _CLIENT_LIMBS_PER_PRIME * len(recipe.primes)
    limbs *= 2 if forecast.look_ups else 1  # tables have a ring and a chain of their own
    encrypting = _ENCRYPTION_COPIES * (forecast.request_bytes - forecast.selector_bytes)
    return _CLIENT_BYTES + limbs * limb_bytes(recipe.log_degree) + encrypting


def _key_bytes(recipe: Recipe, specs: list[KeySpec]) -> int:
    limbs = sum(map(native_parameters(recipe).key_limbs, specs))
    return limbs * limb_bytes(recipe.log_degree)
