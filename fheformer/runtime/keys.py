"""Evaluation keys: all that a server is given. They let it compute, and never decrypt."""

from __future__ import annotations

from dataclasses import asdict

from fheformer import _native
from fheformer.ir.program import KeySpec, ParameterSet
from fheformer.runtime import container
from fheformer.runtime.container import Header, PathLike
from fheformer.runtime.memory import require_memory
from fheformer.runtime.model_info import parameter_hash, parameters_from_json
from fheformer.runtime.native import make_context, native_parameters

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

    def save(self, path: PathLike) -> None:
        context, specs = make_context(self.parameters, None), self.specs
        fields = {"parameters": asdict(self.parameters), "specs": specs}
        header = Header(_KIND, parameter_hash(self.parameters), self.key_id, fields=fields)
        sizes = list(map(native_parameters(self.parameters).key_bytes, specs))
        container.write(path, header, sizes, (self.handle.export_key(context, s) for s in specs))

    @classmethod
    def load(cls, path: PathLike) -> EvaluationKeys:
        with container.read(path, _KIND) as (header, blobs):
            parameters = parameters_from_json(header.fields["parameters"])
            chain, specs = native_parameters(parameters), header.fields["specs"]
            require_memory(8 * chain.degree * sum(map(chain.key_limbs, specs)), "loading the keys")
            context, handle = make_context(parameters, None), _native.EvaluationKeys(chain)
            for spec, blob in zip(specs, blobs, strict=True):
                handle.import_key(context, spec, blob)
            return cls(handle, parameters, str(header.key_id))
