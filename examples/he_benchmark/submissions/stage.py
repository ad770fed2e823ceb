"""The harness's folders, for the instance size that a stage was called with."""

import os
import sys
from pathlib import Path

from fheformer import commands

_SIZES = {"0": ("single", 1), "1": ("small", 100), "2": ("medium", 200), "3": ("large", 408)}
if len(sys.argv) != 2 or sys.argv[1] not in _SIZES:
    sys.exit(f"usage: {sys.argv[0]} SIZE, where SIZE is 0, 1, 2 or 3")

_ROOT, (_SIZE, _PAIRS) = Path(__file__).absolute().parents[1], _SIZES[sys.argv[1]]
_IO = _ROOT / "io" / _SIZE

INPUT = _ROOT / "datasets" / _SIZE / "intermediate" / "test_input.txt"
SECRET_KEY, PUBLIC_KEYS = _IO / "secret_key" / "secret.key", _IO / "public_keys" / "evaluation.keys"
PAIRS, ANSWERS = _IO / "intermediate" / "pairs.jsonl", _IO / "intermediate" / "answers.json"
REQUEST, RESPONSE = (
    _IO / "ciphertexts_upload" / "request",
    _IO / "ciphertexts_download" / "response",
)
PREDICTIONS = _IO / "encrypted_model_predictions.txt"


def converted() -> Path:
    """The keys depend on the model, so whichever stage comes first converts it for this size."""
    folder = _ROOT / "io" / "server_data" / _SIZE
    if not (folder / "server").exists():
        commands.convert(
            os.environ.get("BENCHMARK_MODEL", "google-bert/bert-base-cased-finetuned-mrpc"),
            folder,
            max_length=int(os.environ.get("BENCHMARK_MAX_LENGTH", "128")),
            calibration=os.environ.get("BENCHMARK_CALIBRATION"),
            batch_size="auto",
            expected_inputs=_PAIRS,
        )
    return folder
