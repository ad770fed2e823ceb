"""Print a converted decoder's simulated perplexity on a text file, beside the plain model's.

python examples/perplexity.py DIR wiki.valid.txt --windows 40

The windows are --max-length tokens long, and spread evenly over the file.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax
from transformers import AutoModelForCausalLM, AutoTokenizer

from fheformer import FHEModel
from fheformer.inputs.tokens import Tokens


def surprise(logits: np.ndarray, ids: np.ndarray) -> float:
    """Return the mean negative log-likelihood of each token after the first."""
    return float(-log_softmax(logits[:-1], axis=1)[np.arange(len(ids) - 1), ids[1:]].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("file")
    parser.add_argument("--windows", type=int, default=40)
    options = parser.parse_args()

    model = FHEModel.from_pretrained(options.folder)
    source, length = model.info.source, model.info.max_length
    plain = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    text = AutoTokenizer.from_pretrained(source)(Path(options.file).read_text(encoding="utf-8"))
    starts = np.linspace(0, len(text["input_ids"]) - length, options.windows).astype(int)
    windows = np.array([text["input_ids"][start : start + length] for start in starts])
    tokens = Tokens(windows, 0 * windows, np.ones_like(windows), np.zeros(len(windows), bool))

    losses, errors = [], []
    for ids, ours in zip(windows, model.simulate_positions(tokens), strict=True):
        if ours is not None:
            with torch.no_grad():
                theirs = plain(torch.tensor(ids[None])).logits[0].numpy()
            losses.append((surprise(ours, ids), surprise(theirs, ids)))
            errors.append(np.abs(ours - theirs).max(axis=1))
    print(f"{len(windows) - len(losses)} of {len(windows)} windows were out of range")
    if losses:
        simulated, exact = np.exp(np.mean(losses, axis=0))
        print(f"Perplexity on the rest: {simulated:.3f} simulated, {exact:.3f} plain")
        usual, worst = np.quantile(errors, (0.99, 1))
        print(f"A position's worst logit: off by {usual:.3f} or less in 99%, {worst:.3f} at most")


if __name__ == "__main__":
    main()
