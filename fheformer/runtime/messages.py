"""What travels between client and server: ciphertexts, and the ids that say whose they are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, TypeVar

from fheformer.errors import FormatError
from fheformer.runtime import container
from fheformer.runtime.container import Header, PathLike
from fheformer.runtime.memory import require_memory

MOST_INPUTS = 4096  # in one message, which keeps its header short

_Kind = TypeVar("_Kind", bound="Message")


@dataclass
class Message:
    kind: ClassVar[str]

    parameter_hash: str
    key_id: str
    model_id: str
    ciphertexts: list[list[bytes]] = field(repr=False)  # by batch
    inputs: int = 0  # in all the batches; by default, one in each

    def __post_init__(self) -> None:
        self.inputs = self.inputs or len(self.ciphertexts)

    @property
    def nbytes(self) -> int:
        """Its size in a file, less the header."""
        return sum(len(blob) for group in self.ciphertexts for blob in group)

    def save(self, path: PathLike) -> None:
        with container.atomic_file(path) as stream:
            stream.writelines(self.encode())

    def encode(self) -> Iterator[bytes]:
        """Yield its file in parts, of which the last is the checksum."""
        fields = {"counts": [len(group) for group in self.ciphertexts], "inputs": self.inputs}
        header = Header(self.kind, self.parameter_hash, self.key_id, self.model_id, fields)
        blobs = [blob for group in self.ciphertexts for blob in group]
        return container.encode(header, [len(blob) for blob in blobs], blobs)

    @classmethod
    def load(cls: type[_Kind], path: PathLike, name: str | None = None) -> _Kind:
        """`name` stands for the path in errors."""
        require_memory(container.file_size(path), f"reading {name or path}")
        with container.read(path, cls.kind, name) as (header, blobs):
            groups = [list(islice(blobs, count)) for count in header.fields["counts"]]
            if not groups or not all(groups):
                raise ValueError("a batch has no ciphertexts")
            inputs = header.fields.get("inputs", len(groups))
            if type(inputs) is not int or not len(groups) <= inputs <= MOST_INPUTS:
                raise ValueError("it misstates its number of inputs")
            ids = header.parameter_hash, str(header.key_id), str(header.model_id)
            return cls(*ids, groups, inputs)

    @classmethod
    def require(cls, message: object, model_id: str, key_id: str) -> None:
        """Refuse anything but this kind of message, for this model and key."""
        if not isinstance(message, cls):
            raise FormatError(f"expected a {cls.__name__}, but got {type(message).__name__}")
        cls.require_model(message.model_id, model_id)
        if message.key_id != key_id:
            raise FormatError(
                f"the {cls.kind} was made under another secret key: use the keys of the client "
                "that encrypted it"
            )

    @classmethod
    def require_model(cls, found: str | None, model_id: str) -> None:
        if found != model_id:
            raise FormatError(
                f"the {cls.kind} was made for another model: use the client and server folders of "
                "one conversion"
            )


class Request(Message):
    """Encrypted inputs. Its size depends on their number, and never on their text."""

    kind = "request"


class Response(Message):
    """Encrypted outputs and their health values."""

    kind = "response"
