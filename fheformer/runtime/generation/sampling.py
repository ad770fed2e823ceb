"""The options of one continuation, and the client's choice of a token from its logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from fheformer.errors import InputError

DEFAULT_NEW_TOKENS = 8


@dataclass
class Decoding:
    """Greedy, unless `temperature`, `top_k` or `top_p` is given. They act in that order."""

    max_new_tokens: int = DEFAULT_NEW_TOKENS
    non_interactive: bool = False
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None  # of the sampling, and never of a key or of noise
    truncate: bool = False

    def __post_init__(self) -> None:
        self._require("max_new_tokens", Integral, lambda n: n >= 1, "a whole number from 1 up")
        rules = (
            ("temperature", Real, lambda x: 0 <= x < math.inf, "a number from 0 up"),
            ("top_k", Integral, lambda n: n >= 1, "a whole number from 1 up"),
            ("top_p", Real, lambda x: 0 < x <= 1, "over 0 and at most 1"),
            ("seed", Integral, lambda n: n >= 0, "a whole number from 0 up"),
        )
        for name, kind, holds, wanted in rules:
            if getattr(self, name) is not None:
                self._require(name, kind, holds, wanted)
        if self.non_interactive and self.samples:
            raise InputError(
                "with --non-interactive the server picks the likeliest token: leave out either "
                "that, or --temperature, --top-k and --top-p"
            )

    @property
    def samples(self) -> bool:
        options = (self.temperature, self.top_k, self.top_p)
        return self.temperature != 0 and any(option is not None for option in options)

    def chooser(self) -> Callable[[np.ndarray], int]:
        """Return a function from logits to a token, whose random numbers start from `seed`."""
        random = np.random.default_rng(self.seed)

        def choose(logits: np.ndarray) -> int:
            if not self.samples:
                return int(logits.argmax())
            order = np.argsort(-logits, kind="stable")[: self.top_k]
            with np.errstate(over="ignore"):
                scores = (logits[order] - logits.max()).astype(float) / (self.temperature or 1)
            weights = np.exp(scores)
            kept = np.cumsum(weights) - weights < (self.top_p or math.inf) * weights.sum()
            # With Gumbel's noise by token, nearly equal logits give the same token for one seed.
            noise = random.gumbel(size=len(logits))[order]
            return int(order[(scores + noise)[kept].argmax()])

        return choose

    def _require(self, name: str, kind: type, holds: Callable[[float], bool], wanted: str) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, kind) or not holds(getattr(self, name)):
            raise InputError(f"--{name.replace('_', '-')} must be {wanted}, but is {value!r}")
