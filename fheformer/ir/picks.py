"""How the server's choice of a token reaches the client: as a count, and its index in binary."""

from __future__ import annotations

import numpy as np

# A second token that weighs more than this has blurred the embedding that the server goes on with.
BLUR = 1e-3


def index_code(vocabulary: int) -> np.ndarray:
    """Return [vocabulary, 1 + bits]."""
    bits = np.arange(vocabulary)[:, None] >> np.arange(_bits(vocabulary)) & 1
    return np.hstack([np.ones((vocabulary, 1)), bits])


def read_pick(values: np.ndarray, vocabulary: int) -> int | None:
    """From the sum of the marked tokens' codes to the token, or None after a near tie."""
    code = values[: 1 + _bits(vocabulary)]
    bits = code > 0.5
    token = sum(int(bit) << place for place, bit in enumerate(bits[1:]))
    return token if bits[0] and token < vocabulary and np.abs(code - bits).max() < BLUR else None


def _bits(vocabulary: int) -> int:
    return (vocabulary - 1).bit_length()
