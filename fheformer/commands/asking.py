"""What `run`, `encrypt`, `decrypt` and `query` are asked, and how their answers are gathered."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeAlias

from fheformer.commands.answers import AnswerReader, Entry
from fheformer.commands.columns import take_rows, take_texts
from fheformer.errors import InputError
from fheformer.inputs.images import as_images, read_image
from fheformer.inputs.windows import TextOptions, Windows
from fheformer.ir.tasks import FILL_MASK, IMAGE_TASKS, ZERO_SHOT
from fheformer.pipelines.entities import EntitySettings
from fheformer.pipelines.fill_mask import require_masks
from fheformer.pipelines.spans import require_contexts
from fheformer.pipelines.zero_shot import Hypotheses
from fheformer.results.formats import SPREADSHEETS, check_path
from fheformer.results.result_file import ResultFile
from fheformer.runtime.readings import Reading
from fheformer.runtime.session import Session
from fheformer.storage.model_files import ClientModel
from fheformer.system.paths import PathLike
from fheformer.system.progress import share_bar

_Heard: TypeAlias = Callable[[float], None]
_LONG_TEXT_OPTIONS = ("truncate", "long_texts", "stride")
_CHECKED_AT_ONCE = 1024


@dataclass
class Answerer:
    """Where readings come from. `identity` is what they depend on, by names for a message."""

    half: ClientModel
    readings: Callable[[Windows, _Heard | None], Iterable[Reading]]
    identity: dict[str, str]
    at_once: int  # inputs, when each answer is wanted as soon as it can be had
    progress: bool = False
    plain: Callable[[Windows], Iterable[Reading]] | None = None
    plain_waits: bool = False  # until the encrypted answers are in

    @classmethod
    def of(cls, session: Session, model_id: str) -> Answerer:
        backend, half = session.backend, session.backend.client_half
        identity = {"model": model_id, "back end": f"{backend.name} {session.recovers}"}
        at_once = backend.batches_at_once(streamed=True) * half.info.batch_size
        return cls(half, session.readings, identity, at_once, backend.progress)


class Asking:
    """Takes its options out of a command's. Whatever needs no model is checked at once.

    With `output`, the inputs wait in that file's progress, and not in memory.
    """

    def __init__(
        self,
        texts: Any,
        options: dict[str, Any],
        output: PathLike | None = None,
        read: Iterable[PathLike | None] = (),
    ) -> None:
        """`read` are the command's other files, which `output` must not replace."""
        images = options.pop("images", None)
        if (texts is None) == (images is None):
            raise InputError("give either texts or `images`")
        lengths = {name: options.pop(name) for name in _LONG_TEXT_OPTIONS if name in options}
        self.options, self.hypotheses = TextOptions(**lengths), take_hypotheses(options, lengths)
        strategy = options.pop("aggregation_strategy", None) or "simple"
        self._grouping = EntitySettings(aggregation_strategy=strategy)
        self.has_images, self.file = images is not None, None
        self._items: list[Any] = as_images(images) if self.has_images else []
        for number, image in enumerate(self._items, 1):
            read_image(image, f"input {number}")
        self.files = [x for x in self._items if isinstance(x, str | os.PathLike)]
        self.files += [texts] if isinstance(texts, os.PathLike) else []
        if output is not None:
            given = (*read, options.get("calibration"))
            others = (x for x in given if isinstance(x, str | os.PathLike))
            check_path(output, [*self.files, *others], "output")
            self.file = self._open(output, texts, options)
        elif not self.has_images:
            self._items = take_texts(texts, options)

    def __enter__(self) -> Asking:
        return self

    def __exit__(self, *_: object) -> None:
        if self.file is not None:
            self.file.close()

    def __len__(self) -> int:
        return len(self._items) if self.file is None else self.file.count

    @property
    def rows_each(self) -> int:
        """The inputs that a server sees for a short text."""
        return len(self.hypotheses.labels) if self.hypotheses else 1

    def items(self) -> Iterator[Any]:
        return (item for _, part in self._parts(_CHECKED_AT_ONCE) for item in part)

    def require_kind(self, takes_images: bool) -> None:
        if takes_images != self.has_images:
            wanted = "images: give `images`" if takes_images else "texts: leave `images` out"
            raise InputError(f"this model takes {wanted}")

    def prepare(self, model: ClientModel, items: Sequence[Any] = (), first: int = 1) -> Windows:
        """By default, all of the inputs."""
        items = items or list(self.items())
        self.require_kind(model.info.task in IMAGE_TASKS)
        lone = model.info.task == ZERO_SHOT and all(isinstance(item, str) for item in items)
        if self.hypotheses or lone:
            return (self.hypotheses or Hypotheses()).pairs(model, items, first)
        inputs = self.options.prepare(model.adapter, items, first=first)
        if model.info.task == FILL_MASK:
            require_masks(model.embedder, inputs, first)
        return inputs

    def answer(self, source: Answerer) -> dict[str, Any]:
        """Return the report's `results`, or what was written to `output`."""
        reader = AnswerReader(source.half, self.hypotheses, self._grouping)
        if (file := self.file) is None:
            return {"results": self._entries(source, reader, self._items, 0, None)}
        options = self.hypotheses or self.options, self._grouping, source.plain is None
        file.begin({**source.identity, "options": repr(options)})
        resumed, size = file.done, max(source.at_once // self.rows_each, 1)
        for start, items in self._parts(max(size, _CHECKED_AT_ONCE), resumed):
            self._answerable(source.half, items, start)  # so that no mistake waits for hours
        if source.progress and resumed:
            print(f"{resumed} of {file.count} rows are answered already.", file=sys.stderr)
        with share_bar("Answering", source.progress and resumed < file.count) as heard:
            for start, items in self._parts(size, resumed):
                share = partial(_share, heard, start - resumed, len(items), file.count - resumed)
                entries = self._entries(source, reader, items, start, share)
                is_sheet = file.path.suffix.lower() in SPREADSHEETS
                file.add(map(reader.for_a_spreadsheet, entries) if is_sheet else entries)
        file.finish()
        counts = {name: file.tally[name] for name in ("spoiled", "truncated")}
        counts |= {"rows": file.count, "resumed": resumed, "flagged": file.tally["out_of_range"]}
        return {"output": str(file.path), **counts}

    def _open(self, output: PathLike, texts: Any, options: dict[str, Any]) -> ResultFile:
        if not self.has_images:
            rows = take_rows(texts, options)
            names = {name for row in rows for name in row.text_names}
            return ResultFile(output, [(row.text, row.record) for row in rows], names)
        if len(self.files) < len(self._items):
            raise InputError("`output` lists each image by its path: give files")
        return ResultFile(output, [(str(x), {"image": str(x)}) for x in self.files], ())

    def _parts(self, size: int, start: int = 0) -> Iterator[tuple[int, list[Any]]]:
        return iter([(0, self._items)]) if self.file is None else self.file.items(size, start)

    def _answerable(self, model: ClientModel, items: Sequence[Any], start: int) -> Windows:
        inputs = self.prepare(model, items, start + 1)
        if model.info.task == "question-answering":
            require_contexts(inputs, start + 1)
        return inputs

    def _entries(
        self,
        source: Answerer,
        reader: AnswerReader,
        items: Sequence[Any],
        start: int,
        heard: _Heard | None,
    ) -> list[Entry]:
        inputs, entries = self._answerable(source.half, items, start), []
        group = self.hypotheses.grouped if self.hypotheses else iter
        readings: Iterable[Reading] = group(source.readings(inputs, heard))
        readings = list(readings) if source.plain_waits else readings
        plain = None if source.plain is None else list(group(source.plain(inputs)))
        for row, reading in enumerate(readings):
            entry = reader.entry(reading, items[row])
            if plain is not None:
                entry = reader.beside_plain(entry, plain[row], items[row])
            elif self.file is None:
                entry["spoiled"] = reading.spoiled
            entries.append(entry | {"truncated": reading.truncated})
        return entries


def take_hypotheses(options: dict[str, Any], lengths: dict[str, Any]) -> Hypotheses | None:
    """Remove the options of zero-shot classification. `lengths` are those for long texts."""
    own = {x.name for x in fields(Hypotheses)} - {x.name for x in fields(TextOptions)}
    given = {name: options.pop(name) for name in own if name in options}
    if given and given.get("candidate_labels") is None:
        raise InputError(f"`{min(given)}` goes with `candidate_labels`: give some, or leave it out")
    return Hypotheses(**lengths, **given) if given else None


def _share(heard: _Heard, done: int, count: int, whole: int, share: float) -> None:
    heard((done + count * share) / whole)
