"""A file's bytes, and the lines that they spell in its encoding."""

from __future__ import annotations

import codecs
import io
from pathlib import Path

from fheformer.errors import InputError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with open(path, "rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    if len(data) > limit:
        raise InputError(f"{path} is over {limit >> 20} MiB: split it into smaller files")
    return data


def split_lines(path: Path, data: bytes) -> list[str]:
    """Each line ends in LF, whatever it ended in. Unicode's other separators stay in the text."""
    encoding = next(
        (name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig"
    )
    try:
        data.decode(encoding)  # all at once, so that an error has its place in the file
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} of {path} is not UTF-8: save it as UTF-8 text") from error
    lines = list(io.TextIOWrapper(io.BytesIO(data), encoding, newline=None))
    for number, text in enumerate(lines, 1):
        if "\0" in text:
            raise InputError(
                f"{path} is not a text file, since line {number} holds a NUL: save it as UTF-8 text"
            )
    if lines:
        lines[-1] = lines[-1].removesuffix("\x1a")  # the end-of-file mark of old Windows tools
    return lines
