"""The commands that convert a model, or hold both of its sides in one process."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from fheformer.commands.asking import Answerer, Asking
from fheformer.commands.columns import take_columns
from fheformer.commands.continuation import (
    NO_REFERENCE,
    as_prompt,
    beside_reference,
    continued,
    take_decoding,
)
from fheformer.commands.inspection import inspect
from fheformer.commands.local_job import ONE_INPUT, LocalJob
from fheformer.commands.querying import generate_at
from fheformer.convert.like import inherited
from fheformer.convert.options import ConversionOptions
from fheformer.errors import InputError
from fheformer.inputs.texts import Texts
from fheformer.inputs.windows import Windows
from fheformer.ir.tasks import GENERATION, ZERO_SHOT
from fheformer.model import FHEModel
from fheformer.runtime.backends.base import Backend
from fheformer.runtime.generation.prompts import Prompt, prompt_ids
from fheformer.runtime.outputs import finite_only
from fheformer.runtime.readings import Reading
from fheformer.runtime.remote.protocol import CONNECTION_OPTIONS, is_url
from fheformer.sources import Source, count_windows, optional_comparison, takes_images
from fheformer.storage.model_folders import check_destination, is_converted
from fheformer.system.memory import free_memory
from fheformer.system.paths import PathLike

_TORCH_BYTES = 1 << 30


def run(
    model: Source | FHEModel,
    texts: Texts | Path | None = None,
    *,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    retry_spoiled: bool = False,
    output: PathLike | None = None,
    reference: Source | None = None,
    profile: PathLike | None = None,
    compare: bool = False,
    progress: bool = True,
    **conversion: Any,
) -> dict[str, Any]:
    """Answer under encryption with both sides in this process, beside the plain model.

    Args:
        model: A checkpoint, a module or a converted model.
        texts: A text, a pair, a list of them, a table, or a file as a `pathlib.Path`.
        backend: "native", "openfhe", a `Backend` class, or "simulate", which encrypts nothing.
        threads: How many threads to use. The default is one for each core.
        device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large enough.
        ray: The address of a Ray cluster whose workers evaluate.
        retry_spoiled: Whether to send a spoiled batch to the cluster again, which shows it what was
            out of range.
        output: A file that gets each answer beside its input's own columns, in place of the
            report's `results`. The same call goes on with a file that was left unfinished.
        reference: The plain model to compare with, in place of the conversion's source.
        profile: A file for a trace of the last evaluation, whose times are added to the report.
        compare: Whether to add each layer's error, for a single input.
        progress: Whether to show progress bars on standard error.
        **conversion: The options of `FHEModel.from_pretrained`, and those for the inputs. `images`
            stands for `texts`. `text_column`, `pair_column` and `label_column` name a file's
            columns. `truncate`, `long_texts` and `stride` are for long texts.
            `aggregation_strategy` groups entities. `candidate_labels`, `hypothesis_template` and
            `multi_label` ask for zero-shot classification.

    Returns:
        A report whose `results` has each input's `status` and answer, and the plain model's.

    Raises:
        InputError: An input or an option is not usable.
        FHEFormerError: The model cannot be converted, or does not fit in the memory.
    """
    with Asking(texts, conversion, output, [profile]) as asking:
        if compare and len(asking) * asking.rows_each != 1:
            raise InputError(ONE_INPUT)
        with LocalJob(backend, threads, device, ray, progress, conversion, compare, profile) as job:
            options = _for_inputs(model, conversion, asking)
            count = partial(_count_inputs, model, options, asking)
            converted, session = job.open(model, options, retry_spoiled, count)
            job.follow(lambda: asking.prepare(converted.client_half).rows, reference)
            answerer = Answerer.of(session, converted.info.model_id)
            answerer.plain = _PlainSide(converted, reference, job.notes)
            answerer.plain_waits = reference is None and _has_room_later(converted, conversion)
            return {**asking.answer(answerer), **job.report()}


def _has_room_later(model: FHEModel, conversion: dict[str, Any]) -> bool:
    """Loading torch takes seconds. An evaluation that fills the memory must find it loaded."""
    forecast = model.info.forecast
    needed = 2 * (forecast.memory_bytes + forecast.weight_bytes + forecast.embedding_bytes)
    return conversion.get("memory_limit") is None and needed + _TORCH_BYTES < free_memory()


def _for_inputs(model: Any, conversion: dict[str, Any], asking: Asking) -> dict[str, Any]:
    """Refuse the wrong kind of input before any conversion."""
    if is_converted(model, **conversion):
        return conversion
    if asking.hypotheses and not conversion.get("task"):
        conversion = {**conversion, "task": ZERO_SHOT}
    if (images := takes_images(model, ConversionOptions.of(conversion))) is not None:
        asking.require_kind(images)
    return conversion


def _count_inputs(model: Any, conversion: dict[str, Any], asking: Asking) -> int:
    if asking.has_images or asking.options.long_texts != "window":
        return len(asking) * asking.rows_each
    options = ConversionOptions.of(inherited(conversion))
    return count_windows(model, options, asking.items(), asking.options.stride) * asking.rows_each


class _PlainSide:
    """The plain model's readings, which have no values if it cannot be had or overflows."""

    def __init__(self, model: FHEModel, reference: Source | None, notes: list[str]) -> None:
        self._model, self._reference, self._notes = model, reference, notes

    @cached_property
    def _plain(self) -> Any:
        with optional_comparison(self._notes, required=self._reference is not None):
            return self._model.plain_model(self._reference)
        return None

    def __call__(self, inputs: Windows) -> list[Reading]:
        if self._plain is None:
            return [Reading(None)] * len(inputs)
        readings = self._model.plain_readings(inputs, self._plain)
        kept = finite_only(each.values for each in readings)  # as JSON needs
        return [replace(each, values=x) for each, x in zip(readings, kept, strict=True)]


def generate(
    model: Source | FHEModel,
    prompt: Prompt,
    *,
    chat: bool = False,
    system: str | None = None,
    backend: str | type[Backend] = "native",
    threads: int | None = None,
    device: str = "auto",
    reference: Source | None = None,
    profile: PathLike | None = None,
    compare: bool = False,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Continue a text or a chat under encryption, beside the plain model.

    Args:
        model: A decoder or an encoder-decoder, converted or not, or the URL of `fheformer serve`.
        prompt: A text, or a chat as a list of messages.
        chat: Whether to put the text in the model's chat template, as the user's message.
        system: A system message before it, which implies `chat`.
        backend: "native", "openfhe", a `Backend` class, or "simulate", which encrypts nothing.
        threads: How many threads to use. The default is one for each core.
        device: "cpu", "cuda", "opencl", or "auto" for a GPU that is sound, faster and large enough.
        reference: The plain model to compare with, in place of the conversion's source.
        profile: A file for a trace of the last token's evaluation.
        compare: Whether to add each layer's error on the prompt.
        progress: Whether to show progress bars on standard error.
        **options: The command's other options, such as `max_new_tokens` and `temperature`. A
            checkpoint also takes those of `FHEModel.from_pretrained`, and a URL those of `query`.

    Returns:
        A report with the new `text`, its `token_ids` and the `status`.

    Raises:
        InputError: The prompt is too long, or the model does not generate.
        FHEFormerError: The model cannot be converted, or the server cannot be reached.
    """
    prompt, decoding = as_prompt(prompt, chat, system), take_decoding(options)
    take_columns(options)
    remote = is_url(model)
    local = {"backend": backend != "native", "device": device != "auto", "compare": compare}
    others = {"reference": reference, "profile": profile}
    given = {*options, *(name for name, value in {**local, **others}.items() if value)}
    if misplaced := sorted(given - CONNECTION_OPTIONS if remote else given & CONNECTION_OPTIONS):
        where = "a model" if remote else "a server's URL"
        raise InputError(f"`{misplaced[0]}` goes with {where}: leave it out")
    if remote:
        return generate_at(str(model), prompt, decoding, progress, threads=threads, **options)
    asked = {**options, "task": GENERATION, "non_interactive": decoding.non_interactive}
    with LocalJob(backend, threads, device, None, progress, asked, compare, profile) as job:
        task = None if is_converted(model, **options) else GENERATION
        converted, session = job.open(model, {"task": task, **options})
        ids = prompt_ids(converted.client_half, prompt, decoding)
        if reference is not None:
            converted.plain_model(reference)  # a mistake here must not cost the answer
        job.follow(partial(converted.client_half.embedder.from_ids, ids.ids, ids.source), reference)
        answer = {**continued(session, ids, decoding, progress), **NO_REFERENCE}
        with optional_comparison(job.notes):
            answer |= beside_reference(converted, ids, answer["token_ids"], decoding, reference)
        return {**answer, **job.report()}


def convert(
    model: Source | FHEModel, output: PathLike, *, progress: bool = True, **conversion: Any
) -> dict[str, Any]:
    """Convert a model into a folder with a client's half and a server's half.

    Args:
        model: A checkpoint, a module or a converted model.
        output: The folder to write.
        progress: Whether to show progress bars on standard error.
        **conversion: The options of `FHEModel.from_pretrained`.

    Returns:
        What `inspect` says of the folder.

    Raises:
        FHEFormerError: The model cannot be converted, or the folder cannot be written.
    """
    check_destination(output)
    take_columns(conversion)
    FHEModel.from_pretrained(model, progress=progress, **conversion).save_pretrained(output)
    return inspect(Path(output))
