"""No module of the package imports itself through others, even within a function."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"


def imported_modules(text, modules):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def check_no_circle(sources):
    imports = {name: set(imported_modules(text, sources)) for name, text in sources.items()}
    TopologicalSorter(imports).prepare()


def test_the_package_has_no_import_circle():
    sources = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): (
            path.read_text(encoding="utf-8")
        )
        for path in SOURCE.rglob("*.py")
    }
    assert "lfmmi.graphs.graph" in sources
    check_no_circle(sources)


def test_an_import_within_a_function_counts():
    with pytest.raises(CycleError):
        check_no_circle({"p.a": "from p import b", "p.b": "def f():\n from p.a import g"})
