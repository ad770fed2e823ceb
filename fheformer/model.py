"""FHEModel: a converted model with both of its halves."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fheformer.convert.ends import Ends
from fheformer.convert.schedule.batching import Batching
from fheformer.errors import CheckpointError, FormatError, InputError
from fheformer.inputs.embedder import Tokens
from fheformer.inputs.files.reader import read_texts
from fheformer.inputs.texts import Texts, as_list
from fheformer.ir.tasks import OWN_POOLING, canonical_task, check_pooling, serves
from fheformer.model_card import write_model_card
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.native import NativeBackend
from fheformer.runtime.backends.simulate import SimulateBackend
from fheformer.runtime.client import Client
from fheformer.runtime.generation.positions import logits_at_every_position
from fheformer.runtime.outputs import OnOutOfRange, Outputs, unit_length
from fheformer.runtime.reading import with_rounding
from fheformer.runtime.server import Server
from fheformer.runtime.session import Session
from fheformer.storage import origins
from fheformer.storage.hub import is_hub_id
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.storage.model_folders import check_destination, is_converted
from fheformer.system.drafts import drafted_folder
from fheformer.system.paths import PathLike, user_path

if TYPE_CHECKING:
    import torch

    from fheformer.convert.checkpoint.plain import Checkpoint

Source: TypeAlias = "PathLike | torch.nn.Module"


class _Default(float):
    """Tells a tolerance that was left out from the same number, asked for."""


DEFAULT_TOLERANCE = _Default(0.05)
ACTIVATION_METHODS = ("poly", "lut")


class FHEModel:
    """A model that can be simulated, saved, or split into a Client and a Server."""

    def __init__(
        self,
        client: ClientModel,
        server: ServerModel,
        checkpoint: Checkpoint | None = None,
        hub: Mapping[str, Any] | None = None,
    ) -> None:
        if client.info.model_id != server.info.model_id:
            raise FormatError("the two halves come from different conversions: convert again")
        self.info = replace(client.info, source=origins.resolve(client.info.source))
        self.client_half, self.server_half = with_rounding(client), server
        self._checkpoint, self._hub = checkpoint, dict(hub or {})

    @classmethod
    def from_pretrained(
        cls,
        model: Source,
        *,
        task: str | None = None,
        tokenizer: Any = None,
        labels: Sequence[str] | None = None,
        problem_type: str | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        calibration: Texts | os.PathLike[str] | None = None,
        tolerance: float | None = DEFAULT_TOLERANCE,
        activation: str | None = None,
        output_type: str | None = None,
        threshold: float | None = None,
        embeddings: str | None = None,
        approximations: Mapping[str, Callable[..., Any] | str] | None = None,
        batch_size: int | str | None = None,
        memory_limit: int | str | None = None,
        expected_inputs: int | None = None,
        large_requests: bool = False,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: PathLike | None = None,
        local_files_only: bool = False,
        insecure_log_degree: int | None = None,
    ) -> FHEModel:
        """Convert a hub id, a local checkpoint or a torch.nn.Module, or open a converted model.

        A module is copied and never changed. It needs its `tokenizer`, and takes `labels` and
        Transformers' `problem_type`.
        `pooling` ("mean", "cls" or "pooler") makes one embedding of a text's features, and
        `normalize` scales features to length 1.
        `calibration` is a list of texts like the real inputs, or the path of a file of them.
        `tolerance=None` reports the error in `info.self_check` and never fails.
        `activation` is "poly", or "lut" for look-up tables, which take any function.
        `output_type="label"` has the server return the winning label and no scores. With a
        `threshold`, a lone output's label is whether it is over that.
        `embeddings="server"` leaves the client the tokenizer alone, for far larger requests.
        `batch_size` inputs, rounded up to a power of two, share one evaluation. "auto" picks the
        best throughput within `memory_limit`, and for `expected_inputs` if that is given.
        `large_requests` saves the server a few bootstraps, for requests of 10 to 20 MB.
        `insecure_log_degree` picks a toy ring that protects nothing, for tests.
        """
        hub: dict[str, Any] = {
            "token": token,
            "cache_dir": cache_dir,
            "local_files_only": local_files_only,
        }
        batching = Batching.from_options(batch_size, memory_limit, expected_inputs)
        ends = Ends(output_type, threshold, embeddings)
        if activation not in (None, *ACTIVATION_METHODS):
            raise InputError(f"`activation` must be poly or lut, but is {activation!r:.40}")
        if is_converted(model, **(where := {**hub, "revision": revision})):
            opened = cls(
                ClientModel.load(model, **where), ServerModel.load(model, **where), hub=hub
            )
            opened.info.require_secure(insecure_log_degree is not None)
            retuned = (
                tolerance is not DEFAULT_TOLERANCE and tolerance != opened.info.self_check.tolerance
            )
            conflicts = {
                "`task`": not serves(
                    opened.info.task, opened.info.pooling, canonical_task(task or opened.info.task)
                ),
                "`pooling`": pooling not in (None, opened.info.pooling),
                "`normalize=True`": normalize not in (None, opened.info.normalize),
                "`max_length`": max_length not in (None, opened.info.max_length),
                "`batch_size`": bool(batch_size) and not batching.allows(opened.info.batch_size),
                "`calibration`": calibration is not None,
                "`tolerance`": retuned,
                "`activation`": activation not in (None, opened.info.activation),
                "`output_type`": output_type not in (None, opened.info.output_type),
                "`threshold`": threshold not in (None, opened.info.threshold),
                "`embeddings`": embeddings not in (None, opened.info.embeddings),
                "`revision`": revision not in (None, opened.info.revision) and not is_hub_id(model),
                "`large_requests=True`": large_requests
                and bool(opened.client_half.wiring.packet_bounds),
                "approximations": bool(approximations),
                "tokenizer": tokenizer is not None,
                "problem_type": problem_type is not None,
                "labels": labels is not None and list(labels) != opened.info.labels,
            }
            if named := [name for name, conflict in conflicts.items() if conflict]:
                raise InputError(
                    f"{model} is already converted, so {' and '.join(named)} cannot change: "
                    "leave that out, or convert the original checkpoint again"
                )
            return opened

        # These import torch, which opening a converted folder does not need.
        from fheformer.convert.checkpoint.in_memory import copy_module
        from fheformer.convert.converter import convert

        if isinstance(calibration, str | os.PathLike):
            calibration = read_texts(calibration)
        texts = None if calibration is None else as_list(calibration)
        options = {"pooling": pooling, "normalize": normalize, **hub}
        if not _is_path(model):
            meaning: dict[str, Any] = {"labels": labels, "problem_type": problem_type}
            source = copy_module(
                model, tokenizer, task, max_length=max_length, **meaning, **options
            )
        elif labels is not None or problem_type is not None:
            raise InputError(
                f"labels and problem_type go with a module: those of {model} are in its config.json"
            )
        else:
            source = load_plain(model, task, tokenizer=tokenizer, revision=revision, **options)
        max_length = source.length_for(max_length)
        texts = texts and [text for text in texts if source.has_room_for(text, max_length)]
        choices = (approximations, insecure_log_degree, large_requests, batching)
        halves = convert(source, max_length, texts, tolerance, *choices, activation or "poly", ends)
        converted = cls(*halves, source, hub)
        converted._hide_path()
        return converted

    def _hide_path(self) -> None:
        """Take a local path out of both halves, which leave this process. `info` keeps it."""
        if os.path.isabs((info := self.client_half.info).source):
            info = replace(info, source=origins.remember(info.source, info.model_id))
            self.client_half = replace(self.client_half, info=info)
            self.server_half = replace(self.server_half, info=info)

    def save_pretrained(self, folder: PathLike) -> None:
        """Write `folder`/client, `folder`/server and a model card. They hold no key or path."""
        root = user_path(folder)
        check_destination(root)
        self._hide_path()  # which a model in format 1 holds
        # Both halves are complete before either replaces an earlier conversion's files.
        with drafted_folder(root) as draft:
            self.client_half.save(draft / "client")
            self.server_half.save(draft / "server")
        write_model_card(root, self.client_half.info)

    def tokenize(
        self, texts: Texts, text_pair: str | None = None, *, truncate: bool = False
    ) -> Tokens:
        """Raises InputError for a text longer than the model takes, unless `truncate` is set."""
        return self.client_half.embedder.tokenize(as_list(texts, text_pair), truncate)

    def detokenize(self, tokens: Sequence[str]) -> str:
        """Return the text that some of the vocabulary's tokens spell."""
        return self.client_half.embedder.join(tokens)

    def simulate(
        self,
        texts: Texts | Tokens,
        text_pair: str | None = None,
        *,
        truncate: bool = False,
        on_out_of_range: OnOutOfRange = "raise",
        seed: int = 0,
        threads: int | None = None,
    ) -> Outputs:
        """Run the same instructions with modelled noise, in the clear. Nothing is encrypted."""
        backend = SimulateBackend(threads=threads)
        backend.seed, tokens = (
            seed,
            self.client_half.adapter.prepare(texts, text_pair, truncate),
        )
        return self.session(backend).outputs(tokens, on_out_of_range)

    def simulate_positions(self, tokens: Tokens) -> Iterator[np.ndarray | None]:
        """Yield a decoder's simulated logits after each token of a text; None if out of range."""
        if not self.client_half.stages:
            raise InputError(f"this model is for {self.info.task}, and no decoder: use simulate")
        hidden, mask = self.client_half.embedder.embed(tokens), tokens.attention_mask
        return logits_at_every_position(
            self.server_half.stages, self.client_half.wiring, hidden, mask
        )

    def reference(
        self,
        texts: Texts | Tokens,
        text_pair: str | None = None,
        *,
        truncate: bool = False,
        model: Source | None = None,
    ) -> list[np.ndarray]:
        """Return each input's outputs from the float32 source model, or from `model`.

        The texts go through that model's own tokenizer, and all of its output to its forward.
        """
        tokens = self.client_half.embedder.prepare(texts, text_pair, truncate)
        if isinstance(texts, Tokens):
            tokens = self.client_half.embedder.without_stale_texts(tokens)
        outputs = self.plain_model(model).final_outputs(tokens)
        return list(map(unit_length, outputs)) if self.info.normalize else outputs

    def connect(
        self,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        progress: bool = True,
    ) -> tuple[Client, Server]:
        """Make a new secret key and evaluation keys, and return both sides in this process.

        Too little memory is refused before any key is made.
        """
        backend = NativeBackend(threads=threads, memory_limit=memory_limit, progress=progress)
        self.session(backend).open()
        return backend.client, backend.server

    def session(self, backend: Backend, retry_spoiled: bool = False) -> Session:
        return Session(backend, self.client_half, self.server_half, retry_spoiled)

    def plain_model(self, model: Source | None = None) -> Checkpoint:
        """Return the float32 source, or `model` loaded to stand for it."""
        checkpoint = self._source() if model is None else self._load_like(model)
        checkpoint.require_like(self.client_half.embedder, *self.client_half.wiring.results.shape)
        return checkpoint

    def _source(self) -> Checkpoint:
        if self._checkpoint is None:
            if self.info.in_memory:
                raise CheckpointError(
                    f"this model was converted from {self.info.source}, which cannot be loaded "
                    "again: in Python, pass that module as the model to compare with"
                )
            if origins.is_unresolved(self.info.source):
                raise CheckpointError(
                    "this model was converted from a local checkpoint, whose path only the "
                    "machine that converted it keeps: give that checkpoint to compare with"
                )
            self._checkpoint = self._load_like(self.info.source, self.info.revision)
        return self._checkpoint

    def _load_like(self, model: Source, revision: str | None = None) -> Checkpoint:
        """Load a plain model for this one's task and pooling."""
        from fheformer.convert.checkpoint.in_memory import copy_module
        from fheformer.convert.checkpoint.tokenizer import stand_in_tokenizer

        info, embedder = self.info, self.client_half.embedder
        pooling = None if info.pooling == OWN_POOLING else info.pooling
        needed, tokenizer = info.given_tokenizer or not _is_path(model), None
        if needed:  # the user's own is not saved, so after that the client's stands in for it
            own = self._checkpoint
            tokenizer = stand_in_tokenizer(embedder) if own is None else own.tokenizer
        if _is_path(model):
            options = {"pooling": pooling, "tokenizer": tokenizer, **self._hub}
            plain = load_plain(model, info.task, revision=revision, **options)
        else:
            plain = copy_module(
                model, tokenizer, info.task, pooling=pooling, max_length=info.max_length
            )
        if plain.ending is None:
            plain.output_function = info.output_function
        return plain

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        from fheformer.pictures.views import html_view  # which loads a template engine

        return html_view(self.server_half)

    def __repr__(self) -> str:
        return (
            f"FHEModel({self.info.source!r}, {self.info.task}, max_length={self.info.max_length})"
        )


def load_plain(model: PathLike, task: str | None = None, **options: Any) -> Checkpoint:
    """Load a student's folder, or any checkpoint that Transformers loads."""
    from fheformer.convert.checkpoint.loading import load_checkpoint
    from fheformer.distill.files import as_checkpoint, is_student

    if not is_student(model):
        return load_checkpoint(model, task, **options)
    student, pooling = as_checkpoint(model), options.get("pooling")
    if (
        task and not serves(student.task, student.pooling, canonical_task(task))
    ) or pooling not in (None, student.pooling):
        raise InputError(
            f"{model} is a student for {student.task}: leave `task` and `pooling` out, or distil "
            "again with them"
        )
    if options.get("tokenizer") is not None:
        raise InputError(f"{model} is a student, with its own tokenizer: leave tokenizer out")
    if options.get("normalize") is not None:
        student.normalize = options["normalize"]
    check_pooling(student.task, None, student.normalize)
    return student


def _is_path(model: Source) -> bool:
    return isinstance(model, str | os.PathLike)
