"""A recipe in a file, and the hash by which keys, messages and progress name it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import Any

from fheformer.errors import RecipeError
from fheformer.ir.first_rules import first_recipe
from fheformer.ir.native import native_parameters
from fheformer.ir.recipe import DftStage, Recipe
from fheformer.ir.schema import require_types

_ALWAYS_HASHED = ("log_degree", "low", "high", "special", "insecure")
# Each counts only where it departs from the first release's, whose files so keep their hash.
_HASHED_IF_CHANGED = (
    *("base_primes", "base_specials", "digits", "response_degree", "sparse_weight"),
    *("message_ratio", "eval_mod_range", "eval_mod_degree", "doublings", "lowering", "raising"),
)


def recipe_hash(recipe: Recipe) -> str:
    stated = asdict(recipe)
    hashed = {name: stated[name] for name in _ALWAYS_HASHED}
    first = asdict(first_recipe(**hashed))
    hashed |= {name: stated[name] for name in _HASHED_IF_CHANGED if stated[name] != first[name]}
    return hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:32]


def recipe_from_json(entries: dict[str, Any]) -> Recipe:
    """Raises RecipeError unless it is sound, and secure or marked as insecure."""
    try:
        fields = _with_tuples(entries)
        for name in ("lowering", "raising"):
            fields[name] = tuple(DftStage(**_with_tuples(stage)) for stage in fields[name])
        require_types(recipe := Recipe(**fields))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise RecipeError(f"a field is missing, unknown or malformed ({error!s:.100})") from error
    native_parameters(recipe)
    return recipe


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in entries.items()}
