"""Progress bars with the time left, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TypeAlias

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"

# Whether to show a bar, or a function that hears the share done. It may raise, to stop the work.
Progress: TypeAlias = "bool | Callable[[float], None]"


@contextmanager
def progress_bar(
    title: str, weights: Sequence[float], show: Progress
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of steps done. Each step has a weight."""
    totals = [0, *accumulate(max(round(weight), 1) for weight in weights)]
    if callable(show):
        yield lambda done: show(totals[done] / max(totals[-1], 1))
        return
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        desc=title,
        total=totals[-1],
        disable=not show,
        bar_format=_FORMAT,
        mininterval=0.2 if watched else 5,  # a log file keeps every update
        miniters=1,
        smoothing=0,
    ) as bar:

        def advance(done: int) -> None:
            bar.update(totals[done] - bar.n)

        yield advance
