"""The one file format of models, keys and ciphertexts. docs/formats.md lays it out.

A file is written under another name and moved into place. It is read as a stream, and nothing in
it counts until its last checksum has matched.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from fheformer.errors import FormatError, InputError

PathLike: TypeAlias = "str | os.PathLike[str]"

FORMAT_VERSION = 1
_MAGIC = b"\x89FHEFRM\n"
_PREFIX = struct.Struct("<8sIII")  # magic, version, the header's length and its CRC-32
_MAX_HEADER = 1 << 28
_DIGEST_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Header:
    """An id that does not apply to the kind is None."""

    kind: str
    parameter_hash: str
    key_id: str | None = None
    model_id: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)


def user_path(path: PathLike) -> Path:
    """Expand a leading ~ as a shell would. Path.expanduser raises on an unknown user."""
    return Path(os.path.expanduser(path))


@contextmanager
def atomic_file(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace `path` once they are all on disk."""
    target = user_path(path)
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {target}: {error.strerror}; choose another path, or free some space"
        ) from error


def write(
    path: PathLike, header: Header, sizes: Sequence[int], blobs: Iterable[bytes], mode: int = 0o666
) -> None:
    """`blobs` may be made one at a time, which is why their sizes come separately."""
    text = json.dumps({**asdict(header), "sizes": list(sizes)}, allow_nan=False).encode()
    start = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text), zlib.crc32(text)) + text
    digest = hashlib.sha256(start)
    with atomic_file(path, mode) as stream:
        stream.write(start)
        for size, blob in zip(sizes, blobs, strict=True):
            if len(blob) != size:
                raise ValueError(f"a part of {path} has {len(blob)} bytes, not {size}")
            digest.update(blob)
            stream.write(blob)
        stream.write(digest.digest())


@contextmanager
def read(path: PathLike, kind: str) -> Iterator[tuple[Header, Iterator[bytes]]]:
    """Yield the header and the blobs. Any failure to interpret them becomes a FormatError."""
    try:
        with open(user_path(path), "rb") as stream:
            header, sizes, digest = _read_header(stream, path, kind)

            def stream_blobs() -> Iterator[bytes]:
                for size in sizes:
                    blob = stream.read(size)
                    digest.update(blob)
                    yield blob

            blobs = stream_blobs()
            yield header, blobs
            if next(blobs, None) is not None or stream.read() != digest.digest():
                raise ValueError("its checksum does not match")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RuntimeError,
    ) as error:
        cause = str(error).partition("\n")[0][:200]
        raise FormatError(f"{path} is damaged ({cause}): copy or make it again") from error


def _read_header(stream: BinaryIO, path: PathLike, kind: str) -> tuple[Header, list[int], Any]:
    prefix, total = stream.read(_PREFIX.size), os.fstat(stream.fileno()).st_size
    if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
        raise FormatError(f"{path} is not a fheformer file: give the path of the {kind}")
    _, version, length, crc = _PREFIX.unpack(prefix)
    if version != FORMAT_VERSION:
        raise FormatError(
            f"{path} has format version {version}, and this fheformer reads version "
            f"{FORMAT_VERSION}: upgrade fheformer"
        )
    if length > min(total, _MAX_HEADER) or zlib.crc32(text := stream.read(length)) != crc:
        raise ValueError("its header is cut short or altered")
    entries = json.loads(text)
    sizes = entries.pop("sizes")
    header = Header(**entries)
    if header.kind != kind:
        raise FormatError(f"{path} holds the {header.kind!s:.40}: give the path of the {kind}")
    if not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise ValueError("a size is not a count of bytes")
    if (expected := len(prefix) + length + sum(sizes) + _DIGEST_SIZE) != total:
        raise ValueError(f"it has {total} bytes of {expected}")
    return header, sizes, hashlib.sha256(prefix + text)
