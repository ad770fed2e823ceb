"""The form of every id."""

import re
from typing import Annotated

from msgspec import Meta

ID_DIGITS = 32
_PATTERN = rf"^[0-9a-f]{{{ID_DIGITS}}}\Z"
Id = Annotated[str, Meta(pattern=_PATTERN)]


def is_id(text: object) -> bool:
    """Ids of models, keys and jobs become file names, so nothing else may pass for one."""
    return isinstance(text, str) and re.match(_PATTERN, text) is not None
