"""Which batch sizes a conversion tries, and how it chooses among them."""

from __future__ import annotations

from dataclasses import dataclass

from fheformer.convert.rewrite import power_of_two
from fheformer.errors import InputError
from fheformer.storage.messages import MOST_INPUTS
from fheformer.storage.model_info import Forecast

_OTHER_BYTES = 1 << 30  # Python with torch, and a small plain model
_MARGIN = 1.1


@dataclass(frozen=True)
class Batching:
    size: int | None = 1  # None picks the best throughput within `memory`
    memory: int = 0  # in bytes
    inputs: int | None = None  # how many there will be, if that is known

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
        """A server holds a request twice as it reads it, which counts once selectors fill it."""
        held = forecast.memory_bytes + forecast.selector_bytes
        return _MARGIN * held + _OTHER_BYTES <= self.memory

    def cost(self, forecast: Forecast, size: int) -> float:
        """A part-full batch costs as much as a full one."""
        return forecast.work * (-(-self.inputs // size) if self.inputs else 1 / size)
