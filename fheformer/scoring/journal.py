"""The progress file of a long run: a line that identifies it, then a line for each answer."""

from __future__ import annotations

import hashlib
import json
import operator
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fheformer.errors import FormatError, InputError
from fheformer.runtime.recovery import Answer
from fheformer.storage.container import atomic_file
from fheformer.system.paths import PathLike, user_path

_KIND = "fheformer glue progress, version 1"
_SPOILED = "spoiled"  # in place of an example's outputs


class Journal:
    """Keeps each example's outputs, or None if it was flagged or spoiled, by its number.

    `identity` is what the answers depend on, under names that a message can use.
    """

    def __init__(self, path: PathLike, identity: dict[str, str]) -> None:
        self.path = user_path(path)
        self.answers: dict[int, np.ndarray | None] = {}
        self.spoiled: set[int] = set()
        try:
            data = self.path.read_bytes() if os.path.lexists(self.path) else b""
            if data:
                self._load(data, identity)
            else:
                with atomic_file(self.path, 0o600) as stream:  # it holds decrypted outputs
                    stream.write(_encode({"kind": _KIND, **identity}))
        except OSError as error:
            raise self._unusable(error) from error

    def add(self, number: int, answer: Answer) -> None:
        outputs = None if answer.values is None else answer.values.tolist()
        try:
            with open(self.path, "ab") as stream:
                stream.write(_encode([number, _SPOILED if answer.spoiled else outputs]))
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise self._unusable(error) from error
        self._keep(number, answer)

    def _keep(self, number: int, answer: Answer) -> None:
        self.answers[number] = answer.values
        if answer.spoiled:
            self.spoiled.add(number)
        else:
            self.spoiled.discard(number)

    def _load(self, data: bytes, identity: dict[str, str]) -> None:
        *lines, unfinished = data.split(b"\n")
        header = _decode(lines[0]) if lines else None
        if not isinstance(header, dict) or header.get("kind") != _KIND:
            raise FormatError(f"{self.path} is not a progress file: give `resume` another path")
        if changed := [name for name, value in identity.items() if header.get(name) != value]:
            raise InputError(
                f"{self.path} is the progress of another run, which differs in its "
                f"{' and '.join(changed)}: delete it, or give `resume` another path"
            )
        for line_number, line in enumerate(lines[1:], 2):
            try:
                number, outputs = _decode(line)
                values = None if outputs in (None, _SPOILED) else np.array([*outputs], np.float64)
                self._keep(operator.index(number), Answer(values, outputs == _SPOILED))
            except (TypeError, ValueError, OverflowError) as error:
                raise FormatError(
                    f"line {line_number} of {self.path} is damaged: delete that line, and its "
                    "example is run again"
                ) from error
        if unfinished:  # the run was killed while it wrote this
            os.truncate(self.path, len(data) - len(unfinished))

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"cannot keep progress in {self.path}: {error.strerror}; give `resume` another path"
        )


def default_path(run: object) -> Path:
    """Where the progress of `run`, a JSON-able description, goes unless the user names a file."""
    cache = user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return cache / "fheformer" / f"glue-{fingerprint(run)}.progress"


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _encode(entry: object) -> bytes:
    text = json.dumps(entry).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _decode(line: bytes) -> Any:
    """Return None unless the line is whole."""
    checksum, _, text = line.rstrip(b"\r").partition(b" ")
    try:
        return json.loads(text) if int(checksum, 16) == zlib.crc32(text) else None
    except (ValueError, RecursionError):
        return None
