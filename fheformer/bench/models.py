"""Whole models. Each is timed by `fheformer run` in a process of its own, for its peak memory."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.bench.peer import NotTimedError
from fheformer.model import FHEModel, is_converted, load_plain

_PAIR = ("how do vaccines work", "Vaccines train the immune system to recognise a germ.")
_BERT_BASE = "google-bert/bert-base-uncased"
_POOLED = {"task": "feature-extraction", "pooling": "pooler"}
_STUDENT_TEXTS = 160


@dataclass(frozen=True)
class Model:
    source: str
    tokens: int
    options: dict[str, Any]
    student: bool = False

    def convert(self, folder: Path) -> None:
        if not self.student:
            options = {"max_length": self.tokens, **self.options}
            FHEModel.from_pretrained(self.source, **options).save_pretrained(folder)
            return
        from fheformer.convert.corpus import builtin_texts  # these import torch
        from fheformer.convert.trace import trace
        from fheformer.distill import Settings, distill

        # A few steps of training give a student its shape and its cost, but not its accuracy.
        embedder, _ = trace(load_plain(self.source, **self.options), self.tokens)
        texts, student = builtin_texts(embedder, _STUDENT_TEXTS), f"{folder}-checkpoint"
        settings = Settings(self.tokens, epochs=1, batch_size=8, learning_rate=1e-6)
        distill(self.source, student, texts, settings=settings, **self.options)
        FHEModel.from_pretrained(student, tolerance=None).save_pretrained(folder)


MODELS = {
    "bert-base": Model(_BERT_BASE, 128, _POOLED),
    "bert-base-bpmax": Model(_BERT_BASE, 128, _POOLED, student=True),
    "distilbert": Model("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 32, {}),
    "two-layer": Model("cross-encoder/ms-marco-TinyBERT-L2-v2", 32, {}),
}


class Runs:
    """Converts each model once, into `folder` if there is one, and runs it once in each way."""

    def __init__(self, folder: Path | None) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="fheformer-bench-")
        self._folder = (folder or Path(self._temporary.name)).absolute()
        self.measure = cache(self._measure)

    def close(self) -> None:
        self._temporary.cleanup()

    def _measure(self, name: str, threads: int, backend: str = "native") -> dict[str, Any]:
        if not is_converted(folder := self._folder / name):
            print(f"Converting {name}", file=sys.stderr)
            MODELS[name].convert(folder)
        options = ["--text", _PAIR[0], "--text-pair", _PAIR[1], "--backend", backend]
        options += ["--threads", str(threads), "--json"]
        options += ["--profile", f"{folder}-{threads}.json"] * (backend == "native")
        command = [sys.executable, "-m", "fheformer", "run", str(folder), *options]
        # Python looks for the package in the working folder first, and a checkout's is not built.
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=self._temporary.name)
        if done.returncode != 0:
            raise NotTimedError(
                f"{name} was not timed on the {backend} back end: `run` ended with code "
                f"{done.returncode}"
            )
        report = json.loads(done.stdout)
        ours, plain = (report["results"][0][key] for key in ("logits", "reference_logits"))
        profile = report.get("profile", {})
        return {
            "seconds": report["seconds"]["evaluate"],
            "keygen_seconds": report["seconds"]["keygen"],
            "error": None if plain is None else float(np.abs(np.subtract(ours, plain)).max()),
            "key_bytes": report["bytes"]["evaluation_keys"],
            **{key: report[key] for key in ("log_qp", "bootstraps", "peak_memory_bytes")},
            "profile": {key: value for key, value in profile.items() if key != "trace"},
        }
