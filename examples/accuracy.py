"""Compare a converted model with the float32 one, on the inputs of a file or on odd ones.

python examples/accuracy.py DIR --file SST-2/dev.tsv --count 10 --encrypt
python examples/accuracy.py DIR --odd --count 1000
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from odd_inputs import odd_inputs

from fheformer import FHEModel, Outputs, read_texts


def report(name: str, outputs: Outputs, plain: list[np.ndarray], classifies: bool) -> None:
    pairs = [pair for pair in zip(outputs.results, plain, strict=True) if pair[0] is not None]
    print(f"{name}: {len(plain)} inputs, {len(plain) - len(pairs)} flagged")
    if not pairs:
        return
    errors = [np.abs(ours - theirs) for ours, theirs in pairs]
    worst = [error.max() for error in errors]
    print(
        f"  error: mean {np.mean([error.mean() for error in errors]):.2g}, "
        f"99% under {np.quantile(worst, 0.99):.2g}, worst {max(worst):.2g}"
    )
    if classifies:
        agree = sum(np.array_equal(ours.argmax(-1), theirs.argmax(-1)) for ours, theirs in pairs)
        print(f"  same labels: {agree} of {len(plain)}")
    else:
        cosines = [np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]
        print(f"  least cosine: {min(cosines):.7f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="what `fheformer convert` wrote")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--file", help="a table of texts or pairs, such as a GLUE task's")
    source.add_argument("--odd", action="store_true", help="make up odd inputs")
    parser.add_argument("--count", type=int, help="take the first N inputs that fit")
    parser.add_argument("--encrypt", action="store_true", help="besides simulating")
    options = parser.parse_args()

    model = FHEModel.from_pretrained(options.folder)
    if options.odd:
        tokens = odd_inputs(model, options.count or 1000)
    else:
        texts = read_texts(options.file)
        cut = model.tokenize(texts, truncate=True).truncated
        if options.count:
            texts = [text for text, long in zip(texts, cut, strict=True) if not long]
        tokens = model.tokenize(texts[: options.count], truncate=True)
        print(f"{tokens.truncated.sum()} inputs were truncated")

    plain, classifies = model.reference(tokens), model.info.task.endswith("classification")
    report("simulated", model.simulate(tokens), plain, classifies)
    if options.encrypt:
        client, server = model.connect()
        request, start = client.encrypt(tokens), time.perf_counter()
        response = server.evaluate(request)
        seconds = (time.perf_counter() - start) / len(plain)
        report("encrypted", client.decrypt(response), plain, classifies)
        print(f"  {seconds:.0f} s an input")


if __name__ == "__main__":
    main()
