"""The client's side of generation: turns with a server, and the tokens that come of them."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fheformer.errors import OutOfRangeError
from fheformer.runtime.generation.picks import read_pick
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY
from fheformer.runtime.storage.messages import Request, Response, Turn
from fheformer.runtime.storage.model_files import ClientModel

if TYPE_CHECKING:
    from fheformer.runtime.client import Client


class Conversation(Protocol):
    def turn(self, ids: Sequence[int], first: bool, picks: int) -> list[np.ndarray | None]:
        """One round trip, for the logits after `ids`, or else the codes of so many `picks`.

        Unless it is the `first`, all but the last of `ids` are in the server's cache.
        """


class EncryptedConversation:
    def __init__(self, client: Client, evaluate: Callable[[Request], Response]) -> None:
        self._client, self._evaluate = client, evaluate
        self.id, self._turns = secrets.token_hex(16), 0

    def turn(self, ids: Sequence[int], first: bool, picks: int) -> list[np.ndarray | None]:
        number = 0 if first else self._turns
        request = self._client.encrypt_turn(ids, Turn(self.id, number, picks > 0), picks or 1)
        response, self._turns = self._evaluate(request), number + 1
        return self._client.decrypt(response, request=request).results


def continuation(
    model: ClientModel, conversation: Conversation, prompt: Sequence[int], decoding: Decoding
) -> Iterator[int]:
    """Yield the new tokens, up to and with one that ends the text.

    After a near tie the server's later picks are void. The client then settles that token from
    its logits, and asks for the rest again.
    """
    ids, end, choose = list(prompt), len(prompt) + decoding.max_new_tokens, decoding.chooser()
    vocabulary, first, tied = model.wiring.results.size, True, False
    while len(ids) < end:
        picks = end - len(ids) if decoding.non_interactive and not tied else 0
        for values in conversation.turn(ids, first, picks):
            if values is None:
                number = len(ids) - len(prompt) + 1
                raise OutOfRangeError(f"new token {number} has no answer: {OUT_OF_RANGE_REMEDY}")
            token = read_pick(values, vocabulary) if picks else choose(values)
            first = tied = token is None
            if token is None:
                break
            ids.append(token)
            yield token
            if token in model.info.stop_ids:
                return
