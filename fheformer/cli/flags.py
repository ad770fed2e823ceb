"""The library's messages name Python's keywords. On the command line, they name its flags."""

from __future__ import annotations

import re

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
