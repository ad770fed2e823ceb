"""FHEModel: a converted model with both of its halves."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fheformer.convert.cache import ConversionCache, conversion_key
from fheformer.convert.like import inherited
from fheformer.convert.options import ConversionOptions, shows_options
from fheformer.errors import CheckpointError, FormatError, InputError
from fheformer.inputs.adapter import Prepared
from fheformer.inputs.texts import Texts, as_list
from fheformer.inputs.tokens import Tokens
from fheformer.inputs.windows import TextOptions, Windows
from fheformer.ir.scores import FUNCTIONS, unit_length
from fheformer.ir.tasks import IMAGE_TASKS, OWN_POOLING
from fheformer.model_card import write_model_card
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.backends.native import NativeBackend
from fheformer.runtime.backends.simulate import SimulateBackend
from fheformer.runtime.client import Client
from fheformer.runtime.generation.positions import logits_at_every_position
from fheformer.runtime.outputs import OnOutOfRange, Outputs
from fheformer.runtime.readings import Reading, read
from fheformer.runtime.recovery import Answer
from fheformer.runtime.server import Server
from fheformer.runtime.session import Session
from fheformer.sources import Source, load_source
from fheformer.storage import origins
from fheformer.storage.hub import hub_options
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.storage.model_folders import check_destination, is_converted
from fheformer.system.drafts import drafted_folder
from fheformer.system.packages import require_converter
from fheformer.system.paths import PathLike, user_path

if TYPE_CHECKING:
    from fheformer.convert.checkpoint.plain import Checkpoint


class FHEModel:
    """A converted model, which can be simulated, saved, or split into a client and a server.

    Make one with `from_pretrained`. Its `info` has the task, the labels, the predicted sizes, and
    the errors that the conversion found in `info.self_check`.
    """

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
        self.client_half, self.server_half = client.rounded(), server
        self.held_checkpoint, self._hub = checkpoint, hub or {}

    @classmethod
    @shows_options
    def from_pretrained(cls, model: Source | FHEModel, **options: Any) -> FHEModel:
        """Convert a model, or open one that is converted already.

        Args:
            model: A hub id, a local checkpoint, a `torch.nn.Module` or a converted model. A module
                is copied and never changed.
            **options: The fields of `ConversionOptions`. A converted model refuses any that differ
                from its own.

        Returns:
            The converted model.

        Raises:
            CheckpointError: The checkpoint cannot be found or read.
            UnsupportedModelError: The model has operations that cannot be converted.
            ConversionError: No conversion meets the tolerance.
            InputError: An option is unknown, or does not suit the model.
        """
        if not is_converted(model, **(where := hub_options(options))):
            return cls._converted(model, ConversionOptions.of(inherited(options)))
        chosen = ConversionOptions.of(options)
        if isinstance(model, FHEModel):
            opened = model
        else:
            folder = cast(PathLike, model)
            halves = ClientModel.load(folder, **where), ServerModel.load(folder, **where)
            opened = cls(*halves, hub=chosen.hub)
            opened.info.require_secure(chosen.insecure_log_degree is not None)
        has_packets = bool(opened.client_half.wiring.packet_bounds)
        chosen.require_unchanged(model, opened.info, options, has_packets)
        return opened

    @classmethod
    def _converted(cls, model: Any, options: ConversionOptions) -> FHEModel:
        inputs = options.calibration_inputs()  # a mistake here must not wait for a download
        cache = ConversionCache() if options.cache else None
        key = conversion_key(model, options, inputs) if cache and cache.limit else None
        if cache and key and (halves := cache.find(key, options)):
            return cls(*halves, hub=options.hub)
        require_converter("converting a checkpoint")
        if options.progress and isinstance(model, str | os.PathLike):
            print(f"Converting {model}; a large model takes minutes.", file=sys.stderr)
        from fheformer.convert.converter import convert  # which imports torch

        source = load_source(model, options)
        converted = cls(*convert(source, options, inputs), source, options.hub)
        converted._hide_path()
        # The checkpoint may have changed while it loaded.
        if cache and key and key == conversion_key(model, options, inputs):
            cache.keep(key, converted.client_half, converted.server_half)
        return converted

    def _hide_path(self) -> None:
        """Take a local path out of both halves, which leave this process. `info` keeps it."""
        if os.path.isabs((info := self.client_half.info).source):
            info = replace(info, source=origins.remember(info.source, info.model_id))
            self.client_half = replace(self.client_half, info=info)
            self.server_half = replace(self.server_half, info=info)

    def save_pretrained(self, folder: PathLike) -> None:
        """Write the client's half, the server's half and a model card. They hold no key or path.

        Args:
            folder: Where to write `client/`, `server/` and `README.md`.

        Raises:
            InputError: The folder cannot be written.
        """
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
        """Turn texts into the model's tokens.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            truncate: Whether to cut a text that is longer than the model takes.

        Returns:
            The `input_ids` and `attention_mask` of each text, padded to the model's length.

        Raises:
            InputError: A text is too long, or is no text.
        """
        return self.client_half.embedder.tokenize(as_list(texts, text_pair), truncate)

    def detokenize(self, tokens: Sequence[str]) -> str:
        """Join tokens into a text.

        Args:
            tokens: Entries of the vocabulary, as strings.

        Returns:
            The text that they spell.
        """
        return self.client_half.embedder.join(tokens)

    def simulate(
        self,
        texts: Texts | Tokens,
        text_pair: str | None = None,
        *,
        on_out_of_range: OnOutOfRange = "raise",
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
        **reading: Any,
    ) -> Outputs:
        """Run the same instructions with modelled noise, in the clear. Nothing is encrypted.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            on_out_of_range: "raise" makes it an error to read the answer of an input that left the
                calibrated ranges. With "flag", that answer is NaN or None.
            seed: Seeds the modelled noise.
            threads: How many threads to use. The default is one for each core.
            progress: Whether to show progress bars on standard error.
            **reading: `truncate`, `long_texts` and `stride` say what happens to a long text, and
                `text_column` and `pair_column` name a table's columns.

        Returns:
            The answers that encryption would give, apart from the draw of its noise.

        Raises:
            InputError: A text is too long, or is no text.
        """
        backend = SimulateBackend(threads=threads, progress=progress)
        backend.seed = seed
        inputs = TextOptions(**reading).prepare(self.client_half.adapter, texts, text_pair)
        return self.session(backend).outputs(inputs, on_out_of_range).indexed_like(texts)

    def simulate_positions(self, tokens: Tokens) -> Iterator[np.ndarray | None]:
        """Simulate a decoder at every position of a text, as perplexity needs.

        Args:
            tokens: What `tokenize` returned.

        Yields:
            For each text, the logits after each of its tokens, or None if it is out of range.

        Raises:
            InputError: The model is no decoder.
        """
        if not self.client_half.stages:
            raise InputError(f"this model is for {self.info.task}, and no decoder: use simulate")
        hidden, mask = self.client_half.embedder.embed(tokens), tokens.attention_mask
        return logits_at_every_position(
            self.server_half.stages, self.client_half.wiring, hidden, mask
        )

    def reference(
        self,
        texts: Texts | Prepared,
        text_pair: str | None = None,
        *,
        model: Source | None = None,
        **reading: Any,
    ) -> list[np.ndarray]:
        """Run the plain float32 model, to compare with.

        The texts go through that model's own tokenizer, and all of its output to its `forward`.

        Args:
            texts: A text, a `(text, pair)` tuple, a list of them, or a table. A model of images
                takes images.
            text_pair: The second text, if `texts` is a single string.
            model: A checkpoint or a module to run in place of the conversion's source.
            **reading: `truncate`, `long_texts` and `stride` say what happens to a long text, and
                `text_column` and `pair_column` name a table's columns.

        Returns:
            Each input's outputs.

        Raises:
            CheckpointError: The plain model cannot be found.
            MissingPackageError: Only `fheformer-runtime` is installed.
        """
        if isinstance(texts, Tokens):
            texts = self.client_half.embedder.without_stale_texts(texts)
        inputs = TextOptions(**reading).prepare(self.client_half.adapter, texts, text_pair)
        readings = self.plain_readings(inputs, self.plain_model(model))
        return [cast(np.ndarray, each.values) for each in readings]

    def plain_readings(self, inputs: Windows, plain: Checkpoint) -> list[Reading]:
        """Their values have been through the model's last function."""
        # Windows are merged before that function, as the encrypted ones are.
        evaluate = plain.unpadded_reference if inputs.splits else plain.final_outputs
        outputs = evaluate(inputs.rows)
        outputs = list(map(unit_length, outputs)) if self.info.normalize else outputs
        readings = list(read(self.info, inputs, map(Answer, outputs)))
        for reading in readings if inputs.splits else ():
            finish = FUNCTIONS[plain.output_function]
            reading.values = finish(cast(np.ndarray, reading.values))
            reading.windows = [x._replace(values=finish(x.values)) for x in reading.windows]
        return readings

    def connect(
        self,
        *,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> tuple[Client, Server]:
        """Make a new secret key and evaluation keys, for both sides in this process.

        Args:
            threads: How many threads to use. The default is one for each core.
            memory_limit: A bound on the whole process, in bytes or as in "16GiB". The default is
                what is free. Ciphertexts that do not fit wait on disk.
            device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large
                enough.
            progress: Whether to show progress bars on standard error.

        Returns:
            The client, which holds the secret key, and the server, which does not.

        Raises:
            MemoryLimitError: There is too little memory. That is found before any key is made.
            DeviceError: The GPU that was named cannot be used.
        """
        backend = NativeBackend(
            threads=threads, memory_limit=memory_limit, device=device, progress=progress
        )
        self.session(backend).open()
        return backend.client, backend.server

    def session(self, backend: Backend, retry_spoiled: bool = False) -> Session:
        return Session(backend, self.client_half, self.server_half, retry_spoiled)

    def plain_model(self, model: Source | None = None) -> Checkpoint:
        """Return the float32 source, or `model` loaded to stand for it."""
        plain = self._own_source() if model is None else self._load_like_source(model)
        plain.require_like(self.client_half.adapter, *self.client_half.wiring.output_shape)
        return plain

    def _own_source(self) -> Checkpoint:
        if self.held_checkpoint is None:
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
            self.held_checkpoint = self._load_like_source(
                self.info.source, revision=self.info.revision, subfolder=self.info.subfolder or None
            )
        return self.held_checkpoint

    def _load_like_source(self, model: Source, **where: Any) -> Checkpoint:
        require_converter("loading a plain model")
        from fheformer.convert.checkpoint.tokenizer import stand_in_tokenizer  # which imports torch

        info, own, tokenizer = self.info, self.held_checkpoint, None
        is_given = info.given_tokenizer or not isinstance(model, str | os.PathLike)
        if is_given and info.task in IMAGE_TASKS:
            where["image_processor"] = getattr(own, "processor", None)
        elif is_given:
            # The user's own is not saved, so after that the client's stands in for it.
            tokenizer = own.tokenizer if own else stand_in_tokenizer(self.client_half.embedder)
        options = ConversionOptions(
            task=info.task,
            tokenizer=tokenizer,
            pooling=None if info.pooling == OWN_POOLING else info.pooling,
            max_length=info.max_length,
            **where,
            **self._hub,
        )
        plain = load_source(model, options)
        if plain.ending is None:
            plain.output_function = info.output_function
        return plain

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        from fheformer.pictures.views import render  # which loads a template engine

        return render("view.html", self.server_half)

    def __repr__(self) -> str:
        return (
            f"FHEModel({self.info.source!r}, {self.info.task}, max_length={self.info.max_length})"
        )
