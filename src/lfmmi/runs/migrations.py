"""Bringing the config.yaml of an earlier release's run to today's form.

Its checkpoints are migrated by `models.migrations`. `tests/fixtures/run-v1` and `run-v2` are runs
that 976bd8c and 1736b2c stopped. Neither wrote run.json, so both have format 0.
"""

from collections.abc import Mapping
from typing import Any

from lfmmi.training.config import Settings

FORMAT = 1


def migrated_settings(stored: Settings, found_format: int, current: Settings) -> Settings:
    """The stored settings, fit to be compared with the `current` ones.

    A setting that is newer than a run needs nothing here: a missing key counts as its default.
    """
    if found_format < 1:
        stored = _from_format_0(stored, current)
    return stored


def _from_format_0(stored: Settings, current: Settings) -> Settings:
    # Any key could be added with a +, and was ignored.
    settings = {key: value for key, value in stored.items() if key in current}
    settings.pop("report_audio", None)
    features = settings.get("features", {})
    now = current.get("features", {}).get("normalize")
    if features.get("normalize", "auto") == "auto" and now == "mean":
        # `auto` was the utterance's mean, which recipes now ask for by name.
        settings["features"] = {**features, "normalize": "mean"}
    if settings.get("finetune_from"):
        # These held the shipped defaults too, which cannot be told from the user's choices.
        for name in ("model", "lang", "decode"):
            settings[name] = _restricted(settings.get(name), current.get(name))
    return settings


def _restricted(values: Any, like: Any) -> Any:
    """`values` without the keys that `like` lacks, at any depth."""
    if not (isinstance(values, Mapping) and isinstance(like, Mapping)):
        return values
    return {key: _restricted(value, like[key]) for key, value in values.items() if key in like}
