"""The options of one continuation, and the client's choice of a token from its logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from fheformer.errors import InputError
from fheformer.runtime.generation.rules import Rules

DEFAULT_NEW_TOKENS = 8
_NUMBERS: list[tuple[str, type, Callable[[Any], bool], str]] = [
    ("max_new_tokens", Integral, lambda n: n >= 1, "a whole number from 1 up"),
    ("temperature", Real, lambda x: 0 <= x < math.inf, "a number from 0 up"),
    ("top_k", Integral, lambda n: n >= 0, "a whole number from 1 up, or 0 for all"),
    ("top_p", Real, lambda x: 0 < x <= 1, "over 0 and at most 1"),
    ("num_beams", Integral, lambda n: n == 1, "1, since there is no beam search"),
    ("seed", Integral, lambda n: n >= 0, "a whole number from 0 up"),
]


@dataclass
class Decoding:
    """Greedy, unless `do_sample`, `temperature`, `top_k` or `top_p` is given.

    Those three act in that order, and default to the checkpoint's and then to Transformers'.
    """

    default_temperature: ClassVar[float] = 1.0

    max_new_tokens: int = DEFAULT_NEW_TOKENS
    non_interactive: bool = False
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None  # of the sampling, and never of a key or of noise
    truncate: bool = False
    do_sample: bool | None = None
    continue_final_message: bool | None = None  # by default, if it is the assistant's
    stop_early: bool = False  # which shows a server where the text ends
    num_beams: int | None = None  # 1 overrides a checkpoint that asks for more

    def __post_init__(self) -> None:
        for name, kind, holds, wanted in _NUMBERS:
            if (value := getattr(self, name)) is None and name != "max_new_tokens":
                continue
            if isinstance(value, bool) or not isinstance(value, kind) or not holds(value):
                raise InputError(f"`{name}` must be {wanted}, but is {value!r}")
        for name in ("do_sample", "continue_final_message", "stop_early"):
            if (value := getattr(self, name)) not in (None, False, True):
                raise InputError(f"{name} must be True or False, but is {value!r:.40}")
        if self.non_interactive and self.samples:
            raise InputError(
                "with `non_interactive=True` the server picks the likeliest token: leave out "
                "either that, or `temperature`, `top_k` and `top_p`"
            )

    @property
    def samples(self) -> bool:
        implied = any(option is not None for option in (self.temperature, self.top_k, self.top_p))
        return self.temperature != 0 and (implied if self.do_sample is None else self.do_sample)

    def rules(self, config: Mapping[str, Any]) -> Rules:
        """Return a checkpoint's generation `config`, with these options in place of its own."""
        config = {k: v for k, v in config.items() if k != "num_beams" or self.num_beams is None}
        rules = Rules.from_config(config, self.samples, self.non_interactive)
        if rules.temperature is None:
            rules = replace(rules, temperature=self.default_temperature)
        given = {name: getattr(self, name) for name in ("temperature", "top_k", "top_p")}
        return replace(rules, **{name: x for name, x in given.items() if x is not None})

    def chooser(
        self,
        config: Mapping[str, Any] | None = None,
        stops: Sequence[int] = (),
        prompt: Sequence[int] = (),
    ) -> Callable[[np.ndarray], int]:
        """Return a function from each new token's logits to that token, drawn from `seed` on."""
        rules, random = self.rules(config or {}), np.random.default_rng(self.seed)
        new: list[int] = []

        def choose(logits: np.ndarray) -> int:
            scores = rules.penalised(logits, prompt, new, stops, self.max_new_tokens)
            new.append(_sample(scores, rules, random) if self.samples else int(scores.argmax()))
            return new[-1]

        return choose


def _sample(logits: np.ndarray, rules: Rules, random: np.random.Generator) -> int:
    order = np.argsort(-logits, kind="stable")[: rules.top_k or None]
    if not rules.temperature or np.isinf(logits.max()):
        return int(order[0])
    with np.errstate(over="ignore"):
        scores = (logits[order] - logits.max()) / rules.temperature
    weights = np.exp(scores)
    kept = (np.cumsum(weights) - weights < rules.top_p * weights.sum()) & (weights >= rules.min_p)
    kept[0] = True
    # With Gumbel's noise by token, nearly equal logits give the same token for one seed.
    noise = random.gumbel(size=len(logits))[order]
    return int(order[(scores + noise)[kept].argmax()])
