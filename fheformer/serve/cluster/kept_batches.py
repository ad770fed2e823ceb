"""The batches of a request that its workers have finished, on the driver's disk."""

from __future__ import annotations

from fheformer.runtime.execution.progress_folder import Batch, ProgressFolder
from fheformer.storage.messages import Request


class KeptBatches:
    """Without a folder it keeps nothing."""

    def __init__(self, folder: ProgressFolder | None, request: Request) -> None:
        groups = enumerate(request.ciphertexts if folder else [])
        self._folder = folder
        self._missing = {number: Batch.of(number, group, request) for number, group in groups}

    def load(self) -> dict[int, list[bytes]]:
        found = {}
        for number, batch in list(self._missing.items()):
            if self._folder and (answer := self._folder.answer(batch)):
                found[number] = answer
                del self._missing[number]
        return found

    def save(self, answers: dict[int, list[bytes]]) -> None:
        """Write those that are new."""
        if self._folder:
            for number in answers.keys() & self._missing.keys():
                self._folder.save_answer(self._missing.pop(number), answers[number])
