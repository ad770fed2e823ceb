"""Where a decoder's encrypted keys and values wait between two turns of a conversation."""

from __future__ import annotations

from typing import Protocol

State = dict[str, bytes]  # saved registers, by name

_KEPT_CONVERSATIONS = 2


class Caches(Protocol):
    """Each conversation's state, as it stood after a turn."""

    def load(self, conversation: str, turn: int) -> State | None: ...

    def store(self, conversation: str, turn: int, cache: State) -> None: ...


class LatestCaches:
    """The last turn of the latest conversations, in memory."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, State]] = {}

    def load(self, conversation: str, turn: int) -> State | None:
        number, cache = self._kept.get(conversation, (None, {}))
        return dict(cache) if number == turn else None

    def store(self, conversation: str, turn: int, cache: State) -> None:
        others = [entry for entry in self._kept.items() if entry[0] != conversation]
        self._kept = dict([*others, (conversation, (turn, cache))][-_KEPT_CONVERSATIONS:])
