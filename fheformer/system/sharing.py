"""Copying and pickling objects whose contents live in the C++ runtime or in a connection."""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, TypeVar

from fheformer.errors import NotPicklableError

_Self = TypeVar("_Self", bound="Shared")


class Shared:
    """Any copy shares the original's keys, which never change and may take gigabytes."""

    _instead_of_pickling: ClassVar[str]

    def __copy__(self: _Self) -> _Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self: _Self, _: Any) -> _Self:
        return self.__copy__()

    def __reduce_ex__(self, _: Any) -> NoReturn:
        raise NotPicklableError(
            f"a {type(self).__name__} cannot be pickled or sent to another process, since it holds "
            f"keys: {self._instead_of_pickling}"
        )
