"""The `openfhe` back end: a converted model's own program, on OpenFHE's keys and bootstrapping."""

from fheformer.runtime.openfhe_backend.session import Session

__all__ = ["Session"]
