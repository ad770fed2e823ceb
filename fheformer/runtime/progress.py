"""Progress bars with the time left, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


@contextmanager
def progress_bar(
    title: str, weights: Sequence[float], show: bool
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of steps done. Each step has a weight."""
    totals = [0, *accumulate(max(round(weight), 1) for weight in weights)]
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
