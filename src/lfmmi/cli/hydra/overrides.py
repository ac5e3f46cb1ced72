"""Overrides as people type them, put into Hydra's grammar."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from lfmmi.errors import InputError

# The classes that take these sections check their keys, so a key that the YAML leaves at its
# default can be set without Hydra's `+`.
OPEN_SECTIONS = (
    "data.",
    "lang.",
    "features.",
    "loader.",
    "augment.",
    "model.",
    "decode.",
    "trainer.",
    "sweep.",
    "optim.",
    "scheduler.",
    "callbacks.",
    "logger.",
)
# The settings that hold paths and names, whose values Hydra must not take for numbers.
_TEXT_KEY = re.compile(
    r"data\.(train|val|test)(\..+)?|hydra\.(run|sweep)\.(sub)?dir|(.+\.)?(\w*(_dir|_file|_from"
    r"|_lm|_model|name|path)|checkpoints?|audio|out|root|lexicon|lm|graph|words|phrases|project"
    r"|numerators|alignments|denominator|normalization|unknown_word|silence_phone)"
)
# A whole number stays a number for these, since stopped runs have stored it as one.
_TAKES_INTEGERS = re.compile(r"data\..+|cache_dir|\w+_from")
_NUMBER = r"[-+]?(?:[\d_]*\.?[\d_]*\d\.?(?:e[-+]?[\d_]+)?|inf|nan)"
_NUMBER_ITEM = re.compile(rf"(?<![^,\[]) *({_NUMBER}) *(?![^,\]])", re.IGNORECASE)
_NUMBER_VALUE = re.compile(rf"(?<=[,\[:]) *({_NUMBER}) *(?=[,\]}}])", re.IGNORECASE)


def prepare(override: str, *, sweeps: bool = False) -> str:
    """Quote a value that Hydra's grammar would refuse, such as `epoch=3.ckpt` or `150=128,64`."""
    key, equals, value = override.partition("=")
    if not equals:
        if key.startswith("~"):
            return override
        raise InputError(f"{override!r} is not a setting. Write it as KEY=VALUE.")
    if key.lstrip("+") == "text":  # A transcript is never interpolated.
        value = re.sub(r"(?<!\\)\$\{", r"\\${", value)
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
        if sweeps or not parsed.is_sweep_override():
            return f"{key}={_numbers_as_typed(key.lstrip('+'), value)}"
    except HydraException:
        pass
    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    return f"{key}={quoted(value)}"


def _numbers_as_typed(key: str, value: str) -> str:
    """Quote the numbers in a path, or in a list of paths: `2024.10` is not `2024.1`."""
    is_list = "," in value or value.startswith(("[", "{"))
    if not _TEXT_KEY.fullmatch(key) or re.search(r"['\"($]", value):
        return value
    if not is_list:
        kept = _TAKES_INTEGERS.fullmatch(key) and re.fullmatch(r"0|[1-9]\d*", value)
        return quoted(value) if re.fullmatch(_NUMBER, value, re.IGNORECASE) and not kept else value
    pattern = _NUMBER_VALUE if value.startswith("{") else _NUMBER_ITEM
    return pattern.sub(lambda number: quoted(number[1]), value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def forced(override: str) -> str:
    """The override with `++`, if it is in an open section."""
    bare = override.lstrip("+")
    return f"++{bare}" if bare.startswith(OPEN_SECTIONS) else override


def task_overrides(hydra: Any) -> list[str]:
    """The overrides in Hydra's section of a config, with their interpolations as typed."""
    return cast(list[str], OmegaConf.to_container(hydra.overrides.task))


def overrides_hash(overrides: Iterable[str], *others: str) -> str:
    """A hash of the parsed values, so that a job of a sweep has that of the same job alone.

    It names the default folder of a run, so any change here keeps stopped runs from resuming.
    """
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    lines = sorted(
        f"{override.key_or_group} {override.is_delete()} {override.value()!r}"
        for override in parsed
        if override.key_or_group != "overwrite"
    )
    return hashlib.sha256("\0".join([*lines, *others]).encode()).hexdigest()[:6]
