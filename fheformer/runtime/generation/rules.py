"""A checkpoint's generation config, as far as it changes which token comes next."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from fheformer.errors import FormatError, InputError
from fheformer.ir.schema import Count, NonNegative, parse

# Transformers applies these only when it samples.
_OTHER_SAMPLING = {"top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}
_Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class Rules:
    """The names and the defaults are those of Transformers' GenerationConfig."""

    temperature: NonNegative | None = None  # whose default is not the same for a pipeline
    top_k: Count = 50  # or 0 for all
    top_p: _Share = 1.0
    min_p: _Share = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=2**62)] = 1.0
    no_repeat_ngram_size: Count = 0
    bad_words_ids: list[Annotated[list[Count], Meta(min_length=1)]] = field(default_factory=list)
    min_length: Count = 0
    min_new_tokens: Count | None = None
    suppress_tokens: list[Count] = field(default_factory=list)
    begin_suppress_tokens: list[Count] = field(default_factory=list)
    forced_bos_token_id: Count | None = None
    forced_eos_token_id: Count | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any], samples: bool, server_picks: bool) -> Rules:
        """Raises InputError for a setting that would apply here, and that cannot be followed."""
        known = {each.name for each in fields(cls)}
        for name in sorted(config.keys() - known):
            if name == "num_beams":
                raise InputError(
                    "the checkpoint sets 'num_beams', and generate follows one text only: pass "
                    "`num_beams=1` to accept that"
                )
            if samples or name not in _OTHER_SAMPLING:
                raise InputError(
                    f"the checkpoint sets {name!r:.40}, which generate cannot follow: remove that "
                    "from its generation_config.json, and convert it again"
                )
        try:
            rules = parse(cls, {name: config[name] for name in known & config.keys()})
        except ValueError as error:
            raise FormatError(
                f"the checkpoint's generation config is damaged ({error}): correct its "
                "generation_config.json, and convert it again"
            ) from error
        for name in sorted(known - {"temperature", "top_k", "top_p", "min_p"}):
            unset = (None, 0) if name == "min_new_tokens" else (getattr(cls(), name),)
            if server_picks and getattr(rules, name) not in unset:
                raise InputError(
                    f"the checkpoint sets {name!r}, which the server's pick of a token cannot "
                    "follow: leave `non_interactive=True` out"
                )
        return rules

    def penalised(
        self,
        logits: np.ndarray,
        prompt: Sequence[int],
        new: Sequence[int],
        stops: Sequence[int],
        most: int,
    ) -> np.ndarray:
        """Return the logits after `prompt` and `new`, with -inf for each token that is banned.

        There will be at `most` so many new tokens.
        """
        ids, tokens, penalty = [*prompt, *new], np.arange(len(logits)), self.repetition_penalty
        forced = self.forced_bos_token_id if len(ids) == 1 else None
        if len(new) + 1 == most and self.forced_eos_token_id is not None:
            forced = self.forced_eos_token_id
        if forced is not None:
            return np.where(tokens == forced, 0.0, -math.inf)
        lowered = logits.astype(float) * np.where(logits < 0, penalty, 1 / penalty)
        scores = np.where(np.isin(tokens, ids), lowered, logits)

        size = self.no_repeat_ngram_size
        phrases = [ids[start : start + size] for start in range(len(ids) - size + 1) if size]
        phrases += [
            words for words in self.bad_words_ids if len(words) > 1 or words[0] not in stops
        ]
        banned = [last for *start, last in phrases if not start or ids[-len(start) :] == start]
        banned += self.suppress_tokens + ([] if new else self.begin_suppress_tokens)
        fewest = (
            self.min_length - len(prompt) if self.min_new_tokens is None else self.min_new_tokens
        )
        banned += stops if len(new) < fewest else []
        return np.where(np.isin(tokens, banned), -math.inf, scores)
