"""How two descriptions of a model, or two sets of settings, differ."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from lfmmi.audio.features import FeatureConfig
from lfmmi.models.table import with_defaults

# What decides the meaning of the weights. The rest of a description only concerns decoding.
_DEFINING_PARTS = ("model", "features", "num_classes", "lang", "denominator")


def model_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """How two checkpoints' descriptions differ in what their weights mean."""
    old, new = map(_with_new_options, (old, new))
    return [line for part in _DEFINING_PARTS for line in differences(old[part], new[part], part)]


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """One line for each place where two descriptions, or parts of them, differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return [
            line
            for name in old | new  # type: ignore[operator]
            for line in differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        ]
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        return [] if torch.equal(old, new) else [f"{key} differs"]
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        if len(old) == len(new) and all(isinstance(each, Mapping) for each in old):
            return differences(dict(enumerate(old)), dict(enumerate(new)), key)
        same = len(old) == len(new) and not any(map(differences, old, new))
    else:
        same = not isinstance(old, Tensor) and not isinstance(new, Tensor) and old == new
    change = f"{key}: {old!r} -> {new!r}"
    return [] if same else [change if len(change) < 200 else f"{key} differs"]


def _with_new_options(description: Mapping[str, Any]) -> dict[str, Any]:
    """An option that came after a checkpoint was written has its default there."""
    model, features = description["model"], FeatureConfig(**description["features"])
    return {**description, "model": with_defaults(model), "features": asdict(features)}
