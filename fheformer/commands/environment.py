"""What a bug report needs to say about a machine. It has no path, host name or token."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from fheformer import __version__, _native
from fheformer.ir.native import choose_threads
from fheformer.storage.container import FORMAT_VERSION
from fheformer.system.memory import free_memory

_PACKAGES = ("torch", "transformers", "tokenizers", "huggingface-hub", "numpy", "scipy")
_EXTRAS = ("openfhe", "ray")
_VARIABLES = ("FHEFORMER_KERNEL", "FHEFORMER_DEVICE_MEMORY", "HF_HUB_OFFLINE", "OMP_NUM_THREADS")


def env() -> dict[str, Any]:
    """Describe the versions and the machine, for a bug report.

    Returns:
        A report with no path, host name or token. The fastest of its `kernels` comes first.
    """
    variables = {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)}
    return {
        "version": __version__,
        "format": FORMAT_VERSION,
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": platform.platform(),
        "processor": _processor(),
        "kernels": _native.available_kernels(),
        "threads": choose_threads(None),
        "memory_bytes": psutil.virtual_memory().total,
        "free_memory_bytes": free_memory(),
        "packages": {name: _version(name) for name in _PACKAGES + _EXTRAS},
        **({"variables": variables} if variables else {}),
        "notes": [],
    }


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
