"""Conversions that are kept for the next call, in the user's cache. This needs no torch."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import fields
from importlib import metadata
from pathlib import Path
from typing import Any

from fheformer import _native
from fheformer.convert.options import ConversionOptions
from fheformer.convert.schedule.batching import Batching
from fheformer.errors import FHEFormerError, InputError
from fheformer.storage import origins
from fheformer.storage.checkpoint_identity import checkpoint_identity, file_stamps
from fheformer.storage.ids import ID_DIGITS, is_id
from fheformer.storage.model_files import ClientModel, ServerModel
from fheformer.system.drafts import drafted_folder
from fheformer.system.memory import parse_size
from fheformer.system.paths import cache_home, file_size

LIMIT_VARIABLE, _DEFAULT_LIMIT = "FHEFORMER_CACHE_LIMIT", "10GiB"
_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "numpy")
# Other parts of a key stand for some of these, and the rest change nothing.
_NOT_IN_KEY = {"revision", "subfolder", "token", "cache_dir", "local_files_only", "calibration"}
_NOT_IN_KEY |= {"cache", "progress", "memory_bytes", "like"}
_FOR_AUTO_ALONE = {"memory_limit", "expected_inputs"}
_log = logging.getLogger("fheformer.cache")


def conversion_key(source: object, options: ConversionOptions, inputs: list[Any]) -> str | None:
    """Return None where something cannot be recognised again, such as a module or a function."""
    checkpoint = checkpoint_identity(source, options.subfolder, options.revision, **options.hub)
    if checkpoint is None:
        return None
    left_out = _NOT_IN_KEY | (set() if options.batch_size == "auto" else _FOR_AUTO_ALONE)
    chosen = {x.name: getattr(options, x.name) for x in fields(options) if x.name not in left_out}
    chosen["like"] = options.like and options.like.model_id
    if options.tokenizer is not None or options.image_processor is not None:
        return None
    with suppress(TypeError, ValueError, OSError):
        # A string may be the path of an image.
        paths = [x for x in inputs if isinstance(x, str | os.PathLike) and os.path.isfile(x)]
        parts = [checkpoint, chosen, inputs, file_stamps(paths), _versions()]
        text = json.dumps(parts, default=os.fspath)
        return hashlib.sha256(text.encode()).hexdigest()[:ID_DIGITS]
    return None


class ConversionCache:
    """The conversion that was used longest ago makes room."""

    def __init__(self) -> None:
        self.folder = cache_home() / "conversions"
        given = os.environ.get(LIMIT_VARIABLE, "").strip() or _DEFAULT_LIMIT
        try:
            self.limit = 0 if given == "0" else parse_size(given)
        except InputError:
            raise InputError(
                f"{LIMIT_VARIABLE} must be a size such as 10GiB, or 0, but is {given!r:.40}"
            ) from None

    def find(self, key: str, options: ConversionOptions) -> tuple[ClientModel, ServerModel] | None:
        """Whatever is damaged or incomplete is converted again."""
        with suppress(FHEFormerError, OSError):
            client, server = (
                ClientModel.load(self.folder / key),
                ServerModel.load(self.folder / key),
            )
            info, memory = client.info, Batching(memory=options.memory_bytes)
            is_chosen = options.batch_size == "auto" and info.batch_size > 1
            is_lost = origins.is_unresolved(origins.resolve(info.source))
            if info != server.info or is_lost or (is_chosen and not memory.fits(info.forecast)):
                return None
            with suppress(OSError):
                os.utime(self.folder / key)
            return client, server
        return None

    def keep(self, key: str, client: ClientModel, server: ServerModel) -> None:
        """A cache that cannot be written costs the next call its time, and nothing else."""
        size = client.info.forecast.weight_bytes + client.info.forecast.embedding_bytes
        try:
            if size < self.limit:
                self._shrink(self.limit - size)
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                with drafted_folder(self.folder / key) as draft:
                    client.save(draft / "client")
                    server.save(draft / "server")
            self._shrink(self.limit)
        except (FHEFormerError, OSError) as error:
            shutil.rmtree(self.folder / key, ignore_errors=True)
            _log.warning("The conversion is not kept for the next time: %s", error)

    def sizes(self) -> dict[Path, int]:
        """Return each conversion's folder and bytes, from the one that was used longest ago."""
        found = []
        for path in filter(lambda path: is_id(path.name), self.folder.glob("*")):
            with suppress(OSError):  # another process has just removed it
                size = sum(file_size(each) for each in path.rglob("*") if each.is_file())
                found.append((path.stat().st_mtime_ns, path, size))
        return {path: size for _, path, size in sorted(found)}

    def clear(self) -> None:
        self._shrink(-1)

    def _shrink(self, most: int) -> None:
        total = sum((sizes := self.sizes()).values())
        for path, size in sizes.items():
            if total > most:
                with suppress(FileNotFoundError):
                    shutil.rmtree(path)
                total -= size


def _versions() -> list[Any]:
    """A checkout's code changes while its version stays, so its files stand for the version."""
    own: list[Any] = [*sorted(Path(__file__).parents[1].rglob("*.py")), _native.__file__]
    others = (next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES)
    return [file_stamps(own), [each and each.version for each in others]]
