"""The packages that `fheformer` installs and `fheformer-runtime` leaves out."""

from __future__ import annotations

from importlib.util import find_spec

from fheformer.errors import MissingPackageError


def require_converter(purpose: str) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise MissingPackageError(
            f"{purpose} needs PyTorch and Transformers, which fheformer-runtime leaves out: run "
            "`pip install fheformer`, or give a model that was converted elsewhere"
        )


def require_package(name: str, purpose: str) -> None:
    if not find_spec(name):
        raise MissingPackageError(f"{purpose} needs {name}: run `pip install {name}`")
