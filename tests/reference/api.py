"""docs/api.md, from the signatures and docstrings of the names that test_public_api.py pins."""

import ast
import importlib
import inspect
import pkgutil
import textwrap
from functools import cache, cached_property
from typing import Protocol

from lfmmi.support.docstrings import Docstring
from tests.reference.markdown import page, text
from tests.test_public_api import INTERNAL, PACKAGES, RETURNED

INTRODUCTION = """\
These names keep working in later releases, as do the [commands](commands.md) and their
[settings](settings.md). Bad input raises [`lfmmi.InputError`](#inputerror), a `ValueError`.

To use a trained model, start with [`load`](#load). For a loss in your own training loop, start with
[`ChainLoss`](#chainloss) or [`CtcLoss`](#ctcloss). [Concepts](concepts.md) explains terms such as
denominator, unit and lattice. Shapes are in brackets, as in (batch, frames, classes). `StrPath` is
a string or a `Path`, `Lengths` a tensor or a list of integers, and `Array` a tensor or a numpy
array."""
_WIDTH = 88
_KNOWN_BASES = {
    "Model": "lfmmi.models.Model",
    "LightningModule": "pytorch_lightning.LightningModule",
    "LightningDataModule": "pytorch_lightning.LightningDataModule",
    "Metric": "torchmetrics.Metric",
    "Module": "torch.nn.Module",
    "Dataset": "torch.utils.data.Dataset",
    "Protocol": "typing.Protocol",
    "ValueError": "ValueError",
}
# Beside the pinned ones, with their members that users call. A record shows all its fields.
_RETURNED = RETURNED | {
    "lfmmi.formats.results.Mismatch": [],
    "lfmmi.recognizer.stream.stream.Stream": ["partial", "accept", "finish"],
}


def api_page():
    groups = {}
    for package in PACKAGES:
        module = importlib.import_module(package)
        names = sorted(module.__all__, key=str.lower)
        groups[package] = module.__doc__, {name: getattr(module, name) for name in names}
    returned = {path.rpartition(".")[2]: pkgutil.resolve_name(path) for path in _RETURNED}
    groups["Returned objects"] = "The functions above return these. Do not import them.", returned
    contents, blocks = [], []
    for package, (about, values) in groups.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in values)
        contents.append(f"- **{package}**: {links}")
        blocks += [f"## {package}", text(inspect.cleandoc(about).split("\n\n")[0])]
        for name, value in values.items():
            blocks += [f"### {name}", *_entry(package, name, value)]
    return page("the docstrings", "# Python API", INTRODUCTION, "\n".join(contents), *blocks)


def _entry(package, name, value):
    node = _definition(value)
    if not inspect.isclass(value):
        yield _code(_signature(name, node))
        yield from _docstring(node)
        return
    body = list(node.body)
    if Protocol in value.__bases__:  # Users write the methods that it inherits too.
        body[:0] = [each for base in value.__bases__[:-1] for each in _definition(base).body]
    methods = {each.name: each for each in body if isinstance(each, ast.FunctionDef)}
    fields = [
        ast.unparse(each)
        for each in node.body
        if isinstance(each, ast.AnnAssign) and not ast.unparse(each).startswith("_")
    ]
    is_record = hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields")
    if f"{package}.{name}.__init__" not in INTERNAL:
        if "__init__" in methods and package in PACKAGES:
            yield _code(_signature(name, methods["__init__"]))
        elif is_record:
            yield _code(_call(name, fields))
    if base := next((base for base in value.__mro__[1:] if base.__name__ in _KNOWN_BASES), None):
        yield f"A subclass of `{_KNOWN_BASES[base.__name__]}`."
    hidden = {path.removeprefix(f"{package}.{name}.") for path in INTERNAL}
    if package not in PACKAGES and not is_record:
        hidden.add("Attributes")
    if "__init__" in hidden:
        hidden.add("Args")
    yield from _docstring(node, hidden)
    promised = _RETURNED.get(f"{value.__module__}.{name}", [])
    for member, method in methods.items():
        if member.startswith("_") or f"{package}.{name}.{member}" in INTERNAL:
            continue
        if package not in PACKAGES and not is_record and member not in promised:
            continue
        # An override that has nothing to add, such as one of Lightning's hooks.
        is_override = any(hasattr(base, member) for base in value.__bases__)
        if is_override and not ast.get_docstring(method) and member not in ("forward", "update"):
            continue
        yield f"#### {name}.{member}"
        if isinstance(inspect.getattr_static(value, member), property | cached_property):
            yield _code(f"{member}: {ast.unparse(method.returns)}")
        else:
            yield _code(_signature(member, method))
        yield from _docstring(method)


def _definition(value):
    value = inspect.unwrap(value)
    return next(
        node
        for node in _module_tree(value.__module__).body
        if getattr(node, "name", None) == value.__name__
        and "overload" not in map(ast.unparse, node.decorator_list)
    )


@cache
def _module_tree(name):
    return ast.parse(inspect.getsource(importlib.import_module(name)))


def _signature(name, function):
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = list(map(_parameter, positional, defaults))
    if arguments.vararg:
        parameters.append(f"*{ast.unparse(arguments.vararg)}")
    elif arguments.kwonlyargs:
        parameters.append("*")
    parameters += map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    returns = "" if function.name == "__init__" else f" -> {ast.unparse(function.returns)}"
    return _call(name, [each for each in parameters if each not in ("self", "cls")], returns)


def _parameter(argument, default):
    return ast.unparse(argument) + ("" if default is None else f" = {ast.unparse(default)}")


def _call(name, parameters, returns=""):
    line = f"{name}({', '.join(parameters)}){returns}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){returns}"])


def _code(source):
    return f"```text\n{source}\n```"


def _docstring(node, hidden=()):
    """`hidden` holds the headings and the attributes that are not for users."""
    docstring = Docstring.parse(ast.get_docstring(node) or "")
    yield text(docstring.text)
    for heading, body in docstring.sections.items():
        if heading in hidden:
            continue
        body = textwrap.dedent(body).strip()
        if heading == "Example":
            yield _code(body)
        elif heading in ("Args", "Attributes"):
            items = [
                f"- `{'`, `'.join(names.split(', '))}`: {text(meaning)}"
                for names, meaning in docstring.entries(heading).items()
                if names not in hidden
            ]
            if items:
                yield f"**{heading.replace('Args', 'Arguments')}**"
                yield "\n".join(items)
        else:
            yield f"**{heading}** {text(' '.join(body.split()))}"
