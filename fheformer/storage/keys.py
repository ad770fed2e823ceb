"""Evaluation keys: all that a server is given. They let it compute, and never decrypt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from fheformer import _native
from fheformer.errors import FormatError
from fheformer.ir.native import make_context, native_parameters
from fheformer.ir.program import KeySpec, covers
from fheformer.ir.recipe import Recipe
from fheformer.ir.schema import parse
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.storage.model_info import ModelInfo
from fheformer.storage.recipes import recipe_from_json, recipe_hash
from fheformer.storage.upgrades import upgraded_fields
from fheformer.system.memory import format_size, require_memory
from fheformer.system.paths import PathLike
from fheformer.system.sharing import Shared

_KIND = "evaluation keys"
OTHER_RECIPE = "they were made for other encryption parameters"


class EvaluationKeys(Shared):
    """What a server needs of a client, from `Client.generate_keys`. They cannot decrypt.

    They fit any model with the same recipe whose rotations they cover.
    """

    _instead_of_pickling = "use save and load"

    def __init__(self, handle: _native.EvaluationKeys, recipe: Recipe, key_id: str) -> None:
        self.handle = handle
        self.recipe = recipe
        self.key_id = key_id  # names the secret key that they belong to

    def __repr__(self) -> str:
        size = format_size(self.nbytes)
        return f"EvaluationKeys(key_id={self.key_id!r}, {len(self.specs)} keys, {size})"

    @property
    def specs(self) -> list[KeySpec]:
        return self.handle.specs()

    @property
    def nbytes(self) -> int:
        """Their size in a file, less its header."""
        return sum(map(native_parameters(self.recipe).key_bytes, self.specs))

    @property
    def described(self) -> KeyFile:
        return KeyFile(self.key_id, self.recipe, self.specs)

    def blobs(self) -> Iterator[bytes]:
        """Yield each key as a file has it."""
        context = make_context(self.recipe, None)
        return (self.handle.export_key(context, spec) for spec in self.specs)

    def save(self, path: PathLike) -> None:
        """Write the keys, to be sent to a server.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        specs = self.specs
        fields = {"recipe": asdict(self.recipe), "specs": specs}
        header = Header(_KIND, recipe_hash(self.recipe), self.key_id, fields=fields)
        sizes = list(map(native_parameters(self.recipe).key_bytes, specs))
        container.write(path, header, sizes, self.blobs())

    @classmethod
    def load(cls, path: PathLike, name: str | None = None) -> EvaluationKeys:
        """Read keys that `save` wrote.

        Args:
            path: Their file.
            name: What errors call the file, in place of its path.

        Returns:
            The keys.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        described = KeyFile.read(path, name)
        with container.read(path, _KIND, name) as (_, blobs):
            arriving = ArrivingKeys(described, None)
            for blob in blobs:
                arriving.add(blob)
            return arriving.finish()


class ArrivingKeys:
    """Keys that come one at a time, in the order of their specs. A bad one raises ValueError."""

    def __init__(self, described: KeyFile, threads: int | None) -> None:
        chain = native_parameters(described.recipe)
        limbs = sum(map(chain.key_limbs, described.specs))
        require_memory(8 * chain.degree * limbs, "loading the keys")
        self._described, self._awaited = described, described.specs[::-1]
        self._context = make_context(described.recipe, threads)
        self._handle = _native.EvaluationKeys(chain)

    def add(self, blob: bytes) -> None:
        self._handle.import_key(self._context, self._awaited.pop(), blob)

    def finish(self) -> EvaluationKeys:
        if self._awaited:
            raise ValueError("some keys are missing")
        return EvaluationKeys(self._handle, self._described.recipe, self._described.key_id)


@dataclass(frozen=True)
class KeyFile:
    """What a file of evaluation keys says of itself. Reading that takes no time."""

    key_id: str
    recipe: Recipe
    specs: list[KeySpec]

    @classmethod
    def read(cls, path: PathLike, name: str | None = None, verify: bool = False) -> KeyFile:
        with container.outline(path, _KIND, name, verify) as (header, sizes, _):
            fields = upgraded_fields(header)
            recipe = recipe_from_json(fields["recipe"])
            specs = parse(list[KeySpec], fields["specs"])
            if sizes != list(map(native_parameters(recipe).key_bytes, specs)):
                raise ValueError("its keys have the wrong sizes")
            return cls(str(header.key_id), recipe, specs)

    @staticmethod
    def blobs(path: PathLike, name: str | None = None) -> Iterator[bytes]:
        """Yield each key. Only after the last is a wrong checksum found."""
        with container.read(path, _KIND, name) as (_, blobs):
            yield from blobs

    def fits(self, info: ModelInfo) -> bool:
        return self.misfit(info) is None

    def misfit(self, info: ModelInfo) -> str | None:
        """Say why these keys do not serve that model."""
        if self.recipe != info.recipe:
            return OTHER_RECIPE
        needed = info.forecast.key_specs
        if covers(self.specs, needed):
            return None
        lacking = sum(not covers(self.specs, [spec]) for spec in needed)
        return f"{lacking} of the {len(needed)} keys that the model needs are missing or too short"

    def require_fit(self, info: ModelInfo) -> None:
        if (reason := self.misfit(info)) is not None:
            raise FormatError(
                f"the evaluation keys do not fit this model, since {reason}: make the keys again, "
                "with `fheformer keygen` on this model's folder, or convert it with `like`"
            )
