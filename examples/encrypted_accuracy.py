"""Compare encrypted, simulated and float32 outputs on the first inputs of a file that fit.

python examples/encrypted_accuracy.py cross-encoder/ms-marco-TinyBERT-L2-v2 QNLI/dev.tsv
"""

from __future__ import annotations

import argparse
from itertools import islice

import numpy as np

from fheformer import FHEModel, read_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", help="a table of texts or pairs, such as a GLUE task's")
    parser.add_argument("--max-length", type=int, default=64)
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()

    model = FHEModel.from_pretrained(options.model, max_length=options.max_length)
    fitting = (
        text
        for text in read_texts(options.file)
        if not model.tokenize([text], truncate=True).truncated[0]
    )
    texts = list(islice(fitting, options.count))
    client, server = model.connect()
    encrypted = client.decrypt(server.evaluate(client.encrypt(texts))).logits
    simulated, plain = model.simulate(texts).logits, np.stack(model.reference(texts))

    print(f"{len(texts)} inputs")
    for name, error in (
        ("encrypted - float32", np.abs(encrypted - plain)),
        ("simulated - float32", np.abs(simulated - plain)),
        ("encrypted - simulated", np.abs(np.subtract(encrypted, simulated))),
    ):
        print(f"{name:<22} mean {error.mean():.5f}  worst {error.max():.5f}")


if __name__ == "__main__":
    main()
