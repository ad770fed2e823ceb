"""The client's side of generation: turns with a server, and the tokens that come of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress

import numpy as np

from fheformer.errors import FHEFormerError, OutOfRangeError
from fheformer.ir.picks import read_pick
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.outputs import OUT_OF_RANGE_REMEDY
from fheformer.storage.model_files import ClientModel

# One round trip, for the logits after some ids, or else for the codes of so many picks. Unless it
# is the first, all but the last of the ids are in the server's cache.
TakeTurn = Callable[[Sequence[int], bool, int], list[np.ndarray | None]]

NEAR_TIE_REMEDY = (
    "its two best logits are too close for the server to pick one, and asking again would show the "
    "server where; leave `non_interactive=True` out, or accept that with `stop_early=True`"
)


class NearTieError(FHEFormerError):
    """The server could not pick a token, so its later picks mean nothing."""


def continuation(
    model: ClientModel,
    take_turn: TakeTurn,
    prompt: Sequence[int],
    decoding: Decoding,
    watched: bool,
) -> Generator[int, None, None]:
    """Yield the new tokens, up to and with one that ends the text.

    Unless `decoding.stop_early` is set, a watching server gets the same rounds whatever is
    decrypted: they go on past the text's end, a failed token and the closing of this generator.
    """
    hides = watched and not decoding.stop_early
    outcomes, failure = _outcomes(model, take_turn, prompt, decoding, hides), None
    with suppress(GeneratorExit):  # a caller may stop because of what it has read
        for outcome in outcomes:
            if not isinstance(outcome, int):
                failure = outcome
                break
            yield outcome
            if outcome in model.info.stop_ids:
                break
    if hides:
        with suppress(FHEFormerError):  # the answer is whole without these rounds
            deque(outcomes, maxlen=0)
    if failure is not None:
        raise failure


def _outcomes(
    model: ClientModel,
    take_turn: TakeTurn,
    prompt: Sequence[int],
    decoding: Decoding,
    hides: bool,
) -> Iterator[int | FHEFormerError]:
    """Yield each of the new tokens or why there is none, with no regard to the text's end.

    After a near tie the server's later picks are void. Unless the client `hides` the tie, it then
    settles that token from its logits, and asks for the rest again.
    """
    ids, end = list(prompt), len(prompt) + decoding.max_new_tokens
    choose = decoding.chooser(model.info.sampling, model.info.stop_ids, prompt)
    vocabulary, first, tied = model.wiring.results.size, True, False
    while len(ids) < end:
        picks = end - len(ids) if decoding.non_interactive and not tied else 0
        for values in take_turn(ids, first, picks):
            token, lacking = None, f"new token {len(ids) - len(prompt) + 1} has no answer"
            if values is None:
                yield OutOfRangeError(f"{lacking}: {OUT_OF_RANGE_REMEDY}")
            elif (token := read_pick(values, vocabulary) if picks else choose(values)) is not None:
                yield token
            elif hides:
                yield NearTieError(f"{lacking}: {NEAR_TIE_REMEDY}")
            else:
                first = tied = True
                break
            ids.append(ids[-1] if token is None else token)
            first = tied = False
