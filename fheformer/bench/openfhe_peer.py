"""Finding a Python in which OpenFHE-Python loads.

Its wheel claims every Python but holds one binary, for CPython 3.10 on x86-64 Linux.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from fheformer.bench.peer import TIMERS, NotTimedError, Peer, call
from fheformer.errors import InputError
from fheformer.runtime.backends.openfhe.library import REQUIREMENT
from fheformer.system.paths import cache_home

_NAME = "OpenFHE-Python"


def check_python(python: str) -> None:
    if not _is_python_310(python) and not _loads(python):
        raise InputError(f"`peer_python={python}` is not a Python 3.10: give the path of one")


def openfhe(python: str | None, installs: bool) -> Peer:
    """Use an installed OpenFHE, or one that this `installs` in the cache for a Python 3.10."""
    packages = str(cache_home() / "openfhe")
    for candidate in [python] if python else _pythons():
        if _loads(candidate):
            return _peer(candidate)
        if not _is_python_310(candidate):
            continue
        if installs and not _loads(candidate, packages):
            print(f"Installing {REQUIREMENT} into {packages}", file=sys.stderr)
            call([candidate, "-m", "pip", "install", "-U", "--target", packages, REQUIREMENT])
        if _loads(candidate, packages):
            return _peer(candidate, packages)
    raise NotTimedError(
        f"{_NAME} was not timed. It needs {REQUIREMENT} in CPython 3.10 on x86-64 Linux, where "
        "`peers=openfhe` installs it, and which `peer_python` can name"
    )


def _peer(python: str, packages: str = "") -> Peer:
    command = [python, str(TIMERS / "openfhe_timings.py")]
    return Peer(_NAME, command, 12, {"OMP_NUM_THREADS": "1", "PYTHONPATH": packages})


def _loads(python: str, packages: str = "") -> bool:
    return call([python, "-c", "import openfhe"], {"PYTHONPATH": packages}).returncode == 0


def _is_python_310(python: str) -> bool:
    check = "import sys; sys.exit(sys.version_info[:2] != (3, 10))"
    return call([python, "-c", check]).returncode == 0


def _pythons() -> Iterator[str]:
    yield sys.executable
    if found := shutil.which("python3.10"):
        yield found
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, pyenv.glob("versions/3.10*/bin/python"))
    yield from map(str, Path.home().glob(".local/share/uv/python/cpython-3.10*/bin/python"))
