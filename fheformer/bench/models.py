"""Whole models. Each is timed by the command in a process of its own, for its peak memory."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.bench.peer import NotTimedError
from fheformer.ir.tasks import GENERATION
from fheformer.model import FHEModel
from fheformer.sources import load_plain
from fheformer.storage.model_files import load_info
from fheformer.storage.model_folders import is_converted
from fheformer.system.packages import require_converter

_PAIR = ("how do vaccines work", "Vaccines train the immune system to recognise a germ.")
_BERT_BASE = "google-bert/bert-base-uncased"
_POOLED = {"task": "feature-extraction", "pooling": "pooler"}
_TWO_LAYER = "cross-encoder/ms-marco-TinyBERT-L2-v2"
_BATCHED = {"batch_size": "auto"}
_STUDENT_TEXTS = 160
_CONTINUATION = ("--prompt", "Programming is", "--max-new-tokens", "3")  # timed after the first


@dataclass(frozen=True)
class Model:
    source: str
    tokens: int
    options: dict[str, Any]
    student: bool = False
    layers: int | None = None  # the first so many, if not all

    def convert(self, folder: Path) -> None:
        require_converter("converting a benchmark's model")
        if not self.student:
            source = self.source if self.layers is None else self._cut(f"{folder}-checkpoint")
            options = {"max_length": self.tokens, **self.options}
            FHEModel.from_pretrained(source, **options).save_pretrained(folder)
            return
        from fheformer.convert.corpus import builtin_texts  # these import torch
        from fheformer.convert.trace.tracer import trace
        from fheformer.distill import Settings, distill

        # A few steps of training give a student its shape and its cost, but not its accuracy.
        embedder, _ = trace(load_plain(self.source, **self.options), self.tokens)
        texts, student = builtin_texts(embedder, _STUDENT_TEXTS), f"{folder}-checkpoint"
        settings = Settings(self.tokens, epochs=1, batch_size=8, learning_rate=1e-6)
        distill(self.source, student, texts, settings=settings, **self.options)
        FHEModel.from_pretrained(student, tolerance=None).save_pretrained(folder)

    def _cut(self, folder: str) -> str:
        from transformers import AutoModel, AutoTokenizer

        AutoModel.from_pretrained(self.source, num_hidden_layers=self.layers).save_pretrained(
            folder
        )
        AutoTokenizer.from_pretrained(self.source).save_pretrained(folder)
        return folder


MODELS = {
    "bert-base": Model(_BERT_BASE, 128, _POOLED),
    "bert-base-bpmax": Model(_BERT_BASE, 128, _POOLED, student=True),
    "bert-base-layer": Model(_BERT_BASE, 128, {"task": _POOLED["task"], **_BATCHED}, layers=1),
    "distilbert": Model("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 32, {}),
    "distilgpt2": Model("distilbert/distilgpt2", 32, {"task": GENERATION}),
    "two-layer": Model(_TWO_LAYER, 32, {}),
    "two-layer-16": Model(_TWO_LAYER, 32, {"batch_size": 16}),
    "two-layer-batch": Model(_TWO_LAYER, 32, {"batch_size": 512}),
}


class Runs:
    """Converts each model once, into `folder` if there is one, and runs it once in each way."""

    def __init__(self, folder: Path | None, device: str = "cpu") -> None:
        self._device = device
        self._temporary = tempfile.TemporaryDirectory(prefix="fheformer-bench-")
        self._folder = (folder or Path(self._temporary.name)).absolute()
        self.measure = cache(self._measure)

    def close(self) -> None:
        self._temporary.cleanup()

    def convert(self, name: str) -> dict[str, Any]:
        """Time a conversion of a checkpoint that is downloaded already, and keep its result."""
        load_plain(MODELS[name].source, **MODELS[name].options)
        start = time.perf_counter()
        MODELS[name].convert(self._folder / name)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "self_check": load_info(self._folder / name).self_check.summary}

    def _measure(self, name: str, threads: int, backend: str = "native") -> dict[str, Any]:
        if not is_converted(folder := self._folder / name):
            print(f"Converting {name}", file=sys.stderr)
            MODELS[name].convert(folder)
        info = load_info(folder)
        profiled = backend == "native" and self._device == "cpu"  # a GPU would wait at each step
        options = [str(folder), "--backend", backend, "--threads", str(threads), "--json"]
        options += ["--profile", f"{folder}-{threads}.json"] * profiled
        options += ["--device", self._device] * (backend == "native")
        if info.task == GENERATION:
            report = self._report(name, ["generate", *options, *_CONTINUATION])
            seconds, errors = np.mean(report["round_seconds"][1:]), []
        else:
            # A full batch, of mixed lengths.
            size, inputs = info.batch_size, Path(self._temporary.name, "inputs.tsv")
            rows = (f"{_PAIR[0]}\t{_PAIR[1].rsplit(' ', row % 8)[0]}\n" for row in range(size))
            inputs.write_text("".join(["text\ttext_pair\n", *rows]))
            report = self._report(name, ["run", *options, "--input", str(inputs)])
            seconds = report["seconds"]["evaluate"] / size
            errors = [
                float(np.abs(np.subtract(result["logits"], plain)).max())
                for result in report["results"]
                if (plain := result["reference_logits"]) is not None
            ]
        profile = report.get("profile", {})
        return {
            "seconds": float(seconds),
            "batch_size": info.batch_size,
            "keygen_seconds": report["seconds"]["keygen"],
            "error": max(errors, default=None),
            "key_bytes": report["bytes"]["evaluation_keys"],
            **{key: report[key] for key in ("log_qp", "bootstraps", "peak_memory_bytes")},
            **{key: report[key] for key in ("device", "device_name")},
            "profile": {key: value for key, value in profile.items() if key != "trace"},
        }

    def _report(self, name: str, arguments: list[str]) -> Any:
        command = [sys.executable, "-m", "fheformer", *arguments]
        # Python looks for the package in the working folder first, and a checkout's is not built.
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=self._temporary.name)
        if done.returncode != 0:
            backend = arguments[arguments.index("--backend") + 1]
            raise NotTimedError(
                f"{name} was not timed on the {backend} back end: `{arguments[0]}` ended with code "
                f"{done.returncode}"
            )
        return json.loads(done.stdout)
