"""The form of every id."""

import re

ID_DIGITS = 32


def is_id(text: object) -> bool:
    """Ids of models, keys and jobs become file names, so nothing else may pass for one."""
    return isinstance(text, str) and re.fullmatch(f"[0-9a-f]{{{ID_DIGITS}}}", text) is not None
