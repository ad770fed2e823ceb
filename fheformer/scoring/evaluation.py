"""One scoring of a model on a task, with every check made before the slow steps."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from fheformer.errors import InputError
from fheformer.inputs.files.reader import read_texts
from fheformer.inputs.tokens import Tokens
from fheformer.ir.tasks import canonical_task
from fheformer.ir.wiring import NOMINAL_TOLERANCE
from fheformer.model import FHEModel
from fheformer.runtime.outputs import SPOILED_REMEDY, output_of
from fheformer.runtime.recovery import Answer
from fheformer.runtime.session import Session
from fheformer.scoring import scoring
from fheformer.scoring.checkpoints import declared_labels
from fheformer.scoring.examples import Scored
from fheformer.scoring.folders import all_files
from fheformer.scoring.journal import Journal, default_path
from fheformer.scoring.labels import are_named, match_labels
from fheformer.scoring.predictions import check_path, write_predictions
from fheformer.scoring.scoring import Answers
from fheformer.scoring.tasks import GlueTask
from fheformer.sources import Source, optional_comparison
from fheformer.storage.hub import hub_access
from fheformer.storage.model_folders import is_converted
from fheformer.system.paths import PathLike
from fheformer.system.progress import progress_bar

_TASK = "text-classification"


class Evaluation:
    """Loads the examples. `conversion_options` then prepares a conversion, which `score` takes."""

    def __init__(
        self,
        task: GlueTask,
        data_dir: PathLike | None,
        limit: int | None,
        predictions: PathLike | None,
        resume: PathLike | None,
        conversion: dict[str, Any],
    ) -> None:
        self._task, self._conversion, self._hub = task, conversion, hub_access(conversion)
        self._predictions, self._resume = predictions, resume
        self.notes: list[str] = []
        if predictions is not None:
            read = [resume, conversion.get("calibration")]
            read += [] if data_dir is None else all_files(task, data_dir)
            check_path(predictions, (x for x in read if isinstance(x, str | os.PathLike)))
        self._scored = Scored(task, data_dir, limit, self._hub)
        if task.name == "mnli" and len(set(self._scored.splits)) == 1:
            self.notes.append(f"{data_dir} has no mismatched set, so only one set was scored.")

    def conversion_options(self, model: Source) -> dict[str, Any]:
        options = {"expected_inputs": len(self._scored.texts), **self._conversion}
        if is_converted(model, **options):
            return options
        options["task"] = canonical_task(options.get("task") or _TASK)
        self._require_scorable(options["task"], options.get("output_type"))
        names = options.get("labels") or declared_labels(model, options.get("revision"), self._hub)
        if names and self._task.labels:
            match_labels(self._task, list(names))
        texts = options.get("calibration")
        if texts is None:
            if texts := self._scored.training_texts():
                self.notes.append(f"Calibrated on a sample of {self._task.name}'s training split.")
        else:
            texts = read_texts(texts)
            given = {tuple(text) if isinstance(text, list) else text for text in texts}
            if seen := sum(text in given for text in self._scored.texts):
                self.notes.append(
                    f"`calibration` holds {seen} of the scored examples, which flatters the "
                    "converted model."
                )
        return {**options, "calibration": texts}

    def score(
        self, model: FHEModel, session: Session, reference: Source | None, progress: bool
    ) -> dict[str, Any]:
        task, scored = self._task, self._scored
        self._require_scorable(model.info.task, model.info.output_type)
        labels = self._labels(model)
        classes = match_labels(task, labels)
        journal = self._open_journal(model, session)
        kept = {} if journal is None else journal.answers
        # What is not to run again. To send the spoiled rows would show which they are.
        settled = {n: x for n, x in kept.items() if not (session.recovers and x.spoiled)}
        tokens = model.tokenize(scored.texts, truncate=True)  # once, for both models
        plain = self._plain(model, tokens, reference, labels)
        answers = self._run(tokens, session, journal, settled, progress)
        outputs = [answer.values for answer in answers]
        if model.info.output_type != "label":
            outputs = [None if x is None else output_of(model.info, x) for x in outputs]
        lost = [answer.spoiled for answer in answers]
        if spoiled := sum(lost):
            self.notes.append(
                f"{spoiled} examples are spoiled, and count as wrong: {SPOILED_REMEDY}."
            )
        ours = Answers.read(task, classes, outputs, model.info.output_type == "label")

        if self._predictions is not None:
            records = scoring.records(scored, tokens.truncated, lost, ours, plain)
            write_predictions(self._predictions, list(records))
        # Even with spoiled rows: if it stayed for them, the next run would betray them by its size.
        if journal is not None and self._resume is None:
            journal.path.unlink(missing_ok=True)
        tolerance = model.info.self_check.tolerance or NOMINAL_TOLERANCE
        return {
            "glue_task": task.name,
            "examples": len(scored.texts),
            "plain": plain and scoring.scores(scored, plain),
            "converted": scoring.scores(scored, ours),
            "agreement": plain and scoring.agreement(task, ours, plain, tolerance),
            "output_error": plain and scoring.output_error(ours, plain),
            "flagged": int(np.isnan(ours.predictions).sum()) - spoiled,
            "spoiled": spoiled,
            "truncated": int(tokens.truncated.sum()),
            "resumed": sum(number in settled for number in scored.numbers),
        }

    def _require_scorable(self, task: str, output_type: str | None) -> None:
        if task != _TASK:
            raise InputError(
                f"GLUE scores {_TASK}, not {task}: use a checkpoint that was fine-tuned on the "
                "task, and leave `task` out"
            )
        if output_type == "label" and not self._task.labels:
            raise InputError(
                f"{self._task.name} needs scores: convert without `output_type='label'`"
            )

    def _labels(self, model: FHEModel) -> list[str]:
        info = model.info
        if are_named(info.labels) or not self._task.labels:
            return info.labels
        # A conversion records id2label, and some checkpoints have names in label2id alone.
        names = None if info.in_memory else declared_labels(info.source, info.revision, self._hub)
        if names and len(names) == len(info.labels):
            return names
        self.notes.append(
            "The checkpoint does not name its labels, so they are taken in GLUE's order: "
            f"{', '.join(self._task.labels)}."
        )
        return info.labels

    def _open_journal(self, model: FHEModel, session: Session) -> Journal | None:
        identity = {
            "model": model.info.model_id,
            "data": self._scored.fingerprint,
            "back end": session.backend.name,
        }
        if self._resume is not None:
            return Journal(self._resume, identity)
        if session.backend.simulated:
            return None
        return Journal(default_path([identity, len(self._scored.texts)]), identity)

    def _plain(
        self, model: FHEModel, tokens: Tokens, reference: Source | None, labels: list[str]
    ) -> Answers | None:
        if reference is not None and self._task.labels:
            labels = declared_labels(reference, None, self._hub) or labels
        classes = match_labels(self._task, labels)
        with optional_comparison(self.notes, required=reference is not None):
            return Answers.read(self._task, classes, model.reference(tokens, model=reference))
        return None

    def _run(
        self,
        tokens: Tokens,
        session: Session,
        journal: Journal | None,
        settled: dict[int, Answer],
        progress: bool,
    ) -> list[Answer]:
        numbers, answers = self._scored.numbers, dict(settled)
        rows = [row for row, number in enumerate(numbers) if number not in answers]
        if progress and journal is not None:
            print(
                f"{len(numbers) - len(rows)} of {len(numbers)} examples are done. Progress is kept "
                f"in {journal.path}: if this stops, run the same command again.",
                file=sys.stderr,
            )
        if rows:
            session.open()  # whose bar comes before this one
            results = session.answers(tokens.take(rows))
            with progress_bar("Scoring", [1] * len(rows), progress) as advance:
                for done, (row, answer) in enumerate(zip(rows, results, strict=True), 1):
                    answers[numbers[row]] = answer
                    if journal is not None:
                        journal.add(numbers[row], answer)
                    advance(done)
        return [answers[number] for number in numbers]
