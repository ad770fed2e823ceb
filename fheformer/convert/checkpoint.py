"""Finding and loading a Hugging Face checkpoint, with errors that name the remedy."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import utils as hub_utils

from fheformer.errors import CheckpointError, InputError
from fheformer.runtime.embedder import Embedder, Tokens
from fheformer.runtime.tasks import TASKS, canonical_task


@dataclass
class Checkpoint:
    """A float32 model in evaluation mode, with its tokenizer and what its outputs mean."""

    model: torch.nn.Module = field(repr=False)
    tokenizer: Any = field(repr=False)
    task: str
    labels: list[str]  # one per output; ["start", "end"] for answers, none for features
    score_function: str  # "softmax", "sigmoid" or "none"
    source: str
    revision: str | None  # the hub's commit
    max_positions: int

    @property
    def input_names(self) -> list[str]:
        """The fields of `Tokens` that Transformers' pipeline would give the model."""
        names = ["input_ids", "attention_mask"]
        given = "token_type_ids" in self.tokenizer.model_input_names
        accepted = "token_type_ids" in inspect.signature(self.model.forward).parameters
        # A model with one type would fail on the second text's, so it gets its own default.
        if given and accepted and getattr(self.model.config, "type_vocab_size", 2) > 1:
            names.append("token_type_ids")
        return names

    def select_output(self, outputs: Any) -> torch.Tensor:
        """Return the task's one tensor from what the model returned."""
        if self.task == "question-answering":
            return torch.stack([outputs[0], outputs[1]], dim=-1)
        return outputs[0]

    def reference(self, tokens: Tokens) -> np.ndarray:
        """Return the plain model's outputs: [batch, outputs] or [batch, tokens, outputs]."""
        count, length = tokens.input_ids.shape
        if not count:
            raise InputError("there are no inputs: give at least one text")
        chunks = []
        with torch.no_grad(), quiet_transformers():
            for part in tokens.batches(max(1, 2048 // length)):  # bounds attention's memory
                inputs = {name: torch.tensor(getattr(part, name)) for name in self.input_names}
                chunks.append(self.select_output(self.model(**inputs)).numpy())
        return np.concatenate(chunks)

    def require_like(self, embedder: Embedder, outputs: int) -> None:
        """Refuse to be the reference of a model that takes or gives something else."""
        problem = None
        if self.tokenizer.backend_tokenizer.get_vocab() != embedder.vocabulary():
            problem = "another vocabulary"
        elif self.max_positions < embedder.max_length:
            problem = f"only {self.max_positions} positions"
        elif (own := self.reference(embedder.tokenize(["a"], truncate=True)).shape[-1]) != outputs:
            problem = f"{own} outputs and not {outputs}"
        if problem:
            raise CheckpointError(
                f"{self.source} cannot be compared with the converted model, since it has "
                f"{problem}: give --reference the checkpoint that was converted, or one like it"
            )

    def unpadded_reference(self, tokens: Tokens) -> list[np.ndarray]:
        """Return each input's outputs: [outputs], or [tokens, outputs] without the padding."""
        pairs = zip(self.reference(tokens), tokens.attention_mask, strict=True)
        return [values if values.ndim == 1 else values[mask > 0] for values, mask in pairs]


def load_checkpoint(
    source: str | os.PathLike[str],
    task: str | None = None,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
) -> Checkpoint:
    """Load a hub id or a folder. Without `task`, a model with no known head extracts features."""
    task = None if task is None else canonical_task(task)
    source = os.path.expanduser(source)
    options: dict[str, Any] = {
        "token": token,
        "cache_dir": None if cache_dir is None else os.fspath(cache_dir),
        "local_files_only": local_files_only,
    }
    with quiet_transformers():
        commit = _locate(source, revision, options)
        # Every file then comes from one commit, even if the branch moves meanwhile.
        options.update(revision=commit, trust_remote_code=False)
        with _reading(source, "configuration"):
            config = transformers.AutoConfig.from_pretrained(source, **options)
        task = task or _infer_task(config)
        model = _load_model(source, task, config, options)
        tokenizer = _load_tokenizer(source, options)
    return Checkpoint(
        model=model,
        tokenizer=tokenizer,
        task=task,
        labels=_labels(task, model.config),
        score_function=_score_function(task, model.config),
        source=source,
        revision=commit,
        max_positions=_max_positions(model, tokenizer),
    )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence Transformers' reports and progress bars, but not those of a download."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub_level = hub_utils.logging.get_verbosity()
    download_bars = not hub_utils.are_progress_bars_disabled()
    logging.set_verbosity(logging.CRITICAL)
    hub_utils.logging.set_verbosity_error()
    # Transformers switches the hub's bars along with its own, unless the environment fixes them.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*HF_HUB_DISABLE_PROGRESS_BARS")
        logging.disable_progress_bar()
        if download_bars:
            hub_utils.enable_progress_bars()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            hub_utils.logging.set_verbosity(hub_level)
            if bars:
                logging.enable_progress_bar()
            if not download_bars:
                hub_utils.disable_progress_bars()


def _locate(source: str, revision: str | None, options: dict[str, Any]) -> str | None:
    """Check that `source` has a configuration, and return its commit if it is on the hub."""
    if os.path.isdir(source):
        if not os.path.isfile(os.path.join(source, "config.json")):
            raise CheckpointError(
                f"the folder {source} is not a checkpoint: it has no config.json. Give the folder "
                "that the model's and the tokenizer's save_pretrained wrote"
            )
        return None
    if os.path.exists(source):
        raise CheckpointError(f"{source} is a file: give the checkpoint's folder, or a hub id")
    try:
        path = huggingface_hub.hf_hub_download(source, "config.json", revision=revision, **options)
    except Exception as error:  # the hub's HTTP library has its own hierarchy
        reason = _explain_hub_error(error, revision, options["local_files_only"])
        raise CheckpointError(f"cannot load {source!r}: {reason}") from error
    return Path(path).parent.name  # the cache keeps snapshots/<commit>/config.json


def _explain_hub_error(error: Exception, revision: str | None, local_files_only: bool) -> str:
    at_revision = f" at revision {revision!r}" if revision else ""
    # The hub client reports some refusals as a miss in the cache, caused by the HTTP error.
    response = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", None)
    if isinstance(error, hub_errors.HFValidationError):
        return "there is no such folder, and it is not a hub id of the form owner/name"
    if isinstance(error, hub_errors.GatedRepoError):
        return "it is gated. Accept its terms on the hub, then log in or pass a token"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"it has no revision {revision!r}. Give one of its branches, tags or commits"
    if isinstance(error, hub_errors.RemoteEntryNotFoundError):
        return f"it has no config.json{at_revision}. Give a Transformers checkpoint"
    if getattr(response, "status_code", None) in (401, 403, 404):
        return (
            f"there is no such folder, and the hub has no such model{at_revision}. Check the "
            "spelling; for a private model, log in or pass a token"
        )
    if local_files_only or huggingface_hub.constants.HF_HUB_OFFLINE:
        return (
            f"there is no such folder, it is not in the cache{at_revision}, and downloads are off. "
            "Run once without local_files_only and HF_HUB_OFFLINE, or give a folder"
        )
    if isinstance(error, OSError) and error.errno is not None and error.filename:
        return f"the cache cannot be used ({error}). Set HF_HOME, or pass cache_dir"
    return (
        f"there is no such folder, it is not in the cache{at_revision}, and the hub cannot be "
        f"reached ({first_line(error.__cause__ or error)}). Check the network, or give a folder"
    )


@contextmanager
def _reading(source: str, part: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each parser under Transformers raises its own kind
        if "trust_remote_code" in str(error):
            raise CheckpointError(
                f"the {part} of {source} needs the checkpoint's own code, which fheformer never "
                "runs. Use an architecture that is part of Transformers"
            ) from error
        raise CheckpointError(
            f"cannot read the {part} of {source}: {first_line(error)}. If a file is missing or "
            "damaged, download or save the checkpoint again"
        ) from error


def first_line(error: BaseException) -> str:
    """Return the start of another library's message, fit to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(". ")


def _infer_task(config: Any) -> str:
    names = config.architectures or []
    for task, head in TASKS.items():
        if any(name.endswith(head) for name in names):
            return task
    return "feature-extraction"


def _load_model(source: str, task: str, config: Any, options: dict[str, Any]) -> torch.nn.Module:
    loader = getattr(transformers, f"AutoModel{TASKS[task]}")
    config.use_cache = False
    with _reading(source, f"{task} weights"):
        model, report = loader.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
            **options,
        )
    misshapen = sorted(name for name, *_ in report["mismatched_keys"])
    if misshapen:
        raise CheckpointError(
            f"in {source}, the shapes of {_some(misshapen)} do not match config.json for {task}. "
            "Check --task, or download or save the checkpoint again"
        )
    missing = sorted(report["missing_keys"])
    if task == "feature-extraction":
        # The last hidden state does not pass through the pooler.
        missing = [name for name in missing if not name.startswith("pooler.")]
    if missing:
        raise CheckpointError(
            f"{source} lacks weights that {task} needs: {_some(missing)}. Transformers would fill "
            "them at random. Use a checkpoint that was fine-tuned for this task, or another --task"
        )
    broken = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
    if broken:
        raise CheckpointError(
            f"{source} has NaN or infinite values in {_some(broken)}. "
            "Download or train the checkpoint again"
        )
    return model.eval().requires_grad_(False)


def _load_tokenizer(source: str, options: dict[str, Any]) -> Any:
    with _reading(source, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CheckpointError(
            f"the tokenizer of {source} ({type(tokenizer).__name__}) has no form that the "
            "`tokenizers` library runs, which the client needs. Add a tokenizer.json"
        )
    # Without files, Transformers makes a tokenizer that knows little but its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise CheckpointError(
            f"{source} has no tokenizer files. Save the tokenizer beside the model, with "
            "tokenizer.save_pretrained"
        )
    return tokenizer


def _some(names: list[str], limit: int = 8) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _labels(task: str, config: Any) -> list[str]:
    if task == "feature-extraction":
        return []
    if task == "question-answering":
        return ["start", "end"]
    return [str(config.id2label.get(i, f"LABEL_{i}")) for i in range(config.num_labels)]


def _score_function(task: str, config: Any) -> str:
    if task != "text-classification":
        return "softmax" if task == "token-classification" else "none"
    if config.problem_type == "regression":
        return "none"
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return "sigmoid"
    return "softmax"


def _max_positions(model: Any, tokenizer: Any) -> int:
    rows = getattr(model.config, "max_position_embeddings", None)
    if rows is None or rows < 0:
        return int(min(tokenizer.model_max_length, 1 << 20))
    words = model.get_input_embeddings()
    for module in model.modules():
        is_table = isinstance(module, torch.nn.Embedding) and module is not words
        if is_table and module.num_embeddings == rows and module.padding_idx is not None:
            # A position table with a padding row numbers the tokens from the row after it.
            return int(rows - module.padding_idx - 1)
    return int(rows)
