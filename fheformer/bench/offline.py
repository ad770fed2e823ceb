"""NEXUS's offline/online product, for one of BERT-base's square matrices at 128 tokens."""

from __future__ import annotations

from typing import Any

import numpy as np

from fheformer.runtime.offline_product import ProductClient, ProductServer
from fheformer.system.stopwatch import Stopwatch

_TOKENS, _WIDTH, _BOUND = 128, 768, 16.0


def offline_product(threads: int) -> dict[str, Any]:
    """`seconds` is the online phase, of both sides."""
    random, watch = np.random.default_rng(0), Stopwatch()
    weights = random.normal(0, 0.04, (_WIDTH, _WIDTH))
    matrix = random.uniform(-_BOUND, _BOUND, (_TOKENS, _WIDTH))
    with watch.timed("setup"):
        server = ProductServer(weights, _TOKENS, _BOUND, threads=threads)
    client = ProductClient(server.terms, threads=threads)
    with watch.timed("offline"):
        accepted = server.accept(prepared := client.prepare(server.encrypted_weights))
    with watch.timed("online"):
        product = server.multiply(accepted, masked := client.mask(matrix))
    sent = {"setup": server.encrypted_weights, "offline": prepared, "online": masked}
    return {
        "seconds": watch.seconds["online"],
        "phase_seconds": dict(watch.seconds),
        "phase_bytes": {phase: len(message) for phase, message in sent.items()},
        "error": float(np.abs(client.decrypt(product) - matrix @ weights).max()),
    }
