"""Checks that the data configs share. Their values come from command lines and checkpoints."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from lfmmi.errors import InputError


def check_number(key: str, value: Any, low: float, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{key} is {value!r}. Give a number {_bounds(low, high)}.")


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
