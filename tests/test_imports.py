"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A part may import itself and those in later groups.
PYTHON = (
    "__main__ > cli > commands > __init__ > bench > scoring pipelines search > model"
    " > pictures model_card sources results > distill > convert lut tfhe > serve > runtime"
    " > storage > inputs > ir > system > errors _native"
)
WITHOUT_TORCH = ["serve", "runtime", "storage", "inputs", "ir", "system", "lut", "tfhe", "pictures"]
WITHOUT_TORCH += ["results"]
NATIVE = "tests > bindings > executor gpu > ckks > bfv tfhe search > rlwe > ring > simd"


def against_the_order(order, edges):
    ranks = {part: rank for rank, group in enumerate(order.split(">")) for part in group.split()}
    assert len(edges) > 100
    return [
        f"{path.relative_to(ROOT)} imports {target}"
        for path, source, target in edges
        if source != target and ranks[source] >= ranks[target]
    ]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_python_imports_point_down():
    package = ROOT / "fheformer"
    parts = {path.name.partition(".")[0] for path in package.iterdir()}
    edges = []
    for path in package.rglob("*.py"):
        source = path.relative_to(package).parts[0].removesuffix(".py")
        for first, _, rest in (name.partition(".") for name in imported_names(path)):
            if first == "fheformer":
                target = rest.partition(".")[0]
                edges.append((path, source, target if target in parts else "__init__"))
    assert against_the_order(PYTHON, edges) == []


def test_native_includes_point_right():
    edges = [
        (path, path.parent.name, target)
        for path in ROOT.glob("csrc/*/*.?pp")
        for target in re.findall(r'#include "(\w+)/', path.read_text())
    ]
    assert against_the_order(NATIVE, edges) == []


def test_the_runtime_needs_no_torch():
    for path in ROOT.glob("fheformer/**/*.py"):
        if path.relative_to(ROOT).parts[1] in WITHOUT_TORCH:
            libraries = {name.partition(".")[0] for name in imported_names(path)}
            assert not libraries & {"torch", "transformers"}, path


def test_no_modules_import_each_other_in_a_cycle():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("fheformer/**/*.py")
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in names}
        for module, path in modules.items()
        for names in [[n for n in imported_names(path) if n != "fheformer._native"]]
    }
    TopologicalSorter(needs).prepare()  # which names a cycle in its error


def test_an_init_file_has_no_logic():
    for path in ROOT.glob("fheformer/**/__init__.py"):
        kinds = {type(node) for node in ast.parse(path.read_text()).body}
        assert kinds <= {ast.Expr, ast.ImportFrom, ast.Assign}, path
