"""What a decoder's client puts into a turn, and how it reads the answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fheformer.errors import InputError
from fheformer.ir.wiring import Wiring
from fheformer.storage.model_files import ClientModel


def turn_slots(
    model: ClientModel, ids: Sequence[int], first: bool, count: int, source: Sequence[int]
) -> Iterator[tuple[Wiring, np.ndarray]]:
    """Yield the inputs for `count` tokens after `ids`: all of those if `first`, or else the last.

    The later groups hold only positions. The server adds the tokens that it picks.
    """
    embedder = model.embedder
    if not ids or len(ids) + count - 1 > embedder.max_length:
        raise InputError(f"a turn takes from 1 to {embedder.max_length} positions: ask for fewer")
    if bool(len(source)) != embedder.has_source or len(source) > embedder.max_length:
        raise InputError(
            f"an encoder-decoder's turn takes a source of 1 to {embedder.max_length} tokens, and "
            "no other model's does: use generate"
        )
    for ahead in range(count):
        tokens = embedder.from_ids([*ids, *[0] * ahead], source)
        hidden = embedder.embed(tokens)
        if ahead:
            hidden[..., : embedder.words.shape[1]] -= embedder.words[0]
        wiring = model.wiring if first and not ahead else model.stages["step"]
        yield wiring, wiring.scatter(hidden, tokens.attention_mask)[0]


def answer_wiring(model: ClientModel, picks: bool) -> Wiring:
    """A prompt's answer has the same form as a step's."""
    return model.stages["pick" if picks else "step"]
