"""Checking a user's settings against the class that takes them."""

import difflib
import inspect
import math
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from lfmmi.errors import InputError

Built = TypeVar("Built")


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest of `known`, or else all of them."""
    known = sorted(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {prefix}{close[0]}?"
    return f"Choose from: {', '.join(known)}."


def configured(
    build: Callable[..., Built], section: str, settings: Mapping[str, Any], *args: Any
) -> Built:
    """Return `build(*args, **settings)`, naming any key of `section` that it cannot take."""
    parameters = list(inspect.signature(build).parameters.values())[len(args) :]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        names = [parameter.name for parameter in parameters]
        hints = typing.get_type_hints(build.__init__ if inspect.isclass(build) else build)
        for key, value in settings.items():
            if key not in names:
                advice = suggestion(key, names, f"{section}.")
                raise InputError(f"There is no setting {section}.{key}. {advice}")
            if not _fits(value, hints.get(key, Any)):
                wanted = inspect.formatannotation(hints[key]).replace("collections.abc.", "")
                raise InputError(f"{section}.{key} is {value!r}. Give a value of type {wanted}.")
    return build(*args, **settings)


def _fits(value: Any, hint: Any) -> bool:
    """Whether a value from YAML has the hinted type. Hints that YAML cannot spell are let be."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (Sequence, list, tuple):
        return isinstance(value, list | tuple) and all(_fits(item, arguments[0]) for item in value)
    if origin in (Mapping, dict):
        return isinstance(value, dict) and all(_fits(v, arguments[1]) for v in value.values())
    if hint is float:
        return type(value) in (int, float)
    return hint not in (int, bool, str, types.NoneType) or type(value) is hint


def check_number(key: str, value: Any, low: float, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{key} is {value!r}. Give a number {_bounds(low, high)}.")


def check_finite(key: str, value: float, low: float = -math.inf) -> None:
    if not (math.isfinite(value) and value >= low):
        bound = "" if low == -math.inf else f" of at least {low}"
        raise InputError(f"{key} is {value!r}. Give a finite number{bound}.")


def check_integer(key: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{key} is {value!r}. Give a whole number {_bounds(low, high)}.")


def check_choice(key: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{key} is {value!r}. Choose from: {', '.join(choices)}.")


def check_flag(key: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{key} is {value!r}. Give true or false.")


def _bounds(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
