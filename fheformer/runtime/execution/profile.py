"""Where one evaluation's time went, and what more cores would make of it."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fheformer.ir.program import Program
from fheformer.storage.container import atomic_file
from fheformer.system.paths import PathLike

_CORES = (1, 2, 4, 16, 64)


@dataclass(frozen=True)
class Measurement:
    """Of one batch's evaluation. Instructions that an earlier process ran count nothing."""

    seconds: list[float]  # by instruction; those that ran together share their time
    key_switches: int
    threads: int
    work: float  # the seconds of all threads together
    spans: list[float]  # by instruction, its seconds if every task of its loops had a core

    def seconds_on(self, program: Program, cores: Iterable[int]) -> dict[str, float]:
        """Predict by Brent's bound, scaled to the measured time. The memory must keep up."""
        span = _critical_path(program, self.spans)
        rest = max(self.work - span, 0)
        scale = sum(self.seconds) / (span + rest / self.threads or 1)
        return {str(count): scale * (span + rest / count) for count in cores}


def summarise(program: Program, measured: Measurement) -> dict[str, Any]:
    steps, seconds = program.instructions, measured.seconds
    by_operation = _totals((step.op.value for step in steps), seconds)
    return {
        "seconds": sum(seconds),
        "by_layer": _totals((layer_of(step.path) for step in steps), seconds),
        "by_operation": dict(sorted(by_operation.items(), key=lambda entry: -entry[1])),
        "critical_path_seconds": _critical_path(program, seconds),
        "predicted_seconds_by_cores": measured.seconds_on(program, _CORES),
    }


def write_trace(path: PathLike, program: Program, measured: Measurement) -> None:
    """In the Trace Event Format, which Perfetto opens: layers above their instructions.

    Those that ran together are drawn one after another, each with its share of the time.
    """
    ends = [round(1e6 * end) for end in accumulate(measured.seconds)]
    events: list[dict[str, Any]] = []
    layer: dict[str, Any] = {"name": None}
    for step, start, end in zip(program.instructions, [0, *ends], ends, strict=False):
        event = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": end - start}
        if layer["name"] != layer_of(step.path):
            events.append(layer := {**event, "name": layer_of(step.path), "cat": "layer"})
        layer["dur"] = end - layer["ts"]
        details = {"module": step.path, "level": step.level, "ciphertexts": len(step.inputs)}
        events.append({**event, "name": step.op.value, "cat": "operation", "args": details})
    with atomic_file(path) as stream:
        stream.write(json.dumps({"traceEvents": events}).encode())


def numbered_layer(path: str) -> str | None:
    """Return a module's path up to its first number, if it has one."""
    found = re.match(r"(.*?\.)?\d+(?=\.|$)", path)
    return found[0] if found else None


def layer_of(path: str) -> str:
    return numbered_layer(path) or path or "model"


def _totals(names: Iterable[str], seconds: Sequence[float]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, time in zip(names, seconds, strict=True):
        totals[name] += time
    return dict(totals)


def _critical_path(program: Program, seconds: Sequence[float]) -> float:
    """The slowest chain of instructions in which each needs the one before."""
    ready: dict[int, float] = defaultdict(float)
    for step, time in zip(program.instructions, seconds, strict=True):
        done = time + max(ready[register] for register in step.inputs)
        ready.update(dict.fromkeys(step.outputs, done))
    return max(ready.values())
