"""One scoring of a model on some examples, with every check made before the slow steps."""

from __future__ import annotations

import os
import sys
from typing import Any

from fheformer.errors import InputError
from fheformer.inputs.files.reader import read_texts
from fheformer.inputs.windows import TextOptions
from fheformer.ir.tasks import canonical_task
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.model import FHEModel
from fheformer.results import cells
from fheformer.results.formats import Table, beside, check_path
from fheformer.runtime.outputs import SPOILED_REMEDY, output_of
from fheformer.runtime.readings import Reading
from fheformer.runtime.recovery import Answer
from fheformer.runtime.session import Session
from fheformer.scoring import scoring
from fheformer.scoring.checkpoints import declared_labels
from fheformer.scoring.examples import Examples, Meaning
from fheformer.scoring.journal import Journal, default_path, fingerprint
from fheformer.scoring.labels import are_named
from fheformer.scoring.scoring import Answers
from fheformer.sources import Source, optional_comparison
from fheformer.storage.hub import hub_access
from fheformer.storage.model_folders import is_converted
from fheformer.system.paths import PathLike, user_path
from fheformer.system.progress import share_bar

_TASK = "text-classification"


class Evaluation:
    """`conversion_options` prepares a conversion, which `score` takes."""

    answers: Answers  # the converted model's, after `score`

    def __init__(
        self,
        examples: Examples,
        predictions: PathLike | None,
        resume: PathLike | None,
        conversion: dict[str, Any],
        lengths: TextOptions,
    ) -> None:
        self._examples, self._conversion, self._hub = examples, conversion, hub_access(conversion)
        self._predictions, self._resume, self._lengths = predictions, resume, lengths
        self.notes: list[str] = []
        if predictions is not None:
            read = [resume, conversion.get("calibration"), *examples.files]
            paths = (x for x in read if isinstance(x, str | os.PathLike))
            check_path(predictions, paths, "predictions")

    def conversion_options(self, model: Any) -> dict[str, Any]:
        options, examples = dict(self._conversion), self._examples
        if is_converted(model, **options):
            return options
        options["task"] = canonical_task(options.get("task") or _TASK)
        self._require_scorable(options["task"], options.get("output_type"))
        names = options.get("labels") or declared_labels(model, options.get("revision"), self._hub)
        if names:
            examples.check_early(list(names))
        texts = options.get("calibration")
        if texts is None:
            if texts := examples.training_texts():
                self.notes.append(f"Calibrated on a sample of {examples.name}'s training split.")
        else:
            texts = read_texts(texts)
            given = {tuple(text) if isinstance(text, list) else text for text in texts}
            if seen := sum(text in given for text in examples.texts):
                self.notes.append(
                    f"`calibration` holds {seen} of the scored examples, which flatters the "
                    "converted model."
                )
        return {**options, "calibration": texts}

    def score(
        self, model: FHEModel, session: Session, reference: Source | None, progress: bool
    ) -> dict[str, Any]:
        examples, info = self._examples, model.info
        self._require_scorable(info.task, info.output_type)
        labels = self._labels(model)
        examples.fit(Meaning.of({**vars(info), "labels": labels}))
        classes, journal = examples.classes(labels), self._open_journal(model, session)
        kept = {} if journal is None else journal.answers
        # What is not to run again. To send the spoiled rows would show which they are.
        settled = {n: x for n, x in kept.items() if not (session.recovers and x.spoiled)}
        inputs = self._lengths.tokenize(model.client_half.embedder, examples.texts)
        plain = self._plain(model, inputs, reference, labels)
        answers = self._run(model, session, journal, settled, progress)
        cuts = (bool(inputs.rows.truncated[rows[0]]) for rows in inputs.spans())
        readings = [Reading(*answer, cut) for answer, cut in zip(answers, cuts, strict=True)]
        outputs = [answer.values for answer in answers]
        if info.output_type != "label":
            outputs = [None if x is None else output_of(info, x) for x in outputs]
        self.answers = Answers.read(examples.task, classes, outputs, info.output_type == "label")
        if self._predictions is not None:
            self._write_predictions(self._predictions, readings, plain)
        # Even with spoiled rows: if it stayed for them, the next run would betray them by its size.
        if journal is not None and self._resume is None:
            journal.path.unlink(missing_ok=True)
        tolerance = info.self_check.tolerance or NOMINAL_TOLERANCE
        return {
            **self._summary(readings[: examples.scored], plain, tolerance),
            "resumed": sum(number in settled for number in examples.numbers),
        }

    def _summary(
        self, readings: list[Reading], plain: Answers | None, tolerance: float
    ) -> dict[str, Any]:
        examples, count = self._examples, len(readings)
        ours, plain = self.answers.first(count), plain and plain.first(count)
        if spoiled := sum(reading.spoiled for reading in readings):
            self.notes.append(
                f"{spoiled} examples are spoiled, and count as wrong: {SPOILED_REMEDY}."
            )
        return {
            **examples.report,
            "examples": count,
            "plain": plain and scoring.scores(examples, plain),
            "converted": scoring.scores(examples, ours),
            "agreement": plain and scoring.agreement(examples.task, ours, plain, tolerance),
            "output_error": plain and scoring.output_error(ours, plain),
            "flagged": int(ours.missing.sum()) - spoiled,
            "spoiled": spoiled,
            "truncated": sum(reading.truncated for reading in readings),
        }

    def _write_predictions(
        self, path: PathLike, readings: list[Reading], plain: Answers | None
    ) -> None:
        pairs = list(scoring.records(self._examples, readings, self.answers, plain))
        own = list(dict.fromkeys(name for columns, _ in pairs for name in columns))
        records = [beside(cells.decode(cells.encode(x)), answer, own) for x, answer in pairs]
        names = list(dict.fromkeys([*own, *records[0]]))
        Table(user_path(path), names, self._examples.text_names or names).write(lambda: records)

    def _require_scorable(self, task: str, output_type: str | None) -> None:
        if task != _TASK:
            raise InputError(
                f"GLUE and `score` are for {_TASK}, not {task}: use a checkpoint that was "
                "fine-tuned on the task, and leave `task` out"
            )
        known = getattr(self._examples, "task", None)
        if output_type == "label" and known is not None and not known.labels:
            raise InputError(f"{known.name} needs scores: convert without `output_type='label'`")

    def _labels(self, model: FHEModel) -> list[str]:
        info = model.info
        if are_named(info.labels) or len(info.labels) == 1 or info.in_memory:
            return info.labels
        # A conversion records id2label, and some checkpoints have names in label2id alone.
        names = declared_labels(info.source, info.revision, self._hub)
        return names if names and len(names) == len(info.labels) else info.labels

    def _open_journal(self, model: FHEModel, session: Session) -> Journal | None:
        data, lengths = self._examples.fingerprint, self._lengths
        identity = {
            "model": model.info.model_id,
            "data": fingerprint([data, lengths.stride]) if lengths.long_texts == "window" else data,
            "back end": session.backend.name,
        }
        if self._resume is not None:
            return Journal(self._resume, identity)
        if session.backend.simulated:
            return None
        return Journal(default_path([identity, len(self._examples.texts)]), identity)

    def _plain(
        self, model: FHEModel, inputs: Any, reference: Source | None, labels: list[str]
    ) -> Answers | None:
        examples = self._examples
        if reference is not None and len(labels) > 1:
            labels = declared_labels(reference, None, self._hub) or labels
        classes = examples.classes(labels)
        with optional_comparison(self.notes, required=reference is not None):
            return Answers.read(examples.task, classes, model.reference(inputs, model=reference))
        return None

    def _run(
        self,
        model: FHEModel,
        session: Session,
        journal: Journal | None,
        settled: dict[int, Answer],
        progress: bool,
    ) -> list[Answer]:
        numbers, answers = self._examples.numbers, dict(settled)
        rows = [row for row, number in enumerate(numbers) if number not in answers]
        if progress and journal is not None:
            print(
                f"{len(numbers) - len(rows)} of {len(numbers)} examples are done. Progress is kept "
                f"in {journal.path}: if this stops, run the same command again.",
                file=sys.stderr,
            )
        if rows:
            texts = [self._examples.texts[row] for row in rows]
            inputs = self._lengths.tokenize(model.client_half.embedder, texts)
            session.open()  # whose bar comes before this one
            with share_bar("Scoring", progress) as heard:
                for row, reading in zip(rows, session.readings(inputs, heard), strict=True):
                    answers[numbers[row]] = Answer(reading.values, reading.spoiled)
                    if journal is not None:
                        journal.add(numbers[row], answers[numbers[row]])
        return [answers[number] for number in numbers]
