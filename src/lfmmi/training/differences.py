"""How two descriptions of a model, or two sets of settings, differ."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import Tensor

from lfmmi.models.checkpoint import System, to_arrays
from lfmmi.models.description import restored_fields
from lfmmi.models.table import portable_spec, with_defaults

_MAX_LINE = 200


def model_changes(stored: Mapping[str, Any], system: System) -> list[str]:
    """How a checkpoint's description and a system differ in what their weights mean."""
    fields = restored_fields(to_arrays(dict(stored)))
    return differences(_meaning(fields), _meaning(vars(system)))


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """One line for each place where two descriptions, or parts of them, differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return [
            line
            for name in {**old, **new}
            for line in differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    if isinstance(old, Tensor | np.ndarray) or isinstance(new, Tensor | np.ndarray):
        return [] if np.array_equal(old, new) else [f"{key} differs"]
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        if len(old) == len(new) and all(isinstance(item, Mapping) for item in old):
            return differences(dict(enumerate(old)), dict(enumerate(new)), key)
        same = len(old) == len(new) and not any(map(differences, old, new))
    else:
        same = old == new
    return [] if same else [describe_change(key, old, new)]


def describe_change(key: str, old: Any, new: Any) -> str:
    line = f"{key}: {old!r} -> {new!r}"
    return line if len(line) < _MAX_LINE else f"{key} differs"


def _meaning(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a `Description`'s fields that do not merely concern decoding, as plain values."""
    lang, denominator = fields["lang"], fields["denominator"]
    return {
        "model": portable_spec(with_defaults(fields["spec"])),
        "features": asdict(fields["features"]),
        "num_classes": fields["num_classes"],
        "lang": None if lang is None else lang.state_dict(),
        "denominator": None if denominator is None else denominator.state_dict(),
    }
