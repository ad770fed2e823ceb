"""Another library's timer: a program that takes an operation's name and prints its seconds."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fheformer.errors import FHEFormerError, MemoryLimitError
from fheformer.system.memory import require_memory

TIMERS = Path(__file__).with_name("timers")


class NotTimedError(FHEFormerError):
    """The benchmark goes on without that peer or row."""


@dataclass(frozen=True)
class Peer:
    name: str
    command: Sequence[str]
    bootstrap_gib: int
    environment: Mapping[str, str] = field(default_factory=dict)

    def time(self, operation: str) -> float:
        what = f"{self.name}'s {operation}"
        try:
            require_memory((self.bootstrap_gib << 30) * (operation in ("bootstrap", "lut")), what)
        except MemoryLimitError as error:
            raise NotTimedError(f"{what} needs {self.bootstrap_gib} GiB free") from error
        print(f"Timing {what}", file=sys.stderr)
        done = call([*self.command, operation], self.environment)
        if done.returncode != 0:
            raise NotTimedError(f"{what} failed: {cause(done)}")
        return float(done.stdout.split()[-1])


def call(
    command: Sequence[str], environment: Mapping[str, str] | None = None, folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """A program that cannot start is reported like one that fails."""
    variables = {**os.environ, **(environment or {})}
    try:
        return subprocess.run(
            command, env=variables, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def cause(done: subprocess.CompletedProcess[str]) -> str:
    return (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
