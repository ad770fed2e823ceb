"""The packages that `fheformer` installs and `fheformer-runtime` leaves out."""

from __future__ import annotations

import sys
from importlib.util import find_spec

from fheformer.errors import MissingPackageError


def require_converter(purpose: str) -> None:
    if not (_is_installed("torch") and _is_installed("transformers")):
        raise MissingPackageError(
            f"{purpose} needs PyTorch and Transformers, which fheformer-runtime leaves out: run "
            "`pip install fheformer`, or give a model that was converted elsewhere"
        )


def require_package(name: str, purpose: str) -> None:
    if not _is_installed(name):
        raise MissingPackageError(f"{purpose} needs {name}: run `pip install {name}`")


def _is_installed(name: str) -> bool:
    return bool(sys.modules.get(name) or find_spec(name))
