"""What travels between client and server: ciphertexts, and the ids that say whose they are."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, islice
from typing import ClassVar, TypeVar

from fheformer.errors import FormatError
from fheformer.ir.schema import Count, parse
from fheformer.storage import container
from fheformer.storage.container import Header
from fheformer.storage.ids import ID_DIGITS, Id, is_id
from fheformer.storage.model_info import ModelInfo
from fheformer.system.memory import require_memory
from fheformer.system.paths import PathLike, file_size

MOST_INPUTS = 4096  # in one message, which keeps its header short

_Kind = TypeVar("_Kind", bound="Message")


@dataclass(frozen=True)
class Turn:
    """A place in a conversation with a decoder. Turn 0 brings the prompt."""

    conversation: Id
    number: Count
    picks: bool  # the server picks a token for each group of ciphertexts, and sends no logits


@dataclass
class Message:
    """Ciphertexts with the ids of their key and their model."""

    kind: ClassVar[str]

    parameter_hash: str
    key_id: str
    model_id: str
    ciphertexts: list[list[bytes]] = field(repr=False)  # by batch
    inputs: int = 0  # in all the batches; by default, one in each
    turn: Turn | None = None

    def __post_init__(self) -> None:
        self.inputs = self.inputs or len(self.ciphertexts)

    @property
    def nbytes(self) -> int:
        """Its size in a file, less the header."""
        return sum(len(blob) for group in self.ciphertexts for blob in group)

    def save(self, path: PathLike) -> None:
        """Write the message, to be sent to the other side.

        Args:
            path: The file to write. It appears only once it is whole.

        Raises:
            InputError: The file cannot be written.
        """
        with container.atomic_file(path) as stream:
            stream.writelines(self.encode())

    def encode(self) -> Iterator[bytes]:
        """Yield its file in parts, of which the last is the checksum."""
        header = self.header([len(group) for group in self.ciphertexts])
        blobs = [blob for group in self.ciphertexts for blob in group]
        return container.encode(header, [len(blob) for blob in blobs], blobs)

    @classmethod
    def load(cls: type[_Kind], path: PathLike, name: str | None = None) -> _Kind:
        """Read a message that `save` wrote.

        Args:
            path: Its file.
            name: What errors call the file, in place of its path.

        Returns:
            The message.

        Raises:
            FormatError: The file is damaged, or is of another kind.
        """
        require_memory(file_size(path), f"reading {name or path}")
        with container.read(path, cls.kind, name) as (header, blobs):
            message = cls.without_ciphertexts(header)
            message.ciphertexts = [list(islice(blobs, count)) for count in header.fields["counts"]]
            if not all(message.ciphertexts):
                raise ValueError("a batch has no ciphertexts")
            return message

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

    def header(self, counts: list[int]) -> Header:
        fields: dict[str, object] = {"counts": counts, "inputs": self.inputs}
        if self.turn is not None:
            fields["turn"] = asdict(self.turn)
        return Header(self.kind, self.parameter_hash, self.key_id, self.model_id, fields)

    @classmethod
    def without_ciphertexts(cls: type[_Kind], header: Header) -> _Kind:
        """Return the message with its batches, all of them empty."""
        counts, inputs = parse(list[Count], header.fields["counts"]), header.fields["inputs"]
        if not min(counts, default=0):
            raise ValueError("a batch has no ciphertexts")
        if not len(counts) <= parse(int, inputs) <= MOST_INPUTS:
            raise ValueError("it misstates its number of inputs")
        ids = header.parameter_hash, str(header.key_id), str(header.model_id)
        turn = None if header.fields.get("turn") is None else parse(Turn, header.fields["turn"])
        return cls(*ids, [[] for _ in counts], inputs, turn)


class Request(Message):
    """Encrypted inputs. Its size depends on their number, and never on their text."""

    kind = "request"

    @property
    def digest(self) -> str:
        """What its job and its response name it by: the start of its file's checksum.

        Encryption is randomised, so no two requests share one.
        """
        return _digest(self.encode())

    def require_batches(self, batch_size: int) -> None:
        count = len(self.ciphertexts)
        if not (count - 1) * batch_size < self.inputs <= count * batch_size:
            raise FormatError(
                f"the request is damaged ({self.inputs} inputs do not make {count} batches of "
                f"{batch_size}): encrypt again"
            )

    def require_sizes(self, nbytes: int, info: ModelInfo) -> None:
        """Raise ValueError unless a request for that model has `nbytes` in such batches."""
        count, forecast = len(self.ciphertexts), info.forecast
        prompts = count if self.turn is None else int(self.turn.number == 0)
        steps = count - prompts
        if nbytes != prompts * forecast.request_bytes + steps * forecast.step_request_bytes:
            raise ValueError("its ciphertexts have the wrong sizes")

    def require_turn(self, max_length: int) -> None:
        """Only picks come several to a turn, and no conversation outlasts its cache."""
        turn, count = self.turn, len(self.ciphertexts)
        if turn and (turn.number + count > max_length or (count > 1 and not turn.picks)):
            raise FormatError("the request is damaged (it asks for too many tokens): encrypt again")


@dataclass
class Response(Message):
    """Encrypted answers, each with the value that says whether its input was in range."""

    kind = "response"

    request_digest: str | None = None  # None in a response from version 0.1

    @classmethod
    def to(cls, request: Request, ciphertexts: list[list[bytes]]) -> Response:
        ids = request.parameter_hash, request.key_id, request.model_id
        return cls(*ids, ciphertexts, request.inputs, request.turn, request.digest)

    @classmethod
    def write(
        cls, path: PathLike, request: RequestFile, sizes: list[list[int]], blobs: Iterable[bytes]
    ) -> None:
        """Save the response to `request` as its ciphertexts come. `sizes` are theirs, by batch."""
        response = replace(cls.to(request.outline, []), request_digest=request.digest)
        header = response.header(list(map(len, sizes)))
        container.write(path, header, list(chain.from_iterable(sizes)), blobs)

    def require_answer_to(self, request: Request | RequestFile) -> None:
        """This catches a mix-up. A server that lies can name any request."""
        if not isinstance(request, Request | RequestFile):
            raise FormatError(f"expected a Request, but got {type(request).__name__}")
        if self.request_digest is None:
            raise FormatError(
                "the response comes from fheformer 0.1, and does not say which request it answers: "
                "upgrade the server and evaluate again, or decrypt it without the request"
            )
        asked = request.outline if isinstance(request, RequestFile) else request
        same_shape = (self.inputs, self.turn) == (asked.inputs, asked.turn)
        if not (same_shape and self.request_digest == request.digest):
            raise FormatError(
                "the response answers another request: give the response to this one, or evaluate "
                "it again"
            )

    def header(self, counts: list[int]) -> Header:
        header = super().header(counts)
        if self.request_digest is not None:
            header.fields["request"] = self.request_digest
        return header

    @classmethod
    def without_ciphertexts(cls, header: Header) -> Response:
        digest = header.fields.get("request")
        if digest is not None and not is_id(digest):
            raise ValueError("its request's digest is malformed")
        return replace(super().without_ciphertexts(header), request_digest=digest)


class RequestFile:
    """A request that is checked whole, and then read a batch at a time."""

    def __init__(self, path: PathLike) -> None:
        with container.outline(path, Request.kind, verify=True) as found:
            self._path, self._header = path, found.header
            self.outline = Request.without_ciphertexts(found.header)
            self._sizes = found.sizes
            if sum(found.header.fields["counts"]) != len(found.sizes):
                raise ValueError("it misstates its number of ciphertexts")

    @property
    def digest(self) -> str:
        header = self.outline.header(self._header.fields["counts"])  # as `encode` writes it
        return _digest(container.encode(header, self._sizes, chain.from_iterable(self.batches())))

    def batches(self) -> Iterator[list[bytes]]:
        with container.read(self._path, Request.kind) as (header, blobs):
            if header != self._header:
                raise ValueError("it changed while it was read")
            yield from (list(islice(blobs, count)) for count in header.fields["counts"])


def _digest(parts: Iterable[bytes]) -> str:
    (checksum,) = deque(parts, maxlen=1)
    return checksum.hex()[:ID_DIGITS]
