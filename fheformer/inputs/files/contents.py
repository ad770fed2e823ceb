"""A file's bytes, and the lines that they spell in its encoding."""

from __future__ import annotations

import io
import json
from contextlib import suppress
from pathlib import Path

import chardetng_py

from fheformer.errors import InputError

# The detector takes a region as a top-level domain. Without one, it reads a lone £ as Polish Ł.
_WESTERN = b"uk"
# It gives the web's names, under which Python has narrower encodings or none.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "windows-874": "cp874"}
_RESAVE = "save it as UTF-8 text (in Excel, CSV UTF-8), or as .xlsx"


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
    text = _decode(path, data).removesuffix("\x1a")  # the end-of-file mark of old Windows tools
    lines = list(io.StringIO(text, newline=None))
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(
                f"{path} is not a text file, since line {number} holds a NUL: {_RESAVE}"
            )
    return lines


def without_fence(lines: list[str]) -> list[str]:
    """Blank the lines of backticks that come with a file copied from a chat or a README."""
    fences = [n for n, line in enumerate(lines) if line.startswith("```")]
    if len(fences) != 2 or any(map(str.strip, lines[: fences[0]] + lines[fences[1] + 1 :])):
        return lines
    return ["\n" if n in fences else line for n, line in enumerate(lines)]


def _decode(path: Path, data: bytes) -> str:
    unicode = json.detect_encoding(data)  # UTF-8, unless the first bytes say otherwise
    try:
        return data.decode(unicode)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if unicode == "utf-8" and not _is_mostly_utf8(data):
        guess = chardetng_py.detect(data, tld=_WESTERN)
        with suppress(UnicodeDecodeError):
            return data.decode(_CODECS.get(guess, guess))
    raise InputError(
        f"line {line} of {path} is not UTF-8, and no other encoding fits the file: {_RESAVE}"
    )


def _is_mostly_utf8(data: bytes) -> bool:
    """Read in a code page because of one stray byte, all of its other accents would be garbled."""
    whole = len(data.decode("utf-8", "ignore"))
    broken = len(data.decode("utf-8", "replace")) - whole
    return whole - len(data.decode("ascii", "ignore")) >= broken
