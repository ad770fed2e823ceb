"""TFHE's bootstrap, and the functions that Guimaraes's thesis times. Each result is decrypted."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from fheformer import _native, tfhe
from fheformer.bench.peer import NotTimedError

_Result = TypeVar("_Result")
_BOOTSTRAPS, _REPEATS = 200, 15
_LARGE_TABLE = (4,) * 11  # 2^22 entries, as in the thesis's chapter 5


def bootstrap(threads: int) -> dict[str, Any]:
    """A key switch and a bootstrap of four bits. Each result is the next one's input."""
    key, evaluator = _sides(threads)
    x, successors, times = key.encrypt(0, 2).digits, [*range(1, 16), 0], list[float]()
    for count in range(1, _BOOTSTRAPS + 1):
        x = _timed(times, partial(evaluator.handle.bootstrap, x, successors))
        _require(round(key.handle.phases(x, 2)[0] / _native.TFHE_UNIT) % 32 == count % 16)
    return _row(times)


def _function(
    name: str, plain: Callable[..., int], operands: int, bits: int, signed: bool, threads: int
) -> dict[str, Any]:
    key, evaluator = _sides(threads)
    random, times = np.random.default_rng(0), list[float]()
    operation = getattr(evaluator, name)
    if name == "apply":
        operation = partial(operation, list(map(plain, range(1 << bits))))
    for row in random.integers(1 << bits, size=(_REPEATS, operands)) - (signed << bits - 1):
        inputs = [key.encrypt(value, bits, signed=signed) for value in row]
        _require(key.decrypt(_timed(times, partial(operation, *inputs))) == plain(*row))
    return _row(times)


def large_table(threads: int) -> dict[str, Any]:
    """The table is encrypted too, and its entries have 8 bits."""
    key, random, times = tfhe.SecretKey(), np.random.default_rng(0), list[float]()
    values = random.integers(256, size=_LARGE_TABLE)
    table = key.public_key().encrypt_table(values, 8)
    for index in random.integers(4, size=(_REPEATS, values.ndim)):
        indices = key.encrypt_indices(index, 2)
        found = _timed(times, partial(tfhe.look_up, table, indices, threads=threads))
        _require(key.decrypt(found) == values[tuple(index)])
    return _row(times)


INTEGERS: dict[str, Callable[[int], dict[str, Any]]] = {
    "pbs": bootstrap,
    "tfhe-table": partial(_function, "apply", lambda x: x**5 % 67 % 64, 1, 6, False),
    "tfhe-compare": partial(_function, "less", lambda a, b: a < b, 2, 32, False),
    "tfhe-relu": partial(_function, "relu", partial(max, 0), 1, 8, True),
    "tfhe-maximum": partial(_function, "maximum", max, 2, 8, True),
    "tfhe-add": partial(_function, "add", lambda a, b: (a + b) % 256, 2, 8, False),
    "tfhe-look-up": large_table,
}


@cache
def _sides(threads: int) -> tuple[tfhe.SecretKey, tfhe.Evaluator]:
    key = tfhe.SecretKey()
    return key, tfhe.Evaluator(key.generate_keys(), threads=threads)


def _timed(times: list[float], work: Callable[[], _Result]) -> _Result:
    start = time.perf_counter()
    result = work()
    times.append(time.perf_counter() - start)
    return result


def _require(right: bool) -> None:
    if not right:
        raise NotTimedError("an encrypted integer came back wrong: please report it")


def _row(times: list[float]) -> dict[str, Any]:
    return {"seconds": statistics.median(times), "exact_results": len(times)}
