"""Any rotation as the fewest that have keys. A key is 250 MB here, so few get their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


class Routes:
    def __init__(self, keyed: Iterable[int], slots: int) -> None:
        self.keyed, self._slots = sorted(keyed), slots
        self._hops: dict[int, list[int]] = {0: []}
        frontier = [0]
        for start in frontier:  # grows as it goes: a breadth-first search
            for steps in self.keyed:
                if (end := (start + steps) % slots) not in self._hops:
                    self._hops[end] = [*self._hops[start], steps]
                    frontier.append(end)

    def __getitem__(self, steps: int) -> list[int]:
        return self._hops[steps % self._slots]

    def shortcuts(self, uses: Mapping[int, int], count: int) -> list[int]:
        """Return up to `count` rotations whose own keys would save the most."""
        saved = {steps: (len(self[steps]) - 1) * times for steps, times in uses.items()}
        ranked = sorted(saved, key=saved.__getitem__, reverse=True)
        return [steps % self._slots for steps in ranked[:count] if saved[steps] > 0]
