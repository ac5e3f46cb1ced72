"""The configs that come with lfmmi, whose top-level keys are all that a command knows."""

import re
from collections.abc import Collection
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from lfmmi.errors import InputError
from lfmmi.support.settings import suggestion


def conf_dir() -> Path:
    """The configs of an installed package, or else of the checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def known_keys(config_name: str) -> set[str]:
    """The top-level settings of the commands that read `conf/<config_name>.yaml`."""
    config = yaml.safe_load((conf_dir() / f"{config_name}.yaml").read_text(encoding="utf-8"))
    keys = set(config) - {"defaults"}
    for entry in config["defaults"]:
        if isinstance(entry, dict):
            # A group that may be left out, such as `experiment`, has no section of its own.
            keys |= {group for group, choice in entry.items() if choice and " " not in group}
    if "trainer" in keys:
        keys |= {"callbacks", "logger"}
    return keys


def check_keys(config: DictConfig, known: Collection[str]) -> None:
    """Refuse a top-level key that nothing would read. Sections are checked by their classes.

    A key of the user's own is read if another setting refers to it, as in `${paths.root}`.
    """
    for key in map(str, config):
        if key == "hydra" or key in known or _is_referred_to(key, config):
            continue
        if (conf_dir() / key).is_dir() and key in ("experiment", "preset"):
            raise InputError(
                f"The settings of this {key} would have no effect. Begin its file with the line "
                "`# @package _global_`."
            )
        raise InputError(f"There is no setting {key}. {suggestion(key, known)}")


def _is_referred_to(key: str, config: DictConfig) -> bool:
    others = OmegaConf.to_container(config)
    assert isinstance(others, dict)
    del others[key]
    del others["hydra"]["overrides"], others["hydra"]["job"]["override_dirname"]  # Mere copies.
    # Either ${key...} or a resolver's argument, as in ${oc.select:key,1}.
    reference = rf"\$\{{\s*(oc\.[\w.]+:\s*)?\.*{re.escape(key)}\s*[.\[,}}]"
    return re.search(reference, str(others)) is not None
