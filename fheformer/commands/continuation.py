"""A continuation as `generate` reports it: its tokens, their times, and the plain model's."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fheformer.errors import CheckpointError, InputError, OutOfRangeError
from fheformer.model import FHEModel
from fheformer.runtime.generation.conversation import NearTieError, continuation
from fheformer.runtime.generation.prompts import Prompt, PromptIds, check_prompt
from fheformer.runtime.generation.sampling import Decoding
from fheformer.runtime.session import NewText, Session
from fheformer.sources import Source

NO_REFERENCE = dict.fromkeys(("reference_token_ids", "reference_text", "reference_gaps"))


def take_decoding(options: dict[str, Any]) -> Decoding:
    """Remove its fields from `options`. A drawn seed lets the plain model sample alike."""
    names = [field.name for field in fields(Decoding) if field.name in options]
    decoding = Decoding(**{name: options.pop(name) for name in names})
    unseeded = decoding.samples and decoding.seed is None
    return replace(decoding, seed=secrets.randbits(32)) if unseeded else decoding


def as_prompt(prompt: Prompt, chat: bool, system: str | None) -> Prompt:
    """`system` implies `chat`."""
    if chat or system is not None:
        if not isinstance(prompt, str):
            raise InputError(
                "chat and system go with a text: leave them out for a list of messages"
            )
        messages = (("system", system), ("user", prompt))
        prompt = [{"role": role, "content": text} for role, text in messages if text is not None]
    check_prompt(prompt)
    return prompt


def continued(
    session: Session, prompt: PromptIds, decoding: Decoding, show: bool
) -> dict[str, Any]:
    """The tokens before one that is out of range or tied still stand."""
    status, new = "ok", NewText([], "")
    try:
        for new in session.generate(prompt, decoding):
            if show:
                print(f"Token {len(new.token_ids)}: {new.text!r}", file=sys.stderr, flush=True)
    except OutOfRangeError:
        status = "out_of_range"
    except NearTieError:
        status = "near_tie"
    return {
        "status": status,
        "prompt_token_ids": prompt.source or prompt.ids,
        "truncated": prompt.truncated,
        **new._asdict(),
        "non_interactive": decoding.non_interactive,
        "seed": decoding.seed,
        "round_seconds": session.round_seconds,
    }


def beside_reference(
    model: FHEModel, given: PromptIds, new: list[int], decoding: Decoding, reference: Source | None
) -> dict[str, Any]:
    """The plain model's own continuation, and how far below its best logit each of ours lies."""
    prompt, half, plain = given.ids, model.client_half, model.plain_model(reference)

    def logits(ids: Sequence[int]) -> np.ndarray:
        (row,) = plain.unpadded_reference(half.embedder.from_ids(ids, given.source))
        if not np.isfinite(row).all():
            raise CheckpointError("the plain model's logits are not finite: check its weights")
        return row

    settings = replace(decoding, non_interactive=False)
    theirs = list(continuation(half, lambda ids, *_: [logits(ids)], prompt, settings, False))
    rules, stops = decoding.rules(model.info.sampling), model.info.stop_ids
    starts = (new[:count] for count in range(len(new)))
    rows = (
        rules.penalised(logits(prompt + each), prompt, each, stops, decoding.max_new_tokens)
        for each in starts
    )
    return {
        "reference_token_ids": theirs,
        "reference_text": half.embedder.decode_after(prompt, theirs),
        "reference_gaps": [float(row.max() - row[i]) for row, i in zip(rows, new, strict=True)],
    }
