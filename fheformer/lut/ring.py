"""Which ring a key or an array belongs to, and the files that say so."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fheformer import _native
from fheformer.errors import FormatError, InputError
from fheformer.ir.native import choose_kernel, choose_threads
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.system.paths import PathLike


@dataclass(frozen=True)
class Ring:
    """With the id of the secret key that everything in it is under."""

    log_degree: int
    key_id: str

    @property
    def insecure(self) -> bool:
        return self.log_degree != _native.TABLE_LOG_DEGREE

    @property
    def parameters(self) -> _native.TableParameters:
        return _native.TableParameters(self.log_degree, self.insecure)

    def context(self, threads: int | None) -> _native.TableContext:
        return _native.TableContext(self.parameters, choose_kernel(), choose_threads(threads))

    def require_same(self, other: Ring) -> None:
        if other != self:
            raise InputError("the array is under another secret key: use the keys made with that")

    def write(
        self, path: PathLike, kind: str, blob: bytes, force: bool = False, **own: Any
    ) -> None:
        header = Header(
            kind, self._hash(), self.key_id, None, {"log_degree": self.log_degree, **own}
        )
        container.write(path, header, [len(blob)], [blob], force)

    @classmethod
    @contextmanager
    def read(cls, path: PathLike, kind: str) -> Iterator[tuple[Ring, bytes, dict[str, Any]]]:
        """Yield the ring, the blob and the header's fields, under `container.read`'s guard."""
        with container.read(path, kind) as (header, blobs):
            if "log_degree" not in header.fields:
                raise FormatError(f"{path} belongs to a model: give a file from fheformer.lut")
            ring, (blob,) = cls(header.fields["log_degree"], str(header.key_id)), blobs
            if header.parameter_hash != ring._hash():
                raise FormatError(f"{path} was made for other parameters: make it again")
            yield ring, blob, header.fields

    def _hash(self) -> str:
        facts = json.dumps([self.parameters.degree, self.parameters.primes])
        return hashlib.sha256(facts.encode()).hexdigest()[:32]
