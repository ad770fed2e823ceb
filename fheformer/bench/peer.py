"""Finding a Python in which OpenFHE-Python loads, and timing it there.

Its wheel claims every Python but holds one binary, for CPython 3.10 on x86-64 Linux.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fheformer.errors import FHEFormerError, InputError, MemoryLimitError
from fheformer.runtime.memory import require_memory
from fheformer.runtime.openfhe_backend.library import REQUIREMENT

PEER = "OpenFHE-Python"
_SCRIPT = Path(__file__).with_name("openfhe_timings.py")
_BOOTSTRAP_BYTES = 12 << 30


class PeerUnavailableError(FHEFormerError):
    """The benchmark goes on without the peer."""


@dataclass(frozen=True)
class Peer:
    python: str
    packages: Path | None = None  # where OpenFHE is, if not in that Python's own environment

    def time(self, name: str) -> float:
        if name == "bootstrap":
            try:
                require_memory(_BOOTSTRAP_BYTES, "it")
            except MemoryLimitError as error:
                raise PeerUnavailableError(f"{PEER}'s bootstrap needs 12 GiB free") from error
        print(f"Timing {PEER}: {name}", file=sys.stderr)
        done = self.run(str(_SCRIPT), name)
        if done.returncode != 0:
            cause = (done.stderr.strip().splitlines() or [f"exit code {done.returncode}"])[-1]
            raise PeerUnavailableError(f"{PEER}'s {name} failed: {cause}")
        return float(done.stdout.split()[-1])

    def loads(self) -> bool:
        return self.run("-c", "import openfhe").returncode == 0

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(self.packages or "")}
        command = [self.python, *arguments]
        try:
            return subprocess.run(command, env=environment, capture_output=True, text=True)
        except OSError as error:
            return subprocess.CompletedProcess(command, 127, "", str(error))


def find_peer(python: str | None) -> Peer:
    """Use an installed OpenFHE, or install one into the user's cache for a Python 3.10."""
    if python is not None and not _is_python_310(python) and not Peer(python).loads():
        raise InputError(f"--peer-python {python} is not a Python 3.10: give the path of one")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fheformer/openfhe"
    for candidate in [python] if python else _pythons():
        if Peer(candidate).loads():
            return Peer(candidate)
        if not _is_python_310(candidate):
            continue
        peer = Peer(candidate, cache)
        if not peer.loads():
            print(f"Installing {REQUIREMENT} into {cache}", file=sys.stderr)
            peer.run("-m", "pip", "install", "--upgrade", "--target", str(cache), REQUIREMENT)
        if peer.loads():
            return peer
    raise PeerUnavailableError(
        f"{PEER} was not timed. It needs CPython 3.10 on x86-64 Linux: install {REQUIREMENT} "
        "there, and pass --peer-python"
    )


def _is_python_310(python: str) -> bool:
    return (
        Peer(python).run("-c", "import sys; sys.exit(sys.version_info[:2] != (3, 10))").returncode
        == 0
    )


def _pythons() -> Iterator[str]:
    yield sys.executable
    if found := shutil.which("python3.10"):
        yield found
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, pyenv.glob("versions/3.10*/bin/python"))
    yield from map(str, Path.home().glob(".local/share/uv/python/cpython-3.10*/bin/python"))
