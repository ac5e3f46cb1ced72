"""The generated pages of the manual. `python -m tests.test_reference` writes them again."""

from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from lfmmi.cli import COMMANDS
from lfmmi.cli.hydra.help import COMMON_SETTINGS
from lfmmi.cli.hydra.meanings import sections
from tests.reference.api import api_page
from tests.reference.commands import arguments, commands_page
from tests.reference.settings import CONFIGS, settings_page
from tests.test_public_api import SECTIONS, config_keys

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {"api.md": api_page, "commands.md": commands_page, "settings.md": settings_page}


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    is_current = (DOCS / name).read_text(encoding="utf-8") == PAGES[name]()
    assert is_current, "Run `python -m tests.test_reference`."


def test_every_setting_and_choice_has_a_meaning():
    lacking = []
    for config in CONFIGS:
        for section in sections(config):
            lacking += [setting.key for setting in section.all_settings() if not setting.meaning]
            lacking += [f"{section.name}={each.name}" for each in section.choices if not each.about]
    assert not lacking, f"Give a comment to {lacking}. src/lfmmi/cli/hydra/meanings.py says how."


def test_every_argument_has_a_meaning():
    for name in COMMANDS.keys() - COMMON_SETTINGS.keys():
        assert all(action.help for action in arguments(name)), name


def test_every_key_that_hydra_composes_is_listed():
    for config in CONFIGS:
        listed = [setting.key for each in sections(config) for setting in each.all_settings()]
        for line in config_keys():
            command, _, key = line.partition(" ")
            if command == config and not key.endswith((".kind", "._target_")):
                assert any(f"{each}.".startswith(f"{key}.") for each in listed), line


@pytest.mark.parametrize("name", SECTIONS)
def test_the_defaults_that_are_read_from_source_are_those_of_the_classes(name):
    (section,) = (section for section in sections("train") if section.name == name)
    listed = {setting.key: yaml.safe_load(setting.default) for setting in section.settings}
    defaults = SECTIONS[name]()
    for field in fields(defaults):
        value = getattr(defaults, field.name)
        assert listed[f"{name}.{field.name}"] == (list(value) if type(value) is tuple else value)


if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), encoding="utf-8")
    test_every_setting_and_choice_has_a_meaning()
