"""A student's folder: config.json, model.safetensors, calibration.jsonl and the tokenizer."""

from __future__ import annotations

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fheformer.convert.checkpoint import Checkpoint
from fheformer.convert.checkpoint.hub import quiet_transformers, reading
from fheformer.convert.checkpoint.plain import require_finite
from fheformer.convert.checkpoint.tokenizer import load_tokenizer
from fheformer.distill.network import Network
from fheformer.errors import CheckpointError, InputError
from fheformer.runtime.storage.container import PathLike, user_path
from fheformer.runtime.texts import Text

# Transformers refuses a type that it does not know, where it would misread a familiar one.
MODEL_TYPE = "fheformer-student"
FORMAT_VERSION = 1
_CONFIG, _WEIGHTS, _CALIBRATION = "config.json", "model.safetensors", "calibration.jsonl"
_MEANING = ("task", "labels", "score_function", "pooling")


def is_student(folder: PathLike) -> bool:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return bool(_config(folder).get("model_type") == MODEL_TYPE)
    return False


def load(folder: PathLike) -> Network:
    """Return a saved student as a PyTorch module, in evaluation mode.

    It maps `input_ids`, `attention_mask` and `token_type_ids` to a tensor of logits.
    """
    if not is_student(folder):
        raise CheckpointError(
            f"{folder} holds no student: give the folder that `fheformer distill -o` wrote"
        )
    config = _config(folder)
    if config.get("format_version") != FORMAT_VERSION:
        raise CheckpointError(
            f"the student in {folder} has format {config.get('format_version')!r:.20}, and this "
            f"fheformer reads {FORMAT_VERSION}: upgrade fheformer"
        )
    with reading(str(folder), "student"):
        with torch.device("meta"):  # so that the configuration's sizes allocate nothing
            network = Network(config["structure"])
        weights = safetensors.torch.load_file(user_path(folder) / _WEIGHTS)
        network.load_state_dict(weights, assign=True)
    require_finite(network, str(folder))
    return network.eval()


def calibration_file(folder: PathLike) -> Path | None:
    """Return the training texts that a student keeps, since it only holds on texts like those."""
    path = user_path(folder) / _CALIBRATION
    return path if is_student(folder) and path.is_file() else None


def as_checkpoint(folder: PathLike) -> Checkpoint:
    network, source = load(folder).requires_grad_(False), str(user_path(folder))
    with quiet_transformers():
        tokenizer = load_tokenizer(source, {"trust_remote_code": False})
    with reading(source, "configuration"):
        meaning = {name: _config(folder)[name] for name in _MEANING}
    limits = {"source": source, "revision": None, "max_positions": network.max_length}
    return Checkpoint(network, tokenizer, **meaning, **limits, pools_itself=True)


def save(student: Network, teacher: Checkpoint, calibration: list[Text], folder: Path) -> None:
    config = {
        "model_type": MODEL_TYPE,
        "format_version": FORMAT_VERSION,
        **{name: getattr(teacher, name) for name in _MEANING},
        "structure": student.structure,
    }
    with drafted(folder) as draft:
        weights = {name: x.cpu().contiguous() for name, x in student.state_dict().items()}
        (draft / _WEIGHTS).write_bytes(safetensors.torch.save(weights))
        teacher.tokenizer.save_pretrained(draft)
        texts = ([text] if isinstance(text, str) else text for text in calibration)
        records = (dict(zip(("text", "text_pair"), text, strict=False)) for text in texts)
        (draft / _CALIBRATION).write_text("".join(json.dumps(one) + "\n" for one in records))
        (draft / _CONFIG).write_text(json.dumps(config, indent=1))


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a checkpoint to. Its files move into `folder` once all are whole."""
    draft = folder / f".{secrets.token_hex(4)}.part"
    try:
        draft.mkdir(parents=True)
        with quiet_transformers():
            yield draft
        # Without its configuration, a folder that is part old and part new opens as nothing.
        (folder / _CONFIG).unlink(missing_ok=True)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == _CONFIG):
            path.replace(folder / path.name)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"cannot write to {folder}: {error}; choose another folder, or free some space"
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _config(folder: PathLike) -> Any:
    return json.loads((user_path(folder) / _CONFIG).read_bytes())
