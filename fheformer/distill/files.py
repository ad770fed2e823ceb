"""A student's folder: config.json, model.safetensors, ranges.safetensors and the tokenizer."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fheformer.convert.checkpoint.libraries import quiet_transformers, reading
from fheformer.convert.checkpoint.plain import Checkpoint, require_finite
from fheformer.convert.checkpoint.tokenizer import load_tokenizer
from fheformer.convert.trace.tracer import trace
from fheformer.distill.network import Network
from fheformer.errors import CheckpointError
from fheformer.inputs.files.reader import read_texts
from fheformer.system.drafts import drafted_folder
from fheformer.system.paths import PathLike, user_path

# Transformers refuses a type that it does not know, where it would misread a familiar one.
MODEL_TYPE = "fheformer-student"
FORMAT_VERSION = 2
_CONFIG, _WEIGHTS, _RANGES = "config.json", "model.safetensors", "ranges.safetensors"
_FORMAT_1_TEXTS = "calibration.jsonl"  # training texts, where format 2 has their ranges
_MEANING = ("task", "labels", "score_function", "pooling")
_SINCE_FORMAT_2 = ("normalize", "multi_label", "output_function", "prompt", "longest_text")


def is_student(folder: PathLike) -> bool:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        return bool(_config(folder).get("model_type") == MODEL_TYPE)
    return False


def load(folder: PathLike) -> Network:
    """Open a student that `fheformer distill` wrote.

    Args:
        folder: The student's folder.

    Returns:
        A PyTorch module in evaluation mode, which maps `input_ids`, `attention_mask` and
        `token_type_ids` to a tensor of logits.

    Raises:
        CheckpointError: The folder holds no student, or a damaged one.
    """
    if not is_student(folder):
        raise CheckpointError(
            f"{folder} holds no student: give the folder that `fheformer distill -o` wrote"
        )
    config = _config(folder)
    if config.get("format_version") not in (1, FORMAT_VERSION):
        raise CheckpointError(
            f"the student in {folder} has format {config.get('format_version')!r:.20}, and this "
            f"fheformer reads up to {FORMAT_VERSION}: upgrade fheformer"
        )
    with reading(str(folder), "student"):
        with torch.device("meta"):  # so that the configuration's sizes allocate nothing
            network = Network(config["structure"])
        weights = safetensors.torch.load_file(user_path(folder) / _WEIGHTS)
        network.load_state_dict(weights, assign=True)
        if config["format_version"] > 1:
            network.ranges = _read_ranges(network, user_path(folder) / _RANGES)
    require_finite(network, str(folder))
    return network.eval()


def as_checkpoint(folder: PathLike) -> Checkpoint:
    network, source = load(folder).requires_grad_(False), str(user_path(folder))
    with quiet_transformers():
        tokenizer = load_tokenizer(source, {"trust_remote_code": False})
    with reading(source, "configuration"):
        config = _config(folder)
        names = _MEANING + _SINCE_FORMAT_2 * (config["format_version"] > 1)
        meaning = {name: config[name] for name in names}
    limits = {"source": source, "max_positions": network.max_length}
    student = Checkpoint(network, tokenizer, **meaning, **limits, pools_itself=True)
    if not network.ranges and (texts := user_path(folder) / _FORMAT_1_TEXTS).is_file():
        embedder, _ = trace(student, network.max_length)
        network.note_ranges(embedder.tokenize(read_texts(texts), truncate=True))
    return student


def save(student: Network, teacher: Checkpoint, folder: Path) -> None:
    config = {
        "model_type": MODEL_TYPE,
        "format_version": FORMAT_VERSION,
        **{name: getattr(teacher, name) for name in _MEANING + _SINCE_FORMAT_2},
        "structure": student.structure,
    }
    with drafted(folder) as draft:
        weights = {name: x.cpu().contiguous() for name, x in student.state_dict().items()}
        (draft / _WEIGHTS).write_bytes(safetensors.torch.save(weights))
        teacher.tokenizer.save_pretrained(draft)
        ranges = {str(number): seen for number, seen in student.ranges.items()}
        (draft / _RANGES).write_bytes(safetensors.torch.save(ranges))
        (draft / _CONFIG).write_text(json.dumps(config, indent=1))
    (folder / _FORMAT_1_TEXTS).unlink(missing_ok=True)  # of the student that this one replaced


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a checkpoint to. Its files move into `folder` once all are whole."""
    with drafted_folder(folder, last=_CONFIG) as draft, quiet_transformers():
        try:
            yield draft
        except safetensors.SafetensorError as error:  # which is how it reports a full disk
            raise OSError(str(error)) from error


def _read_ranges(network: Network, path: Path) -> dict[int, torch.Tensor]:
    ranges = {int(name): seen.float() for name, seen in safetensors.torch.load_file(path).items()}
    shapes = {number: tuple(seen.shape) for number, seen in ranges.items()}
    if shapes not in ({}, network.range_shapes()) or not all(
        seen.isfinite().all() for seen in ranges.values()
    ):
        raise ValueError(f"{_RANGES} does not fit the student")
    return ranges


def _config(folder: PathLike) -> Any:
    return json.loads((user_path(folder) / _CONFIG).read_bytes())
