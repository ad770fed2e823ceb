"""How much of a limit on the whole process is left for an evaluation's working memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from fheformer.errors import MemoryLimitError
from fheformer.system.memory import free_memory, require_memory, resident_memory

_MIB = 1 << 20
_MARGIN_BYTES, _MARGIN_SHARE = 16 * _MIB, 0.05  # for what the forecast misses


class MemoryBudget:
    """`least` is the working memory that cannot be spilled, and `buffers` what passes beside it."""

    def __init__(self, limit: int | None, least: int, buffers: int) -> None:
        self._limit, self._least = limit, least
        self._margin = _MARGIN_BYTES + int(_MARGIN_SHARE * least) + buffers
        self._kept = 0  # the runtime reuses its memory, and never returns it

    def room(self, coming: int) -> int:
        """Return the working memory allowed once `coming` more bytes are taken, or refuse."""
        taken = coming + self._margin - self._kept
        room = free_memory() - taken
        if self._limit is not None:
            if (needed := resident_memory() + taken + self._least) > self._limit:
                # The next process will not be of quite the same size.
                enough = math.ceil(1.02 * needed / _MIB) + 16
                raise MemoryLimitError(
                    f"a limit of {self._limit / _MIB:.0f}MiB cannot hold the keys, the model and "
                    f"its largest step: give `memory_limit='{enough}MiB'` or more, or convert "
                    "with a smaller `batch_size` or `max_length`"
                )
            room = min(room, self._limit - needed + self._least)
        require_memory(taken + self._least, "evaluating this model")
        return max(room, self._least)

    @contextmanager
    def spending(self, coming: int, peak: int) -> Iterator[int]:
        """Yield the room, and note what stays resident: the next evaluation will use it again."""
        room, before = self.room(coming), resident_memory()
        try:
            yield room
        finally:
            grown = max(resident_memory() - before, 0)
            self._kept = max(self._kept, min(self._kept + grown, min(room, peak) + self._margin))
