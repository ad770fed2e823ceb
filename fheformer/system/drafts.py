"""Write, then rename: nobody ever sees half a file.

On Linux a file's draft has no name, so it goes with its writer. Any other draft is hidden and
locked. One that nobody has locked was left by a killed writer, and the next writer removes it.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fheformer.errors import InputError, explained
from fheformer.system.locks import held, lock
from fheformer.system.memory import format_size

_NAME_KEPT = 50  # characters of the target's, so that a draft's name is never too long
_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def drafted_file(target: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace `target` once they are all on disk."""

    def create(path: Path) -> int:
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)

    remedy = "choose another path, or free some space"
    with explained(f"write {target}", remedy), ExitStack() as stack:
        target.parent.mkdir(parents=True, exist_ok=True)
        sweep(target.parent, target.name)
        if (descriptor := _open_nameless(target.parent, mode)) is None:
            draft, descriptor = stack.enter_context(_named(target.parent, target.name, create))
        else:
            draft = None
            _lock_if_possible(stack.enter_context(held(descriptor)))
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        os.fsync(descriptor)
        if draft is None:  # a link replaces nothing, so the draft has a name for a moment
            draft = _new_name(target.parent, target.name)
            stack.callback(_remove, draft)
            # Only with a folder's descriptor, even an unused one, does os.link follow the link.
            os.link(_OPEN_FILES / str(descriptor), draft, src_dir_fd=descriptor)
        draft.replace(target)


@contextmanager
def drafted_folder(folder: Path, last: str | None = None) -> Iterator[Path]:
    """Yield an empty folder to write to. Its files move into `folder` once all are on disk.

    The file `last` is missing while the others move, so a mix of old and new opens as nothing.
    """

    def create(path: Path) -> int:
        while True:  # another writer may sweep it before it is even opened
            path.mkdir()
            with suppress(FileNotFoundError):
                return os.open(path, os.O_RDONLY)

    with explained(f"write to {folder}", "choose another folder, or free some space"):
        folder.mkdir(parents=True, exist_ok=True)
        sweep(folder)
        with _named(folder, "", create) as (draft, _):
            yield draft
            names = sorted(path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(draft / name, "rb") as written:
                    os.fsync(written.fileno())
            if last is not None:
                (folder / last).unlink(missing_ok=True)
            for name in sorted(names, key=lambda name: str(name) == last):
                (draft / name).replace(folder / name)


def sweep(folder: Path, name: str = "") -> None:
    """Remove the abandoned drafts of the file `name` in `folder`, or else of the folder itself."""
    starts = "|".join(re.escape(_start(each)) for each in (name, name[:_NAME_KEPT]))
    pattern = re.compile(rf"({starts})[0-9a-f]{{8}}\.part")
    with suppress(OSError):
        for path in map(folder.joinpath, filter(pattern.fullmatch, os.listdir(folder))):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with suppress(OSError), held(os.open(path, flags)) as descriptor:
                lock(descriptor, wait=False, shared=True)
                _remove(path)


def require_space(folder: Path, needed: int, purpose: str) -> None:
    """Refuse at once what a full disk would refuse after the work."""
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < needed:  # some network disks state no size
        raise InputError(
            f"{purpose} take {format_size(needed)}, and {folder} has {format_size(disk.free)} "
            "left: choose another folder, or free some space"
        )


def _open_nameless(folder: Path, mode: int) -> int | None:
    """Return None where the system or the disk has no such files."""
    with suppress(AttributeError, OSError):
        if _OPEN_FILES.is_dir():
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


@contextmanager
def _named(folder: Path, name: str, create: Callable[[Path], int]) -> Iterator[tuple[Path, int]]:
    """Yield a new draft and its descriptor, locked. What is left of it goes at the end."""
    while True:  # another writer may sweep a draft in the moment before it is locked
        with ExitStack() as stack:
            draft = _new_name(folder, name)
            descriptor = stack.enter_context(held(create(draft)))
            stack.callback(_remove, draft)
            _lock_if_possible(descriptor)
            if draft.exists():
                yield draft, descriptor
                return


def _lock_if_possible(descriptor: int) -> None:
    with suppress(OSError):  # on a disk without locks, no sweep can take one either
        lock(descriptor)


def _new_name(folder: Path, name: str) -> Path:
    return folder / f"{_start(name[:_NAME_KEPT])}{secrets.token_hex(4)}.part"


def _start(name: str) -> str:
    return f".{name}." if name else "."


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()
