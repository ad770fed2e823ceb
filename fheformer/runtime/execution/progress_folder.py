"""What an evaluation has finished, kept so that another process can go on from there.

Each file names the batch that it belongs to by that batch's digest. One that names another, or is
damaged, counts as missing.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from fheformer.errors import FormatError, InputError
from fheformer.runtime.execution.caches import State
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.storage.messages import Request
from fheformer.system.locks import locked_folder
from fheformer.system.paths import PathLike, user_path

_FINISHED, _UNFINISHED, _STATE = "finished batch", "unfinished batch", "kept state"
_FILES = {_UNFINISHED: "unfinished-batch.fhe", _STATE: "kept-state.fhe"}
_NAME = r"(finished-batch-\d+|unfinished-batch|kept-state)\.fhe"
_DRAFT = rf"\.{_NAME}\.[0-9a-f]{{8}}\.part"  # of a process that was killed while it wrote


class Batch(NamedTuple):
    """Says whose progress a file holds."""

    number: int
    header: Header

    @classmethod
    def of(cls, number: int, ciphertexts: Sequence[bytes], request: Request) -> Batch:
        digest = hashlib.sha256()
        for blob in ciphertexts:
            digest.update(blob)
        ids = request.parameter_hash, request.key_id, request.model_id
        return cls(number, Header("", *ids, {"digest": digest.hexdigest()}))


class ProgressFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @contextmanager
    def locked(cls, path: PathLike) -> Iterator[ProgressFolder]:
        """Take the folder for this process. If it is new, it goes again unless it gets a file."""
        folder = cls(user_path(path))
        busy = InputError(
            f"another evaluation is keeping its progress in {path}: wait for it, or choose "
            "another output"
        )
        with ExitStack() as stack:
            try:
                new = not folder.path.exists()
                stack.enter_context(locked_folder(folder.path, wait=False))
                folder._remove(_DRAFT)
            except BlockingIOError:
                raise busy from None
            except (OSError, ValueError) as error:
                raise InputError(
                    f"cannot keep progress in {path}: {getattr(error, 'strerror', error)}; move "
                    "what is in the way, or choose another output"
                ) from error
            if new:
                stack.callback(folder._remove_if_empty)
            yield folder

    def answer(self, batch: Batch) -> list[bytes] | None:
        with suppress(FormatError, InputError), self._read(batch, _FINISHED) as (_, blobs):
            return list(blobs)
        return None

    def save_answer(self, batch: Batch, answer: list[bytes]) -> None:
        self._write(batch, _FINISHED, list(map(len, answer)), answer)
        self._remove(re.escape(_FILES[_UNFINISHED]))

    def last_state(self, batches: Sequence[Batch]) -> tuple[int, State] | None:
        """Return how many batches of a turn are finished, and the state that they left."""
        for done, batch in enumerate(takewhile(self.answer, batches), 1):
            with suppress(FormatError, InputError), self._read(batch, _STATE) as (header, blobs):
                return done, dict(zip(header.fields["names"], blobs, strict=True))
        return None

    def save_state(self, batch: Batch, state: State) -> None:
        sizes = list(map(len, state.values()))
        self._write(batch, _STATE, sizes, state.values(), names=[*state])

    @contextmanager
    def registers(self, batch: Batch) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Yield the number of instructions done, and the live registers.

        Raises FormatError if they are not whole, which may show only on leaving.
        """
        with self._read(batch, _UNFINISHED) as (header, blobs):
            yield header.fields["done"], blobs

    def save_registers(
        self, batch: Batch, done: int, sizes: Sequence[int], registers: Iterable[bytes]
    ) -> None:
        self._write(batch, _UNFINISHED, sizes, registers, done=done)

    def discard(self) -> None:
        self._remove(_NAME)
        self._remove_if_empty()

    def _file(self, batch: Batch, kind: str) -> Path:
        return self.path / _FILES.get(kind, f"finished-batch-{batch.number}.fhe")

    def _write(
        self, batch: Batch, kind: str, sizes: Sequence[int], blobs: Iterable[bytes], **more: object
    ) -> None:
        header = replace(batch.header, kind=kind, fields={**batch.header.fields, **more})
        container.write(self._file(batch, kind), header, sizes, blobs)

    @contextmanager
    def _read(self, batch: Batch, kind: str) -> Iterator[tuple[Header, Iterator[bytes]]]:
        if not (path := self._file(batch, kind)).is_file():
            raise FormatError(f"{path} is missing")
        with container.read(path, kind) as (header, blobs):
            if replace(header, kind="", fields={"digest": header.fields["digest"]}) != batch.header:
                raise FormatError(f"{path} belongs to another request")
            yield header, blobs

    def _remove(self, pattern: str) -> None:
        """Nothing but our own names ever goes. What stays by accident does no harm."""
        with suppress(OSError):
            for name in os.listdir(self.path):
                if re.fullmatch(pattern, name):
                    with suppress(OSError):
                        (self.path / name).unlink()

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()
