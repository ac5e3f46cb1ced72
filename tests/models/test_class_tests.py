"""Outside `models/`, code asks a model what it declares, and never what it is."""

import ast
import re
from pathlib import Path

import pytest

import lfmmi
from lfmmi.models.table import ENCODERS, MODELS

SOURCE = Path(lfmmi.__file__).parent
BUILT_IN = {
    kind: entry
    for table in (MODELS, ENCODERS)
    for kind, entry in table.entries.items()
    if getattr(entry, "__module__", "lfmmi.").startswith("lfmmi.")
}
CLASSES = {
    getattr(entry, "__name__", None) or entry.rpartition(":")[2] for entry in BUILT_IN.values()
}
A_MODEL = re.compile(r"(^|[._])(model|encoder)$")
# Reading a stored file that is older than the declaration.
MIGRATIONS = ["header.get('model') != 'lm'"]
# The keys that only one kind's description has, and so tell the kind just as well.
TELLING_KEYS = {"members", "predictor", "architecture", "ctc_topology"}


def asks(node):
    match node:
        case ast.Constant(value=str(value)):
            return value in TELLING_KEYS
        case ast.alias(name=name) | ast.Attribute(attr=name):
            return name in CLASSES
        case ast.Call(func=ast.Name("hasattr"), args=[subject, *_]):
            return A_MODEL.search(ast.unparse(subject))
        case ast.Call(func=ast.Name("getattr"), args=[subject, _, _]):
            return A_MODEL.search(ast.unparse(subject))
        case ast.Compare() | ast.Match():
            if re.search(r"type\([\w.]*model\)|model\.__class__", ast.unparse(node)):
                return True
            parts = list(ast.walk(node))
            named = any(isinstance(part, ast.Constant) and part.value in BUILT_IN for part in parts)
            return named and re.search(r"model|spec|kind", ast.unparse(node))
    return False


def class_tests(text):
    return [ast.unparse(node) for node in ast.walk(ast.parse(text)) if asks(node)]


def test_no_code_outside_models_asks_for_a_class_or_kind():
    paths = [path for path in SOURCE.rglob("*.py") if SOURCE / "models" not in path.parents]
    found = [(path.name, code) for path in paths for code in class_tests(path.read_text())]
    assert len(paths) > 100
    assert [pair for pair in found if pair[1] not in MIGRATIONS] == []


@pytest.mark.parametrize(
    "text",
    [
        "from lfmmi.models.chain import ChainModel",
        "isinstance(model, models.CtcModel)",
        "system.spec['kind'] in ('chain', 'ctc')",
        "header.model == 'lm'",
        "'members' in old",
        "encoder.get('members')",
        "hasattr(self.model, 'join')",
        "getattr(system.model, 'encoder', None)",
        "type(model).__name__ == name",
    ],
)
def test_the_scan_finds_each_way_to_ask(text):
    assert class_tests(text)
