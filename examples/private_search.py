"""Search QNLI's validation sentences in private, and compare with a search in the clear.

    python examples/private_search.py [--data-dir DIR] [--questions N] [--encoder server] [--rerank]

The plain search uses sentence-transformers, which this needs. Without --data-dir, QNLI comes from
the hub. A result is right if its text is exact and it is among the plain top ten, or scores within
0.002 of the tenth.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from fheformer import Searcher, commands
from fheformer.scoring.data import load_split
from fheformer.scoring.tasks import find_task

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-TinyBERT-L2-v2"
TOP_K, NEAR_TIE, QUESTION_TOKENS = 10, 0.002, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir")
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--encoder", choices=("client", "server"), default="client")
    parser.add_argument("--rerank", action="store_true")
    options = parser.parse_args()

    pairs, _ = load_split(find_task("qnli"), "validation", options.data_dir)
    sentences = list(dict.fromkeys(sentence for _, sentence in pairs))
    questions = list(dict.fromkeys(question for question, _ in pairs))[: options.questions]
    plain = SentenceTransformer(EMBEDDER)
    exact = plain.similarity(plain.encode(questions), plain.encode(sentences)).numpy()

    with tempfile.TemporaryDirectory() as folder:
        models = {"encoder": options.encoder, "rerank": RERANKER if options.rerank else None}
        models["max_length"] = QUESTION_TOKENS if options.encoder == "server" else None
        commands.index(EMBEDDER, sentences, output=folder, **models)
        searcher = Searcher(folder)
        searches = [searcher.find(question, TOP_K) for question in questions]

    right, errors = 0, []
    for found, scores in zip(searches, exact, strict=True):
        rows = [result["id"] for result in found.results]
        has_texts = [result["text"] for result in found.results] == [sentences[x] for x in rows]
        tenth = np.sort(scores)[-TOP_K]
        right += len(set(rows)) == TOP_K and has_texts and scores[rows].min() > tenth - NEAR_TIE
        ours = [result.get("retrieval_score", result["score"]) for result in found.results]
        errors += np.abs(scores[rows] - ours).tolist()
    print(f"{right} of {len(questions)} top tens are right, among {len(sentences):,} sentences.")
    print(f"The worst score is off by {max(errors, default=np.nan):.2g}.")
    steps = searches[-1].steps.seconds
    times = {step: statistics.median(x.steps.seconds[step] for x in searches) for step in steps}
    print("Median seconds:", ", ".join(f"{step} {time:.2f}" for step, time in times.items()))
    if options.rerank:
        results = searches[0].results
        theirs = CrossEncoder(RERANKER).predict([(questions[0], x["text"]) for x in results])
        worst = np.abs(theirs - [result["score"] for result in results]).max()
        is_same = list(theirs) == sorted(theirs, reverse=True)
        print(f"The first re-ranking is off by {worst:.2g}. It has the plain order: {is_same}.")
    print(questions[0], searches[0].results[0], sep="\n")


if __name__ == "__main__":
    main()
