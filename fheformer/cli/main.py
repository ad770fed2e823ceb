"""The `fheformer` command: errors become messages and exit codes here."""

from __future__ import annotations

import errno
import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from fheformer import commands
from fheformer.cli.arguments import make_parser
from fheformer.cli.flags import flags_in_logs, with_flags
from fheformer.cli.render.reports import render
from fheformer.errors import FHEFormerError, InputError, first_line
from fheformer.inputs.images import as_images
from fheformer.inputs.texts import as_list
from fheformer.storage.container import check_writable

_FAILED, _OUT_OF_RANGE, _INTERRUPTED = 1, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(argv)
    except FHEFormerError as error:
        return _fail(with_flags(str(error)))
    except MemoryError:
        return _fail("out of memory: close other programs, or use a smaller model or --max-length")
    except OSError as error:
        return _fail(_explain(error))
    except KeyboardInterrupt:
        _say("\nfheformer: interrupted")
        # Half-written files are already gone, and an orderly exit with torch takes two seconds.
        os._exit(_INTERRUPTED)


def _run(argv: Sequence[str] | None) -> int:
    try:
        with redirect_stdout(io.StringIO()) as shown:  # argparse hides a failure to write
            options = vars(make_parser().parse_args(argv))
    except SystemExit:
        if not _write(shown.getvalue()):
            return _FAILED
        raise
    command, as_json = options.pop("command"), options.pop("json")
    # Whatever a library prints must not spoil the JSON.
    with redirect_stdout(sys.stderr), flags_in_logs():
        report = _call(command, options)
    report["notes"] = list(map(with_flags, report["notes"]))
    if fault := report.get("comparison", {}).get("first_wrong"):
        fault["advice"] = with_flags(fault["advice"])
    if not _write((json.dumps(report) if as_json else render(command, report)) + "\n"):
        return _FAILED
    flagged = any(each.get("status", "ok") != "ok" for each in [report, *report.get("results", ())])
    flagged |= "output" in report and bool(report.get("flagged") or report.get("spoiled"))
    return _OUT_OF_RANGE if flagged else 0


def _call(command: str, options: dict[str, Any]) -> dict[str, Any]:
    if command not in ("score", "search") and ("text" in options or "input" in options):
        text, pair, path = (options.pop(name, None) for name in ("text", "text_pair", "input"))
        if path is not None and pair is not None:
            raise InputError(
                "--text-pair goes with --text: in a file, use a text_pair column or --pair-column"
            )
        if path is not None and options.get("profile") is not None:
            check_writable(options["profile"], [path], "profile")
        options["texts"] = as_list(text, pair) if path is None else Path(path)
    elif "images" in options:
        if "text_pair" in options:
            raise InputError("--text-pair goes with --text: leave it out")
        options["images"] = [image for given in options["images"] for image in as_images(given)]
    elif "text_pair" in options:
        raise InputError("--text-pair goes with --text: give both")
    report: dict[str, Any] = getattr(commands, command)(**options)
    return report


def _write(text: str) -> bool:
    """Return False if the reader has gone, as `head` does, which needs no message."""
    if sys.stdout is None or not text:  # a daemon's may be closed
        return True
    encoding = sys.stdout.encoding or "ascii"
    try:
        print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return False
        raise InputError(
            f"cannot write to standard output: {error.strerror or error}; free some space, or send "
            "it elsewhere"
        ) from error
    return True


def _explain(error: OSError) -> str:
    place = "" if error.filename is None else f" ({error.filename})"
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "free some space" if is_full else "check the paths, their permissions and the limits"
    return f"{error.strerror or first_line(error)}{place}: {remedy}, and run the command again"


def _fail(message: str) -> int:
    _say(f"fheformer: error: {message}")
    return _FAILED


def _say(line: str) -> None:
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python writes what is left in the buffer as it exits, and would fail again."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
