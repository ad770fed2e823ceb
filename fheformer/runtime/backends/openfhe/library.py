"""Loading OpenFHE-Python, whose wheel claims every Python but holds one binary."""

from __future__ import annotations

import os
import platform
from importlib import import_module
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from fheformer.errors import BackendError

REQUIREMENT = "openfhe==1.6.1.0.22.4"


def load(threads: int) -> Any:
    """OpenFHE reads its number of threads once, so the first call in a process decides it."""
    try:
        with (
            patch.dict(os.environ, OMP_NUM_THREADS=str(threads)),
            threadpool_limits(threads, "openmp"),  # torch may have started OpenMP already
        ):
            return import_module("openfhe")
    except ImportError as error:
        here = f"{platform.python_implementation()} {platform.python_version()}"
        raise BackendError(
            f"`backend='openfhe'` needs CPython 3.10 on x86-64 Linux, and this is {here} on "
            f"{platform.machine()} {platform.system()}, where OpenFHE does not load ({error}): "
            "run `pip install 'fheformer[openfhe]'` in such a Python, or use `backend='native'`"
        ) from error
