"""The one file format of models, keys and ciphertexts. docs/formats.md lays it out.

A file is written under another name and moved into place. It is read as a stream, and nothing in
it counts until its last checksum has matched.
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, BinaryIO, NamedTuple

from msgspec import Meta

from fheformer.errors import FHEFormerError, FormatError, InputError
from fheformer.ir.schema import Count, parse
from fheformer.system.drafts import drafted_file
from fheformer.system.paths import PathLike, user_path

FORMAT_VERSION = 3
# The other kinds have not changed since format 1, and are still written so.
_VERSIONS, _FIRST_VERSION = {"client model": 3, "server model": 2, "evaluation keys": 2}, 1
_MAGIC = b"\x89FHEFRM\n"
_PREFIX = struct.Struct("<8sIII")  # magic, version, the header's length and its CRC-32
SECRET_KIND = "secret key"
# A server's model lists its instructions in the header. No other kind has much to say there.
_MAX_PROGRAM_HEADER, MAX_HEADER = 1 << 28, 1 << 20
_ShortText = Annotated[str, Meta(max_length=128)]
_CHUNK = 1 << 20
_DIGEST_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Header:
    """An id that does not apply to the kind is None."""

    kind: str
    parameter_hash: _ShortText
    key_id: _ShortText | None = None
    model_id: _ShortText | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    version: int = field(default=FORMAT_VERSION, compare=False)  # of the file that it was read from


class Outline(NamedTuple):
    """A file without its blobs."""

    header: Header
    sizes: list[int]
    checksum: str


@contextmanager
def atomic_file(path: PathLike, mode: int = 0o666, force: bool = False) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace `path` once they are all on disk.

    A secret key cannot be made again, so only `force` replaces one.
    """
    with drafted_file(target := user_path(path), mode) as stream:
        yield stream
        if not force:
            _spare_secret_key(target)


def check_writable(
    path: PathLike, inputs: Iterable[PathLike] = (), keyword: str = "output"
) -> None:
    """Refuse an output before the work that would fill it."""
    target = user_path(path).absolute()
    _spare_secret_key(target)
    if any(os.path.realpath(user_path(other)) == os.path.realpath(target) for other in inputs):
        raise InputError(f"{path} is one of the inputs: choose another `{keyword}`")
    parent = next((folder for folder in target.parents if os.path.lexists(folder)), target)
    if os.path.isdir(target) or not os.path.isdir(parent) or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write a file at {path}: choose another path for `{keyword}`")


def _spare_secret_key(path: PathLike) -> None:
    """Raise InputError if `path` holds a secret key, even one that is damaged further on."""
    start = b""
    with suppress(OSError):
        if user_path(path).is_file():
            with open(user_path(path), "rb") as stream:
                start = stream.read(_PREFIX.size + 64)
    if start.startswith(_MAGIC) and json.dumps(SECRET_KIND).encode() in start:
        raise InputError(
            f"{path} holds a secret key, and what was encrypted under it would be lost: choose "
            "another path, or replace the key with `fheformer keygen --force`"
        )


def write(
    path: PathLike,
    header: Header,
    sizes: Sequence[int],
    blobs: Iterable[bytes],
    force: bool = False,
) -> None:
    """`blobs` may be made one at a time, which is why their sizes come separately."""
    with atomic_file(path, 0o600 if header.kind == SECRET_KIND else 0o666, force) as stream:
        stream.writelines(encode(header, sizes, blobs))


def encode(header: Header, sizes: Sequence[int], blobs: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a file in parts, of which the last is its checksum."""
    entries = {**asdict(header), "sizes": list(sizes)}
    del entries["version"]
    text = json.dumps(entries, allow_nan=False).encode()
    version = _VERSIONS.get(header.kind, _FIRST_VERSION)
    start = _PREFIX.pack(_MAGIC, version, len(text), zlib.crc32(text)) + text
    digest = hashlib.sha256(start)
    yield start
    for size, blob in zip(sizes, blobs, strict=True):
        if len(blob) != size:
            raise ValueError(f"a part of the {header.kind} has {len(blob)} bytes, not {size}")
        digest.update(blob)
        yield blob
    yield digest.digest()


@contextmanager
def read(
    path: PathLike, kind: str, name: str | None = None
) -> Iterator[tuple[Header, Iterator[bytes]]]:
    """Yield the header and the blobs. Any failure to interpret them becomes a FormatError.

    `name` stands for the path in errors.
    """
    with _opened(path, name or path) as stream:
        header, sizes, digest = _read_header(stream, name or path, kind)

        def stream_blobs() -> Iterator[bytes]:
            for size in sizes:
                blob = stream.read(size)
                digest.update(blob)
                yield blob

        blobs = stream_blobs()
        yield header, blobs
        if next(blobs, None) is not None or stream.read() != digest.digest():
            raise ValueError("its checksum does not match")


@contextmanager
def outline(
    path: PathLike, kind: str, name: str | None = None, verify: bool = False
) -> Iterator[Outline]:
    """As `read`, but with no blob in memory. Only `verify` compares the checksum."""
    with _opened(path, name or path) as stream:
        header, sizes, digest = _read_header(stream, name or path, kind)
        for start in range(0, total := sum(sizes) * verify, _CHUNK):
            digest.update(stream.read(min(_CHUNK, total - start)))
        stream.seek(-_DIGEST_SIZE, os.SEEK_END)
        if (stored := stream.read()) != digest.digest() and verify:
            raise ValueError("its checksum does not match")
        yield Outline(header, sizes, stored.hex())


@contextmanager
def _opened(path: PathLike, name: PathLike) -> Iterator[BinaryIO]:
    try:
        with open(user_path(path), "rb") as stream:
            yield stream
    except FHEFormerError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the path") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RuntimeError,
    ) as error:
        cause = str(error).partition("\n")[0][:200]
        raise FormatError(f"{name} is damaged ({cause}): copy or make it again") from error


def _read_header(stream: BinaryIO, path: PathLike, kind: str) -> tuple[Header, list[int], Any]:
    prefix, total = stream.read(_PREFIX.size), os.fstat(stream.fileno()).st_size
    if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
        raise FormatError(f"{path} is not a fheformer file: give the path of the {kind}")
    _, version, length, crc = _PREFIX.unpack(prefix)
    if not _FIRST_VERSION <= version <= FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {version}, and this fheformer reads up to "
            f"{FORMAT_VERSION}: upgrade fheformer"
        )
    longest = _MAX_PROGRAM_HEADER if kind.endswith("model") else MAX_HEADER
    if longest < length <= total:
        raise FormatError(f"{path} has too long a header for the {kind}: check the path")
    if length > total or zlib.crc32(text := stream.read(length)) != crc:
        raise ValueError("its header is cut short or altered")
    entries = json.loads(text)
    sizes = parse(list[Count], entries.pop("sizes"))
    header = parse(Header, {**entries, "version": version})
    if header.kind != kind:
        raise FormatError(f"{path} holds the {header.kind!s:.40}: give the path of the {kind}")
    if (expected := len(prefix) + length + sum(sizes) + _DIGEST_SIZE) != total:
        raise ValueError(f"it has {total} bytes of {expected}")
    return header, sizes, hashlib.sha256(prefix + text)
