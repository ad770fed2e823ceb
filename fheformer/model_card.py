"""The README.md of a converted folder, which the hub shows as its model card."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from fheformer.errors import printable
from fheformer.ir.tasks import EMBEDDING, GENERATION, IMAGE_TASKS, ZERO_SHOT
from fheformer.runtime.execution.footprints import server_bytes
from fheformer.storage.container import atomic_file
from fheformer.storage.model_info import ModelInfo
from fheformer.system.memory import format_size

_MARK = (
    "<!-- Written by fheformer. Remove this line, and a new conversion leaves the file alone. -->"
)
_LONGEST_CARD = 1 << 20
_COMMANDS = {
    GENERATION: 'generate URL --prompt "..."',
    ZERO_SHOT: 'query URL --text "..." --candidate-label "..." --candidate-label "..."',
    **dict.fromkeys(IMAGE_TASKS, "query URL --image FILE"),
}


def write_model_card(folder: Path, info: ModelInfo) -> None:
    """A README.md that is not ours stays as it is."""
    path = folder / "README.md"
    if not os.path.lexists(path) or _is_ours(path):
        with atomic_file(path) as stream:
            stream.write(_card(info).encode())


def _is_ours(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return _MARK.encode() in stream.read(_LONGEST_CARD)


def _card(info: ModelInfo) -> str:
    """A checkpoint's path on this machine is not named, since the card is made to be published."""
    forecast, from_hub = info.forecast, info.revision is not None
    tag = "sentence-similarity" if info.task == EMBEDDING else info.task  # as the hub names it
    metadata = {"library_name": "fheformer", "pipeline_tag": tag, "inference": False}
    metadata |= {"tags": ["fhe", "homomorphic-encryption"]}
    metadata |= {"base_model": info.source} if from_hub else {}
    facts = {
        "Converted from": f"{_code(info.source)} at {_code(str(info.revision))}"
        if from_hub
        else "A local model",
        "Task": f"{info.task}, up to {info.max_length} tokens",
        "Labels": ", ".join(map(_code, info.labels[:32])) + ", …" * (len(info.labels) > 32),
        "Inputs to an evaluation": info.batch_size,
        "Security": info.security,
        "Bootstraps": forecast.bootstraps,
        "Evaluation keys, sent once": format_size(forecast.key_bytes),
        "Request": format_size(forecast.request_bytes),
        "Response": format_size(forecast.response_bytes),
        "The server's memory on two threads, predicted": format_size(
            server_bytes(forecast, info.recipe, 2)
        ),
        "Error against float32": info.self_check.summary,
    }
    ask = _COMMANDS.get(info.task, 'query URL --text "..."')
    lines = [
        "---",
        *(f"{name}: {json.dumps(value)}" for name, value in metadata.items()),
        "---",
        _MARK,
        "",
        "# A model for encrypted inputs",
        "",
        "With fheformer, a server runs this model on queries that it cannot read.",
        "",
        "| | |",
        "|---|---|",
        *(f"| {name} | {value} |" for name, value in facts.items() if value != ""),
        "",
        "MODEL is this folder, or its id on the hub. `serve` prints the URL.",
        "",
        "```sh",
        "fheformer serve MODEL",
        f"fheformer {ask} --key-dir keys",
        "```",
        "",
        "`client/` is for whoever asks, and `server/` has the layers' weights, unencrypted.",
        "Neither holds a key. An input unlike the calibration's may get the status",
        "`out_of_range` and no answer. The original model's licence and limits apply.",
    ]
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    """A checkpoint's own text must not end its code span or its cell."""
    return f"`{re.sub('[`|]', '?', printable(text or ' ', 200))}`"
