"""Building the objects that a run's settings name with `_target_`.

Lightning is imported only where it is needed, so that `lfmmi check` and `prepare` start sooner.
"""

import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any

from lfmmi.errors import InputError
from lfmmi.runs.one_process import USUAL_TRAINER_KEYS
from lfmmi.training.config import Settings, check_keys

_TRAINER_GROUPS = ("callbacks", "logger")


def built_section(settings: Settings, name: str) -> dict[str, Any]:
    """A section with objects in place of the `_target_`s within it. Never for a checkpoint's own.

    The section's own `_target_` stays: an optimiser or a scheduler has to wait for the model.
    """
    section = settings.get(name) or {}
    if not isinstance(section, Mapping):
        raise InputError(f"{name} is a section. Set its keys, as in {name}.KEY=VALUE.")
    return {key: _build(value, f"{name}.{key}") for key, value in section.items()}


def trainer_arguments(settings: Settings) -> dict[str, Any]:
    """The `trainer` section, built, with the groups `callbacks` and `logger` joined to it."""
    from lfmmi.runs.trainer import listed

    arguments = built_section(settings, "trainer")
    for name in _TRAINER_GROUPS:
        if name in settings:
            parts = (_build(settings[name], name), arguments.get(name))
            arguments[name] = [item for part in parts for item in listed(part, object, name)]
    return arguments


def check_trainer_settings(settings: Settings) -> None:
    """Find the mistakes in `trainer_arguments` that show without building anything."""
    if not set(settings["trainer"]) <= USUAL_TRAINER_KEYS:
        import pytorch_lightning as pl

        check_keys("trainer", settings["trainer"], pl.Trainer)
    for name in _TRAINER_GROUPS:
        group = settings.get(name)
        if isinstance(group, Mapping) and "_target_" not in group:
            classless = [
                entry
                for entry in group.values()
                if not (isinstance(entry, Mapping) and "_target_" in entry)
            ]
            if classless:
                import pytorch_lightning as pl

                from lfmmi.runs.trainer import listed

                listed(classless, pl.Callback, name)


def _build(value: Any, key: str) -> Any:
    """As Hydra's `instantiate`, which would resolve a `${` in the user's text a second time."""
    if isinstance(value, list):
        return [_build(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    arguments = {name: _build(item, f"{key}.{name}") for name, item in value.items()}
    if (target := arguments.pop("_target_", None)) is None:
        return arguments
    positional, deferred = arguments.pop("_args_", []), arguments.pop("_partial_", False)
    for name in ("_convert_", "_recursive_"):
        arguments.pop(name, None)
    try:
        build = partial(pkgutil.resolve_name(target), *positional, **arguments)
        return build if deferred else build()
    except InputError:
        raise
    except Exception as error:  # The user's own code may fail in any way.
        raise InputError(
            f"{key}: {target} cannot be built ({type(error).__name__}: {error}). Check that name "
            "and its arguments."
        ) from None
