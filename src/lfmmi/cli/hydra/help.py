"""What `--help` shows for the commands that take KEY=VALUE settings."""

import json
import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lfmmi.cli.hydra.meanings import Section, Setting, sections
from lfmmi.errors import InputError
from lfmmi.support.settings import suggestion

_DATA = ["data", "data.train", "data.val", "data.test"]
COMMON_SETTINGS = {
    "train": [
        *_DATA,
        "data.normalize_text",
        "run_dir",
        "model",
        "model/encoder",
        "finetune_from",
        "lang.lexicon",
        "decode.lm",
        "trainer.max_epochs",
        "loader.max_frames",
        "optim.lr",
        "experiment",
        "seed",
    ],
    "prepare": [*_DATA, "lang.lexicon", "run_dir", "cache_dir", "loader.prepare_jobs"],
    "check": [*_DATA, "data.normalize_text", "model", "lang.lexicon", "lang.g2p"],
    "evaluate": ["checkpoint", "data", "data.test", "out_dir", "decode.lm", "sweep", "splits"],
    "align": ["checkpoint", "audio", "text", "text_file", "data", "data.test", "out_dir", "cuts"],
    "combine": ["checkpoints", "out", "data", "data.train"],
}
_KEY_WIDTH = 28
_MAX_WIDTH = 100
_MAX_CHOICES_NAMED = 10


def common_settings(command: str, config_name: str) -> list[Setting]:
    """The settings that most users need, each with the first sentence of its meaning."""
    by_name = {section.name: section for section in sections(config_name)}
    settings = []
    for key in COMMON_SETTINGS[command]:
        if section := by_name.get(key):
            meaning = _first_sentence(section.about)
            names = [choice.name for choice in section.choices]
            if len(names) <= _MAX_CHOICES_NAMED:
                meaning += f" One of: {', '.join(names)}."
            settings.append(Setting(key, section.default_choice, meaning))
        else:
            setting = next(setting for setting in _all_settings(config_name) if setting.key == key)
            settings.append(replace(setting, meaning=_first_sentence(setting.meaning)))
    return settings


def common_help(command: str, config_name: str, config: Mapping[str, Any] | None) -> str:
    """The common settings, and how to find the others.

    Args:
        config: as Hydra has composed it. Its values are shown in place of the defaults.
    """
    lines = ["common settings, each written as KEY=VALUE:"]
    for setting in common_settings(command, config_name):
        lines += _setting_lines(setting if config is None else _as_given(setting, config))
    topics = ", ".join(section.name for section in sections(config_name)[1:])
    return "\n".join(
        [
            *lines,
            "",
            "more help:",
            *_columns("--help SECTION", f"All the settings of one of: {topics}."),
            *_columns("--help WORD", "The settings whose names contain WORD."),
            *_columns("--help all", "Every setting, with its default and full meaning."),
            *_columns("--cfg", "Print the values of a command, and do not run it."),
            *_columns("--hydra-help", "Hydra's flags, for sweeps and config files."),
        ]
    )


def _as_given(setting: Setting, config: Mapping[str, Any]) -> Setting:
    section, _, name = setting.key.rpartition(".")
    values = config.get(section) if section else {**config, **config["hydra"]["runtime"]["choices"]}
    if not isinstance(values, dict) or name not in values:
        return setting
    value = values[name]
    text = value if isinstance(value, str) else json.dumps(value).replace('"', "")
    return replace(setting, default=text)


def topic_help(config_name: str, topic: str) -> str:
    """All settings, those of the section `topic`, or those that have it in their names."""
    topic = topic.rstrip(".")
    chosen = [
        section
        for section in sections(config_name)
        if topic in ("all", section.name, section.name.replace("/", "."))
    ]
    if chosen:
        return "\n\n".join("\n".join(_section_lines(section)) for section in chosen)
    everything = _all_settings(config_name)
    if matches := [setting for setting in dict.fromkeys(everything) if topic in setting.key]:
        return "\n".join(line for setting in matches for line in _setting_lines(setting))
    names = [section.name for section in sections(config_name)]
    advice = suggestion(topic, [*names, *(setting.key for setting in everything)])
    if not advice.startswith("Did you mean"):
        advice = "`--help all` lists every setting."
    raise InputError(f"No setting has {topic!r} in its name. {advice}")


def _all_settings(config_name: str) -> Sequence[Setting]:
    return [setting for section in sections(config_name) for setting in section.all_settings()]


def _section_lines(section: Section) -> list[str]:
    lines = _wrapped(f"{section.name}: {section.about}")
    for setting in section.settings:
        lines += _setting_lines(setting)
    for choice in section.choices:
        default = " (the default)" if choice.name == section.default_choice else ""
        lines += ["", *_wrapped(f"{section.name}={choice.name}{default}: {choice.about}")]
        for setting in choice.settings:
            lines += _setting_lines(setting)
    return lines


def _setting_lines(setting: Setting) -> list[str]:
    if setting.default == "???":
        return _columns(setting.key, f"Required. {setting.meaning}")
    if setting.default is None or "${" in setting.default:  # The meaning says it better.
        return _columns(setting.key, setting.meaning)
    return _columns(f"{setting.key}={setting.default.replace(', ', ',')}", setting.meaning)


def _columns(name: str, meaning: str) -> list[str]:
    lines = _wrapped(meaning, " " * _KEY_WIDTH)
    if len(name) + 4 > _KEY_WIDTH or not lines:
        return [f"  {name}", *lines]
    return [f"  {name}".ljust(_KEY_WIDTH) + lines[0].lstrip(), *lines[1:]]


def _wrapped(text: str, indent: str = "") -> list[str]:
    width = min(max(shutil.get_terminal_size().columns, 2 * _KEY_WIDTH), _MAX_WIDTH)
    return textwrap.wrap(
        text.replace("`", ""),
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", text, maxsplit=1)[0]
