"""A module's last sigmoid, softmax or normalisation, which the client applies.

Its logits then set the labels and the tolerance as any other model's do, and a small probability
keeps its relative precision.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode

_NAMES = {
    **dict.fromkeys(("sigmoid", "sigmoid_", "special_expit"), "sigmoid"),
    **dict.fromkeys(("softmax", "special_softmax"), "softmax"),
    **dict.fromkeys(("log_softmax", "special_log_softmax"), "log_softmax"),
    "normalize": "normalize",
    "exp": "exp",  # of either, spelled out
    **dict.fromkeys(("linear", "matmul", "__matmul__", "mm", "addmm", "einsum"), "linear"),
}


@dataclass(frozen=True)
class Ending:
    function: str
    call: int  # of that function in one forward, from 1


class EndingCalls(TorchFunctionMode):
    """Notes the calls that can end a model, and leaves out the one that is `skipped`."""

    def __init__(self, skipped: Ending | None = None) -> None:
        super().__init__()
        self._skipped = skipped
        self.made: list[str] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if name := _NAMES.get(getattr(func, "__name__", "")):
            self.made.append(name)
            if Ending(name, self.made.count(name)) == self._skipped:
                return args[0] if args else kwargs["input"]
        return func(*args, **(kwargs or {}))


def find_ending(
    run: Callable[[], np.ndarray], functions: Mapping[str, Callable[[np.ndarray], np.ndarray]]
) -> tuple[Ending | None, bool]:
    """Return the ending if it is one of `functions`, and whether there is one at all."""
    with EndingCalls() as calls:
        outputs = run()
    if (last := ["linear", *calls.made][-1]) not in functions:
        return None, last == "exp"
    ending = Ending(last, calls.made.count(last))
    with EndingCalls(ending):
        logits = run()
    if np.allclose(functions[ending.function](logits), outputs, rtol=1e-4, atol=1e-6):
        return ending, True
    return None, last == "sigmoid"  # such as a rating of 5 * sigmoid(x)
