"""Building the timers of compiled libraries in the user's cache, where their toolchains are."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from fheformer import _native
from fheformer.bench.peer import TIMERS, NotTimedError, Peer, call, cause
from fheformer.system.paths import cache_home

_POULPY_FEATURES = {"avx512-ifma": "ifma", "avx2": "avx2"}


def poulpy() -> Peer:
    """Poulpy picks its instructions when it is compiled, and gets the best that this CPU has."""
    feature = _POULPY_FEATURES.get(_native.available_kernels()[0])
    if feature is None or call(["rustup", "which", "--toolchain=nightly", "cargo"]).returncode:
        raise NotTimedError("Poulpy was not timed. It needs AVX2, and rustup's nightly Rust")
    command = ["cargo", "+nightly", "build", "--release", "--target-dir=target", "-F", feature]
    folder = _build("Poulpy", command, {"RUSTFLAGS": "-C target-cpu=native"})
    return Peer("Poulpy", [str(folder / "target/release/timer")], 14)


def lattigo() -> Peer:
    if shutil.which("go") is None:
        raise NotTimedError("Lattigo was not timed. It needs Go 1.24 or later")
    folder = _build("Lattigo", ["go", "build", "-mod=mod", "-o", "timer"], {})
    # Without a limit, Go lets its heap grow to twice the keys.
    return Peer("Lattigo", [str(folder / "timer")], 17, {"GOMAXPROCS": "1", "GOMEMLIMIT": "16GiB"})


def tfhe_rs() -> Peer:
    if call(["cargo", "--version"]).returncode:
        raise NotTimedError("TFHE-rs was not timed. It needs Rust's cargo")
    command = ["cargo", "build", "--release", "--target-dir=target"]
    folder = _build("TFHE-rs", command, {"RUSTFLAGS": "-C target-cpu=native"})
    return Peer("TFHE-rs", [str(folder / "target/release/timer")], 0, {"RAYON_NUM_THREADS": "1"})


def _build(name: str, command: list[str], environment: dict[str, str]) -> Path:
    folder = cache_home() / name.lower()
    print(f"Building {name}'s timer in {folder}", file=sys.stderr)
    try:
        shutil.copytree(TIMERS / name.lower(), folder, dirs_exist_ok=True)
    except OSError as error:
        raise NotTimedError(f"{name} was not timed: cannot write to {folder}") from error
    if (done := call(command, environment, folder)).returncode != 0:
        raise NotTimedError(f"{name}'s timer did not build in {folder}: {cause(done)}")
    return folder
