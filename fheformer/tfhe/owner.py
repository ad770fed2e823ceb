"""Which secret key something is under, and the files that say so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike, file_size

_PARAMETERS = {False: "tfhe-2048-918", True: "tfhe-insecure-512-32"}


@dataclass(frozen=True)
class Owner:
    key_id: str
    insecure: bool

    def context(self, threads: int | None = 1) -> _native.TfheContext:
        return _native.TfheContext(self.insecure, choose_kernel(), choose_threads(threads))

    def require_same(self, other: Owner) -> None:
        if other != self:
            raise InputError("that is under another secret key: use the keys made with its own")

    def require_secure(self, path: PathLike, allow_insecure: bool) -> None:
        if self.insecure and not allow_insecure:
            raise FormatError(f"{path} is a toy key that protects nothing: make a new one")

    def write(
        self, path: PathLike, kind: str, blobs: Sequence[bytes], force: bool = False, **fields: Any
    ) -> None:
        header = Header(kind, _PARAMETERS[self.insecure], self.key_id, None, fields)
        container.write(path, header, list(map(len, blobs)), blobs, force)

    @classmethod
    @contextmanager
    def read(cls, path: PathLike, kind: str) -> Iterator[tuple[Owner, list[bytes], dict[str, Any]]]:
        """Yield the owner, the blobs and the header's fields, under `container.read`'s guard."""
        require_memory(file_size(path), f"reading {path}")
        with container.read(path, kind) as (header, blobs):
            if header.parameter_hash not in _PARAMETERS.values():
                raise FormatError(f"{path} has other parameters: give a file from fheformer.tfhe")
            insecure = header.parameter_hash == _PARAMETERS[True]
            yield cls(str(header.key_id), insecure), list(blobs), header.fields
