"""A recipe in a file, and the hash by which keys, messages and progress name it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import Any

from fheformer.errors import RecipeError
from fheformer.ir.first_rules import first_recipe
from fheformer.ir.native import native_parameters
from fheformer.ir.recipe import Recipe
from fheformer.ir.schema import parse

_ALWAYS_HASHED = ("log_degree", "low", "high", "special", "insecure")
# Each counts only where it departs from the first release's, whose files so keep their hash.
_HASHED_IF_CHANGED = (
    *("base_primes", "base_specials", "digits", "response_degree", "sparse_weight"),
    *("message_ratio", "eval_mod_range", "eval_mod_degree", "doublings", "lowering", "raising"),
    "trims_keys",
)


def recipe_hash(recipe: Recipe) -> str:
    stated = asdict(parse(Recipe, asdict(recipe)))  # as it will load, where 16 becomes 16.0
    hashed = {name: stated[name] for name in _ALWAYS_HASHED}
    first = asdict(first_recipe(**hashed))
    hashed |= {name: stated[name] for name in _HASHED_IF_CHANGED if stated[name] != first[name]}
    return hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:32]


def recipe_from_json(entries: dict[str, Any]) -> Recipe:
    """Raises RecipeError unless it is sound, and secure or marked as insecure."""
    try:
        recipe = parse(Recipe, entries)
    except ValueError as error:
        raise RecipeError(f"a field is missing, unknown or malformed ({error!s:.100})") from error
    native_parameters(recipe)
    return recipe
