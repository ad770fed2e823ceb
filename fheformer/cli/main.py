"""The `fheformer` command: errors become messages and exit codes here."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from fheformer import commands
from fheformer.cli.arguments import make_parser
from fheformer.cli.render import render
from fheformer.errors import FHEFormerError, InputError
from fheformer.runtime.input_files import read_texts
from fheformer.runtime.storage.container import check_writable
from fheformer.runtime.texts import as_list

_FAILED, _OUT_OF_RANGE, _INTERRUPTED = 1, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(argv))
    command, as_json = options.pop("command"), options.pop("json")
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the JSON
            report = _call(command, options)
        text = json.dumps(report) if as_json else render(command, report)
        encoding = sys.stdout.encoding or "ascii"
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
    except FHEFormerError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory: close other programs, or use a smaller model or --max-length")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting fails too
        return _FAILED
    except KeyboardInterrupt:
        print("\nfheformer: interrupted", file=sys.stderr, flush=True)
        # Half-written files are already gone, and an orderly exit with torch takes two seconds.
        os._exit(_INTERRUPTED)
    flagged = any(each.get("status", "ok") != "ok" for each in report.get("results", [report]))
    return _OUT_OF_RANGE if flagged else 0


def _call(command: str, options: dict[str, Any]) -> dict[str, Any]:
    if "text" in options:
        text, pair, path = (options.pop(name) for name in ("text", "text_pair", "input"))
        if path is not None and pair is not None:
            raise InputError("--text-pair goes with --text: in a file, use a text_pair column")
        if path is not None and options.get("profile") is not None:
            check_writable(options["profile"], [path], "--profile")
        options["texts"] = as_list(text, pair) if path is None else read_texts(path)
    if command == "glue":
        del options["truncate"]
    report: dict[str, Any] = getattr(commands, command)(**options)
    return report


def _fail(message: str) -> int:
    print(f"fheformer: error: {message}", file=sys.stderr)
    return _FAILED
