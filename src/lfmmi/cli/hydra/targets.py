"""Building the objects that a run's settings name with `_target_`."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any

from lfmmi.errors import InputError


def instantiated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with objects in the sections that only a run needs, never in a checkpoint's.

    The groups `callbacks` and `logger` join the Trainer's arguments of those names.
    """
    from lfmmi.runs.trainer import listed

    built = dict(settings)
    for name in settings.keys() & {"trainer", "augment", "optim", "scheduler"}:
        # An optimiser's or a scheduler's own `_target_` has to wait for the model.
        section = settings[name] or {}
        built[name] = {key: _build(value, f"{name}.{key}") for key, value in section.items()}
    for name in settings.keys() & {"callbacks", "logger"} if "trainer" in settings else ():
        given = (_build(settings[name], name), built["trainer"].get(name))
        built["trainer"][name] = [each for part in given for each in listed(part, object, name)]
    return built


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
