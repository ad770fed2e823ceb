"""What an encoder-decoder's decoder reads in calibration: its own answers, and other text."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from fheformer.convert.checkpoint.libraries import failing_as, quiet_transformers
from fheformer.convert.checkpoint.plain import Checkpoint
from fheformer.errors import UnsupportedModelError
from fheformer.inputs.embedder import Embedder
from fheformer.inputs.tokens import Tokens

_TEXTS_AT_ONCE, _LONGEST_ANSWER = 32, 32


def with_answers(checkpoint: Checkpoint, embedder: Embedder, tokens: Tokens) -> Tokens:
    """Half of the texts get the model's own answer. The others get themselves or another text,
    which reaches the later positions, and stands for a sampled answer that wanders off.
    """
    texts = [
        ids[mask > 0].tolist()
        for ids, mask in zip(tokens.source_ids, tokens.source_mask, strict=True)
    ]
    answers = [[*embedder.start_ids, *texts[row - (row % 4 == 1)]] for row in range(len(texts))]
    for start in range(0, len(texts), 2 * _TEXTS_AT_ONCE):
        rows = slice(start, start + 2 * _TEXTS_AT_ONCE, 2)
        answers[rows] = _generated(checkpoint, tokens.source_ids[rows], tokens.source_mask[rows])
    stops = set(checkpoint.info_fields()["stop_ids"])
    ends = [next((i for i, x in enumerate(ids) if i and x in stops), len(ids)) for ids in answers]
    cut = [ids[: min(end, embedder.max_length)] for ids, end in zip(answers, ends, strict=True)]
    return embedder.answering(embedder.from_lists(texts), cut)


def _generated(checkpoint: Checkpoint, ids: np.ndarray, mask: np.ndarray) -> list[list[int]]:
    failure = f"{checkpoint.source} fails to generate"
    with (
        failing_as(UnsupportedModelError, failure, "Check its generation_config.json"),
        quiet_transformers(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        found = checkpoint.model.generate(
            input_ids=torch.tensor(ids),
            attention_mask=torch.tensor(mask),
            decoder_start_token_id=checkpoint.start_id,
            max_new_tokens=min(ids.shape[1] - 1, _LONGEST_ANSWER),
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            return_dict_in_generate=False,
            use_cache=True,
        )
    return list(found.tolist())
