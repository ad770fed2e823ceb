"""Which batch sizes a conversion tries, and how it chooses among them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from numbers import Integral

from fheformer.convert.rewrite import power_of_two
from fheformer.errors import InputError
from fheformer.storage.messages import MOST_INPUTS
from fheformer.storage.model_info import Forecast
from fheformer.system.memory import free_memory, parse_size

_OTHER_BYTES = 1 << 30  # Python with torch, and a small plain model
_MARGIN = 1.1


@dataclass(frozen=True)
class Batching:
    size: int | None = 1  # None picks the best throughput within `memory`
    memory: int = 0  # in bytes
    inputs: int | None = None  # how many there will be, if that is known

    @classmethod
    def from_options(
        cls, batch_size: int | str | None, memory_limit: int | str | None, inputs: int | None
    ) -> Batching:
        memory = free_memory() if memory_limit is None else parse_size(memory_limit)
        if inputs is not None and not (isinstance(inputs, Integral) and inputs > 0):
            raise InputError(f"expected_inputs must be from 1 up, but is {inputs!r}")
        inputs = inputs and int(inputs)
        if batch_size == "auto":
            return cls(None, memory, inputs)
        digits = "1" if batch_size is None else str(batch_size)
        if not re.fullmatch("[1-9][0-9]{0,8}", digits):
            raise InputError(f"`batch_size` must be auto or from 1 up, but is {batch_size!r:.40}")
        return cls(int(digits), memory, inputs)

    def allows(self, size: int) -> bool:
        """Say whether a finished conversion of this batch size is what was asked for."""
        return self.size is None or power_of_two(self.size) == size

    def sizes(self, slots: int, tokens: int) -> list[int]:
        most = min(max(slots // tokens, 1), MOST_INPUTS)
        if self.size is None:
            most = min(most, power_of_two(self.inputs or most))
            return [1 << bits for bits in range(most.bit_length())]
        if self.size > most:
            raise InputError(
                f"a ciphertext has room for {most} inputs of this `max_length`, not {self.size}: "
                f"use `batch_size={most}` or less, and further inputs go in further batches"
            )
        return [power_of_two(self.size)]

    def fits(self, forecast: Forecast) -> bool:
        return _MARGIN * forecast.memory_bytes + _OTHER_BYTES <= self.memory

    def cost(self, forecast: Forecast, size: int) -> float:
        """A part-full batch costs as much as a full one."""
        return forecast.work * (-(-self.inputs // size) if self.inputs else 1 / size)
