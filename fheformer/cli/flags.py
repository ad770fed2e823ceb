"""The library's messages name Python's keywords. On the command line, they name its flags."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fheformer.cli.arguments import flags_by_keyword

# `name`, `name=True`, `name='value'` or `name=value`.
_KEYWORD = re.compile(r"`(?P<name>[a-z_]+)(?:=(?:True|'?(?P<value>[^`]*?)'?))?`")


def with_flags(message: str) -> str:
    flags = flags_by_keyword()

    def flag(found: re.Match[str]) -> str:
        if found["name"] not in flags:
            return found[0]
        return " ".join(filter(None, (flags[found["name"]], found["value"])))

    return _KEYWORD.sub(flag, message)


@contextmanager
def flags_in_logs() -> Iterator[None]:
    make = logging.getLogRecordFactory()

    def record(name: str, *args: Any, **options: Any) -> logging.LogRecord:
        made = make(name, *args, **options)
        if str(name).startswith("fheformer"):
            made.msg, made.args = with_flags(made.getMessage()), ()
        return made

    logging.setLogRecordFactory(record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make)
