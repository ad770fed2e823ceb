"""Each function in the manual's reference describes its arguments and its result."""

import inspect
import re
import runpy
from pathlib import Path
from pkgutil import resolve_name

import pytest

import fheformer
from fheformer import lut, tfhe

SECTIONS = runpy.run_path(str(Path(__file__).parents[1] / "scripts/manual/public.py"))["PUBLIC"]
PUBLIC = {name: members for section in SECTIONS.values() for name, members in section.items()}
NAMES = [*PUBLIC, *(f"{name}.{member}" for name in PUBLIC for member in PUBLIC[name])]


def test_the_reference_has_every_public_name():
    names = {f"{m.__name__}.{name}" for m in (fheformer, lut, tfhe) for name in m.__all__}
    assert {name for name in names - PUBLIC.keys() if not name.endswith("Error")} == set()


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_is_whole(name):
    found = resolve_name(name)
    text = inspect.getdoc(found)
    assert text
    if not inspect.isroutine(found):
        return
    code = getattr(found, "__func__", found).__code__
    starred = sum(bool(code.co_flags & x) for x in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^    \**(\w+):", arguments, re.MULTILINE)
    assert described == [each for each in parameters if each not in ("self", "cls")]
    has_result = found.__annotations__["return"] != "None"
    assert bool(re.search(r"^(Returns|Yields):", text, re.MULTILINE)) == has_result
