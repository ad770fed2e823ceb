"""Progress bars with the time left, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Protocol, TypeAlias

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"
_SHARES = 100_000
QUIET_SECONDS = 3.0  # work that is often over sooner shows no bar until then

# Whether to show a bar, or a function that hears the share done. It may raise, to stop the work.
Progress: TypeAlias = "bool | Callable[[float], None]"


class Advance(Protocol):
    def __call__(self, done: int, /, skipped: bool = False) -> None:
        """Take the number of steps done. Those just `skipped` say nothing of the time left."""


@contextmanager
def share_bar(title: str, show: Progress, delay: float = 0) -> Iterator[Callable[[float], None]]:
    """Yield a function of the share done, which never moves the bar back."""
    with progress_bar(title, [1], show, _SHARES, delay) as advance:
        reached = 0

        def heard(share: float) -> None:
            nonlocal reached
            advance(reached := max(reached, int(min(share, 1) * _SHARES)))

        yield heard


@contextmanager
def progress_bar(
    title: str, weights: Sequence[float], show: Progress, rounds: int = 1, delay: float = 0
) -> Iterator[Advance]:
    """Each step has a weight, and all are taken `rounds` times. It shows after `delay` seconds."""
    totals = [0, *accumulate(max(round(weight), 1) for weight in weights)]
    whole = rounds * totals[-1]

    def weight(done: int) -> int:
        finished, rest = divmod(done, max(len(weights), 1))
        return finished * totals[-1] + totals[rest]

    if callable(show):
        yield lambda done, skipped=False: show(weight(done) / max(whole, 1))
        return
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        desc=title,
        total=whole,
        disable=not show,
        bar_format=_FORMAT,
        mininterval=0.2 if watched else 5,  # a log file keeps every update
        miniters=1,
        delay=delay,
        smoothing=0,
    ) as bar:

        def advance(done: int, skipped: bool = False) -> None:
            gain = weight(done) - bar.n
            if skipped and not bar.disable:
                bar.initial += gain
            bar.update(gain)

        yield advance
