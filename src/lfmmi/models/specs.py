"""Working on a model's description, whose encoder may be an ensemble. It needs no torch."""

from collections.abc import Mapping
from typing import Any


def is_ensemble(encoder: Mapping[str, Any]) -> bool:
    return encoder.get("kind") == "ensemble"


def ensemble_members(encoder: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The descriptions of an ensemble's encoders. Any other encoder has none."""
    return list(encoder.get("members") or []) if is_ensemble(encoder) else []


def ensemble_spec(spec: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The description of a model with `count` encoders like this one's, side by side."""
    return {**spec, "encoder": {"kind": "ensemble", "members": [spec["encoder"]] * count}}


def with_overrides(spec: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A model's or an encoder's description, changed. An ensemble passes changes to its members."""
    if is_ensemble(spec) and not is_ensemble(overrides):
        return {
            **spec,
            "members": [with_overrides(member, overrides) for member in spec["members"]],
        }
    changed = {**spec, **overrides}
    if "encoder" in spec and "encoder" in overrides:
        changed["encoder"] = with_overrides(spec["encoder"], overrides["encoder"])
    return changed
