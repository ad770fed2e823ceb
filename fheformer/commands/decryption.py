"""The `decrypt` command: a response's answers, read with their inputs or without."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from fheformer.commands.answers import AnswerReader
from fheformer.commands.asking import Answerer, Asking, take_hypotheses
from fheformer.commands.reports import side_report
from fheformer.errors import InputError
from fheformer.inputs.columns import ColumnNames
from fheformer.inputs.texts import Texts
from fheformer.inputs.tokens import Tokens
from fheformer.inputs.windows import Windows
from fheformer.ir.tasks import GENERATION
from fheformer.model import FHEModel
from fheformer.pipelines.entities import EntitySettings
from fheformer.results.formats import SPREADSHEETS, Table, check_path
from fheformer.runtime.client import Client
from fheformer.runtime.outputs import Outputs
from fheformer.runtime.readings import Reading, read
from fheformer.runtime.recovery import Answer
from fheformer.storage.container import outline
from fheformer.storage.messages import MOST_INPUTS, RequestFile, Response
from fheformer.system.paths import PathLike, user_path
from fheformer.system.stopwatch import Stopwatch

_OF_INPUTS = ("truncate", "long_texts", "stride", "aggregation_strategy", *ColumnNames._fields)
_SAME_AGAIN = "give the inputs and the options that `encrypt` was given"


def decrypt(
    folder: PathLike | FHEModel,
    response: PathLike,
    texts: Texts | os.PathLike[str] | None = None,
    *,
    key: PathLike,
    request: PathLike | None = None,
    output: PathLike | None = None,
    **opening: Any,
) -> dict[str, Any]:
    """Read the answers in a response's file.

    Args:
        folder: A converted model: its folder, the half that this step needs, or its hub id.
        response: The file that `evaluate` wrote.
        texts: The request's inputs again. With them, answers gain their words, entities and spans,
            and a long text's windows are merged.
        key: The secret key's file.
        request: The request's file. If it is given, a response to any other is refused.
        output: A file for the answers, as for `run`.
        **opening: `threads`, `allow_insecure`, and the options for the inputs that `encrypt` was
            given. A zero-shot request always needs its `candidate_labels` again, in their order.

    Returns:
        A report whose `results` has each input's answer.

    Raises:
        FormatError: A file is damaged, or is for another key, model or request.
        InputError: The inputs do not match the response.
    """
    watch, files = Stopwatch(), (response, key, request)

    def decrypted() -> tuple[Client, Outputs]:
        client = Client.from_pretrained(folder, key, **opening)
        with watch.timed("decrypt"):
            asked = None if request is None else RequestFile(request)
            return client, client.decrypt(Response.load(response), request=asked)

    if texts is not None or opening.get("images") is not None:
        with Asking(texts, opening, output, files) as asking:
            client, outputs = decrypted()
            with outline(response, Response.kind) as found:
                identity = {"response": found.checksum}
            readings = partial(_with_inputs, client, outputs)
            at_once = max(len(asking) * asking.rows_each, MOST_INPUTS)
            answers = asking.answer(Answerer(client.half, readings, identity, at_once))
        return {**answers, **side_report(client.info, watch)}

    if misplaced := [name for name in _OF_INPUTS if name in opening]:
        raise InputError(f"`{misplaced[0]}` goes with the request's texts: give them as `input`")
    if output is not None:
        check_path(output, filter(None, files), "output")
    hypotheses = take_hypotheses(opening, {})
    client, outputs = decrypted()
    reader = AnswerReader(client.half, hypotheses, EntitySettings())
    answers = _without_inputs(reader, outputs, response)
    if output is not None:
        answers = _written(reader, answers["results"], output)
    return {**answers, **side_report(client.info, watch)}


def _with_inputs(client: Client, outputs: Outputs, inputs: Windows, _: object) -> Iterator[Reading]:
    """A response shows how many inputs and tokens it answers, and nothing else of them."""
    if len(rows := inputs.padded()) != len(outputs):
        raise InputError(
            f"the response holds {len(outputs)} answers, and these inputs make {len(rows)}: "
            + _SAME_AGAIN
        )
    if isinstance(rows, Tokens) and client.info.task != GENERATION:
        for values, count in zip(outputs.results, rows.attention_mask.sum(axis=1), strict=True):
            if values is not None and values.ndim == 2 and len(values) != count:
                raise InputError(f"the response is for texts of other lengths: {_SAME_AGAIN}")
    return read(client.info, inputs, map(Answer, outputs.results, outputs.spoiled))


def _without_inputs(reader: AnswerReader, outputs: Outputs, response: PathLike) -> dict[str, Any]:
    readings = list(map(Reading, outputs.results, outputs.spoiled))
    if (hypotheses := reader.hypotheses) is not None:
        hypotheses.require_fit(reader.half.info)
        if len(readings) % len(hypotheses.labels):
            raise InputError(
                f"{response} holds {len(readings)} answers, which {len(hypotheses.labels)} "
                "`candidate_labels` do not divide: give those of the request"
            )
        readings = list(hypotheses.grouped(readings))
    return {"results": [reader.entry(x, None) | {"spoiled": x.spoiled} for x in readings]}


def _written(reader: AnswerReader, entries: list[Any], output: PathLike) -> dict[str, Any]:
    path, statuses = user_path(output), [entry["status"] for entry in entries]
    if path.suffix.lower() in SPREADSHEETS and reader.for_a_spreadsheet(entries[0]) != entries[0]:
        raise InputError("a spreadsheet of this task's answers needs their texts: give `input`")
    Table(path, list(entries[0])).write(lambda: entries)
    counts = {"flagged": statuses.count("out_of_range"), "spoiled": statuses.count("spoiled")}
    return {"output": str(path), "rows": len(entries), "resumed": 0, "truncated": None, **counts}
