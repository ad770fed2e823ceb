"""Every keyword of a conversion, with its meaning and its checks. This needs no torch."""

from __future__ import annotations

import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeVar

from fheformer import _native
from fheformer.convert.label import logit_limit
from fheformer.convert.rewrite import power_of_two
from fheformer.errors import InputError
from fheformer.inputs.files.reader import read_texts
from fheformer.inputs.images import image_files, is_decoded
from fheformer.inputs.texts import Texts, as_list
from fheformer.ir.features import Feature, compatible_with, features_of, require_compatible
from fheformer.ir.tasks import IMAGE_LABELS, ZERO_SHOT, canonical_task, entailment, serves
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.storage.hub import hub_access, is_hub_id
from fheformer.storage.messages import MOST_INPUTS
from fheformer.storage.model_info import ModelInfo
from fheformer.system.memory import free_memory, parse_size
from fheformer.system.paths import PathLike, user_path

CHOICES = {
    "activation": ("poly", "lut"),
    "output_type": ("logits", "label"),
    "embeddings": ("client", "server"),
}
_BATCH_SIZE = re.compile("auto|[1-9][0-9]{0,8}")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class ConversionOptions:
    """The keywords of a conversion. None leaves the choice to the model, or takes the default.

    Attributes:
        task: The name of a pipeline's task.
        tokenizer: A tokenizer in place of the checkpoint's. A module of texts needs one.
        image_processor: The same for a model of images.
        labels: The names of a module's outputs.
        problem_type: Transformers' setting of that name, for a module.
        pooling: "mean", "cls", "last" or "pooler", to make one embedding of a text's features.
        normalize: Whether to scale features to length 1.
        max_length: The most tokens in an input, 128 by default. The cost follows this.
        calibration: Texts like the real inputs, as a list, a table or a file's path. For a model of
            images it is a list of images, or their folder.
        tolerance: The error allowed in each output. None never fails, and reports the error in
            `info.self_check`.
        activation: "poly", or "lut" for look-up tables, which take any function of each element.
        output_type: "logits", or "label" to have the server return the winning label and no scores.
        threshold: A lone output's label is whether it is over this.
        embeddings: "client", or "server" to leave the client the tokenizer alone, for far larger
            requests.
        approximations: Your own approximations, by the name of the function that each replaces.
        batch_size: How many inputs share one evaluation, rounded up to a power of two. "auto" picks
            the size with the best throughput.
        memory_limit: The memory that "auto" may plan for, in bytes or as in "16GiB".
        expected_inputs: How many inputs "auto" should plan for.
        large_requests: Whether to save the server a few bootstraps, for requests of 10 to 20 MB.
        like: An earlier conversion. This one keeps its recipe and its keys, and takes its options
            where none is given.
        cache: Whether to reuse and keep the conversion, as `pipeline` and the commands do by
            default.
        progress: Whether to show progress bars on standard error.
        revision: The branch, tag or commit on the hub.
        subfolder: Where the checkpoint lies in its repository.
        token: A token for the hub.
        cache_dir: Where the hub's downloads are kept.
        local_files_only: Whether to download nothing.
        insecure_log_degree: Picks a toy ring that protects nothing, for tests.
    """

    task: str | None = None
    tokenizer: Any = None
    image_processor: Any = None
    labels: Sequence[str] | None = None
    problem_type: str | None = None
    pooling: str | None = None
    normalize: bool | None = None
    max_length: int | None = None
    calibration: Texts | os.PathLike[str] | None = None
    tolerance: float | None = NOMINAL_TOLERANCE
    activation: str | None = None
    output_type: str | None = None
    threshold: float | None = None
    embeddings: str | None = None
    approximations: Mapping[str, Callable[..., Any] | str] | None = None
    batch_size: int | str | None = None
    memory_limit: int | str | None = None
    expected_inputs: int | None = None
    large_requests: bool = False
    like: Any = None
    cache: bool = False
    progress: bool = True
    revision: str | None = None
    subfolder: PathLike | None = None
    token: str | bool | None = field(default=None, repr=False)
    cache_dir: PathLike | None = None
    local_files_only: bool = False
    insecure_log_degree: int | None = None

    memory_bytes: int = field(init=False)  # the limit, or what was free before anything loaded

    @classmethod
    def of(cls, keywords: Mapping[str, Any], known: Collection[str] = ()) -> ConversionOptions:
        """`known` narrows the keywords that are taken."""
        known = known or KEYWORDS
        if unknown := [name for name in keywords if name not in known]:
            raise InputError(f"unknown option {unknown[0]!r}: the options are {', '.join(known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        """Check what needs no model. The loaders and the trace check the rest."""
        checks: dict[str, tuple[str, Callable[[Any], object]]] = {
            **{name: (" or ".join(known), known.__contains__) for name, known in CHOICES.items()},
            "tolerance": ("a positive number", lambda x: _is_real(x) and 0 < x < math.inf),
            "threshold": ("a number within ±1e9", lambda x: _is_real(x) and abs(x) <= 1e9),
            "batch_size": ("auto or from 1 up", lambda x: _BATCH_SIZE.fullmatch(str(x))),
            "expected_inputs": ("from 1 up", lambda x: isinstance(x, Integral) and int(x) > 0),
            "insecure_log_degree": ("from 10 to 17", lambda x: isinstance(x, int) and 9 < x < 18),
        }
        for name, (wanted, accepts) in checks.items():
            if (value := getattr(self, name)) is not None and not accepts(value):
                raise InputError(f"`{name}` must be {wanted}, but is {value!r:.40}")
        memory = free_memory() if self.memory_limit is None else parse_size(self.memory_limit)
        object.__setattr__(self, "memory_bytes", memory)
        require_compatible(features_of(vars(self)))

    @property
    def hub(self) -> dict[str, Any]:
        """How to reach the hub, for this model or any other."""
        return hub_access(vars(self))

    @property
    def fixed_batch_size(self) -> int | None:
        """None for "auto"."""
        return None if self.batch_size == "auto" else int(self.batch_size or 1)

    def calibration_inputs(self) -> list[Any]:
        """Return texts or images. Only the model can say which a list of strings holds."""
        if (given := self.calibration) is None:
            return []
        if isinstance(given, str | os.PathLike):
            is_folder = os.path.isdir(user_path(given))
            return [*(image_files(given) if is_folder else [])] or [*as_list(read_texts(given))]
        are_images = isinstance(given, list | tuple) and any(map(is_decoded, given))
        return list(given) if are_images else [*as_list(given)]

    def require_fit(self, meaning: Mapping[str, Any]) -> None:
        """Check what depends on the checkpoint, whose fields of ModelInfo are in `meaning`."""
        task, labels = meaning["task"], len(meaning["labels"])
        require_compatible(features_of({**vars(self), "task": task}))
        classifies = task in ("text-classification", IMAGE_LABELS)
        decides = self.output_type == "label"
        if task == ZERO_SHOT:
            entailment(meaning["labels"])
        has_threshold, most = self.threshold is not None, _native.MOST_LABELS
        if decides and not classifies:
            fault = f"`output_type='label'` is for text-classification, not {task}: leave it out"
        elif has_threshold and not (classifies and (labels == 1 or meaning["multi_label"])):
            fault = "`threshold` is for a model with one output, or a multi-label one: leave it out"
        elif decides and labels == 1 and not has_threshold:
            fault = "this model has one output, so `output_type='label'` needs `threshold=X`"
        elif decides and labels > most:
            fault = f"`output_type='label'` takes up to {most} labels: leave it out"
        else:
            logit_limit(meaning, self.threshold)  # which refuses one that no output can reach
            return
        raise InputError(fault)

    def require_unchanged(
        self, model: object, info: ModelInfo, given: Collection[str], small_requests: bool = False
    ) -> None:
        """Refuse those of the `given` keywords that differ from a converted model's own."""
        size, task = self.fixed_batch_size, canonical_task(self.task or info.task)
        agrees = {
            **dict.fromkeys(("memory_limit", "expected_inputs", "insecure_log_degree"), True),
            **dict.fromkeys((*self.hub, "cache", "progress"), True),
            "task": serves(info.task, info.pooling, task),
            "labels": self.labels is None or list(self.labels) == info.labels,
            "tolerance": self.tolerance == info.self_check.tolerance,
            "approximations": not self.approximations,
            "batch_size": None in (self.batch_size, size)
            or power_of_two(size or 1) == info.batch_size,
            "large_requests": not (self.large_requests and small_requests),
            "subfolder": os.fspath(self.subfolder or "") in ("", info.subfolder),
            "revision": self.revision in (None, info.revision) or is_hub_id(model),
        }
        changed = []
        for name in filter(given.__contains__, KEYWORDS):
            value = getattr(self, name)
            same = value is None or (hasattr(info, name) and value == getattr(info, name))
            if not agrees.get(name, same):
                changed.append(f"`{name}=True`" if value is True else f"`{name}`")
        if changed:
            raise InputError(
                f"{model} is already converted, so {' and '.join(changed)} cannot change: "
                "leave that out, or convert the original checkpoint again"
            )


KEYWORDS = tuple(each.name for each in fields(ConversionOptions) if each.init)


def may_choose_batches(keywords: Mapping[str, Any]) -> bool:
    """Say whether the caller has left the batch size open, and the other options allow any."""
    is_open = keywords.get("batch_size") is None and keywords.get("like") is None
    return is_open and features_of(keywords) <= compatible_with(Feature.BATCHES)


def with_batches(keywords: dict[str, Any], inputs: int) -> dict[str, Any]:
    """Ask for the fastest batch size. Counts that are alike share a conversion in the cache."""
    expected = min(power_of_two(inputs), MOST_INPUTS)
    return {**keywords, "batch_size": "auto", "expected_inputs": expected}


def without_batches(keywords: dict[str, Any]) -> dict[str, Any]:
    """For a run that takes one input at a time, where "auto" can only mean that."""
    return {**keywords, "batch_size": None} if keywords.get("batch_size") == "auto" else keywords


def shows_options(function: _Function) -> _Function:
    """Make `help()` show the keywords that a function takes as `**options`."""
    own, options = inspect.signature(function), inspect.signature(ConversionOptions).parameters
    parameters = [*list(own.parameters.values())[:-1], *options.values()]
    vars(function)["__signature__"] = own.replace(parameters=parameters)
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{inspect.getdoc(ConversionOptions)}"
    return function


def _is_real(value: object) -> bool:
    return isinstance(value, Real)
