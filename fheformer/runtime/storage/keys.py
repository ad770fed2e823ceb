"""Evaluation keys: all that a server is given. They let it compute, and never decrypt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from fheformer import _native
from fheformer.errors import FormatError
from fheformer.ir.program import KeySpec, ParameterSet
from fheformer.runtime.memory import require_memory
from fheformer.runtime.native import make_context, native_parameters
from fheformer.runtime.storage import container
from fheformer.runtime.storage.container import Header, PathLike
from fheformer.runtime.storage.model_info import ModelInfo, parameter_hash, parameters_from_json

_KIND = "evaluation keys"


class EvaluationKeys:
    """Made by `Client.generate_keys`. They fit any model of the same parameters and rotations."""

    def __init__(
        self, handle: _native.EvaluationKeys, parameters: ParameterSet, key_id: str
    ) -> None:
        self.handle = handle
        self.parameters = parameters
        self.key_id = key_id  # names the secret key that they belong to

    @property
    def specs(self) -> list[KeySpec]:
        return self.handle.specs()

    @property
    def nbytes(self) -> int:
        """Their size in a file, less its header."""
        return sum(map(native_parameters(self.parameters).key_bytes, self.specs))

    @property
    def described(self) -> KeyFile:
        return KeyFile(self.key_id, self.parameters, self.specs)

    def blobs(self) -> Iterator[bytes]:
        """Yield each key as a file has it."""
        context = make_context(self.parameters, None)
        return (self.handle.export_key(context, spec) for spec in self.specs)

    def save(self, path: PathLike) -> None:
        specs = self.specs
        fields = {"parameters": asdict(self.parameters), "specs": specs}
        header = Header(_KIND, parameter_hash(self.parameters), self.key_id, fields=fields)
        sizes = list(map(native_parameters(self.parameters).key_bytes, specs))
        container.write(path, header, sizes, self.blobs())

    @classmethod
    def load(cls, path: PathLike, name: str | None = None) -> EvaluationKeys:
        """`name` stands for the path in errors."""
        described = KeyFile.read(path, name)
        with container.read(path, _KIND, name) as (_, blobs):
            arriving = ArrivingKeys(described, None)
            for blob in blobs:
                arriving.add(blob)
            return arriving.finish()


class ArrivingKeys:
    """Keys that come one at a time, in the order of their specs. A bad one raises ValueError."""

    def __init__(self, described: KeyFile, threads: int | None) -> None:
        chain = native_parameters(described.parameters)
        limbs = sum(map(chain.key_limbs, described.specs))
        require_memory(8 * chain.degree * limbs, "loading the keys")
        self._described, self._awaited = described, described.specs[::-1]
        self._context = make_context(described.parameters, threads)
        self._handle = _native.EvaluationKeys(chain)

    def add(self, blob: bytes) -> None:
        self._handle.import_key(self._context, self._awaited.pop(), blob)

    def finish(self) -> EvaluationKeys:
        if self._awaited:
            raise ValueError("some keys are missing")
        return EvaluationKeys(self._handle, self._described.parameters, self._described.key_id)


@dataclass(frozen=True)
class KeyFile:
    """What a file of evaluation keys says of itself. Reading that takes no time."""

    key_id: str
    parameters: ParameterSet
    specs: list[KeySpec]

    @classmethod
    def read(cls, path: PathLike, name: str | None = None, verify: bool = False) -> KeyFile:
        with container.outline(path, _KIND, name, verify) as (header, sizes, _):
            parameters = parameters_from_json(header.fields["parameters"])
            specs = list(map(tuple, header.fields["specs"]))
            if sizes != list(map(native_parameters(parameters).key_bytes, specs)):
                raise ValueError("its keys have the wrong sizes")
            return cls(str(header.key_id), parameters, specs)

    @staticmethod
    def blobs(path: PathLike, name: str | None = None) -> Iterator[bytes]:
        """Yield each key. Only after the last is a wrong checksum found."""
        with container.read(path, _KIND, name) as (_, blobs):
            yield from blobs

    def fits(self, info: ModelInfo) -> bool:
        """A key serves at its own level and below."""
        levels = {spec[:3]: spec[3:] for spec in self.specs}
        return self.parameters == info.parameters and all(
            spec[:3] in levels and all(map(int.__ge__, levels[spec[:3]], spec[3:]))
            for spec in info.forecast.key_specs
        )

    def require_fit(self, info: ModelInfo) -> None:
        if not self.fits(info):
            raise FormatError(
                "the evaluation keys do not fit this model: make the keys again, with "
                "`fheformer keygen` on this model's folder"
            )
