"""The errors that fheformer raises on purpose. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class FHEFormerError(Exception):
    """Base of every error that the command line prints without a traceback."""


class CheckpointError(FHEFormerError):
    """The checkpoint cannot be found or read, or lacks weights that the task needs."""


class UnsupportedModelError(FHEFormerError):
    """The model uses operations that cannot be converted."""


class ConversionError(FHEFormerError):
    """No program meets the tolerance, or the options ask for the impossible."""


class InputError(FHEFormerError, ValueError):
    """A text, an input file or an argument is not usable."""


class FormatError(FHEFormerError):
    """A stored model, key or ciphertext is damaged, of the wrong kind, or made for another."""


class RecipeError(FormatError):
    """The recipe of a model or of keys is malformed, or past a security limit."""

    def __str__(self) -> str:
        return f"the recipe is refused, since {self.args[0]}: convert the model and make keys again"


class BackendError(FHEFormerError):
    """The chosen back end cannot run here, or cannot run this model."""


class DeviceError(FHEFormerError):
    """The GPU that was asked for is missing, has failed, or is too small."""


class MemoryLimitError(FHEFormerError):
    """The plan needs more memory than this machine has free."""


class OutOfRangeError(FHEFormerError):
    """An input left the calibrated ranges, so its encrypted answer means nothing."""


class MissingPackageError(FHEFormerError, ImportError):
    """This needs a package that `fheformer-runtime` does not install."""


class NotPicklableError(FHEFormerError, TypeError):
    """The object holds keys or a connection, which only their own files or calls can pass on."""


class ClusterError(FHEFormerError):
    """A Ray cluster cannot be joined, or its workers cannot do the work."""


class ServiceError(FHEFormerError):
    """A server refused a call, or could not be reached. `status` is HTTP's, or None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def explained(task: str, remedy: str) -> Iterator[None]:
    """Turn the operating system's refusal of `task`, such as "write FILE", into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {task}: {error.strerror or error}; {remedy}") from error


def printable(words: object, longest: int | None = 400) -> str:
    """What comes from a server or a file must not drive the terminal."""
    return "".join(c if c.isprintable() else "?" for c in str(words)[:longest])


def first_line(error: BaseException) -> str:
    """Return the start of another library's message, fit to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(". ")
