"""Every setting with its default and meaning, for `--help` and for docs/settings.md.

A meaning is the comment after a key in conf/, or else on the lines just above it. The comment that
starts a file describes the file. The sections of `_CLASSES` have theirs under "Attributes:" in the
class's docstring. A key that has no comment means what it does in its group's first file, in its
class, or in train.yaml. Sources are read as text, since importing them would load torch.
"""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path

import yaml

from lfmmi.cli.hydra.shipped import conf_dir
from lfmmi.support.docstrings import Docstring

_CLASSES = [
    ("lang", "lang/config.py", "LangConfig"),
    ("features", "audio/features.py", "FeatureConfig"),
    ("features.options", "audio/filterbank.py", "FilterbankOptions"),
    ("features.options", "audio/filterbank.py", "MfccOptions"),
    ("augment", "data/inputs/augment.py", "AugmentConfig"),
    ("loader", "data/batching/config.py", "LoaderConfig"),
    ("scheduler", "training/optim.py", "SchedulerConfig"),
]
# The file that a group lists first, which explains the keys that its files share.
_FIRST_FILES = ("auto", "chain", "tdnnf", "adamw", "one_cycle", "default")
# Their files only give values to settings that are explained elsewhere.
_RECIPE_GROUPS = ("experiment", "preset", "profiler")


@dataclass(frozen=True)
class Setting:
    """A key, or a group such as `model/encoder`.

    Attributes:
        default: as YAML. None for a section, which only holds other keys.
        meaning: empty if none is written.
    """

    key: str
    default: str | None
    meaning: str


@dataclass(frozen=True)
class Choice:
    """One file of a group, such as `ctc` for `model=`."""

    name: str
    about: str
    settings: list[Setting]


@dataclass(frozen=True)
class Section:
    """The settings under one name: its own, and those of each choice if it is a group."""

    name: str
    about: str
    default_choice: str | None
    settings: list[Setting]
    choices: list[Choice]

    def all_settings(self) -> list[Setting]:
        return [
            *self.settings,
            *(setting for choice in self.choices for setting in choice.settings),
        ]


@cache
def sections(config_name: str) -> list[Section]:
    """The sections of the commands that read `conf/<config_name>.yaml`, its own keys first."""
    _, written = _read(conf_dir() / f"{config_name}.yaml")
    if config_name == "train":
        return _training_sections(written)
    training = {section.name: section for section in sections("train")}
    meanings = {name: section.about for name, section in training.items()}
    for section in training.values():
        meanings |= {setting.key: setting.meaning for setting in section.settings}
    own = [setting for setting in _filled(written, meanings) if setting.default is not None]
    groups = [setting.key for setting in own if (conf_dir() / setting.key).is_dir()]
    shared = [training.get(name) or _section(name, written) for name in groups]
    return [Section(config_name, "", None, own, []), *shared]


def _training_sections(written: list[Setting]) -> list[Section]:
    files = sorted(conf_dir().glob("*/**/*.yaml"))
    groups = [path.parent.relative_to(conf_dir()).as_posix() for path in files]
    names = [setting.key for setting in written if setting.default is None or setting.key in groups]
    names.insert(names.index("model") + 1, "model/encoder")
    names = list(dict.fromkeys([*names, *groups]))
    own = [setting for setting in written if setting.key.partition(".")[0] not in names]

    known = {setting.key: setting for source in _CLASSES for setting in _class_settings(*source)}
    encoder_choice = _read(conf_dir() / "model/chain.yaml")[1][0]
    for setting in [*written, encoder_choice]:
        if setting.meaning or setting.key not in known:
            known[setting.key] = setting
        elif setting.key not in names:  # A class has the meaning, and train.yaml the default.
            known[setting.key] = replace(known[setting.key], default=setting.default)
    rest = [_section(name, list(known.values())) for name in names]
    return [Section("train", "", None, own, []), *rest]


def _section(name: str, listed: list[Setting]) -> Section:
    """`listed` are the settings outside the groups' files, of this section and of others."""
    meanings = {setting.key: setting.meaning for setting in listed}
    paths = sorted((conf_dir() / name).glob("*.yaml"))
    paths.sort(key=lambda path: path.stem not in _FIRST_FILES)
    choices = []
    for path in paths:
        about, settings = _read(path)
        if name in _RECIPE_GROUPS:
            settings = []
        # A group within the group has its own section, and a bare `kind` only repeats the choice.
        settings = [
            setting
            for setting in settings
            if setting.default is not None
            and "/" not in setting.key
            and (setting.meaning or not setting.key.endswith((".kind", "._target_")))
        ]
        choices.append(Choice(path.stem, about, _filled(settings, meanings)))
        meanings = {
            setting.key: setting.meaning for setting in settings if setting.meaning
        } | meanings
    head = next((setting for setting in listed if setting.key == name), Setting(name, None, ""))
    own = [setting for setting in listed if setting.key.startswith(f"{name}.")]
    return Section(name, head.meaning, head.default, own, choices)


def _filled(settings: list[Setting], meanings: dict[str, str]) -> list[Setting]:
    return [
        replace(setting, meaning=setting.meaning or meanings.get(setting.key, ""))
        for setting in settings
    ]


def _read(path: Path) -> tuple[str, list[Setting]]:
    """A YAML file's opening comment, and its keys in full, with its own comments."""
    text = path.read_text(encoding="utf-8")
    lines = text.splitlines()
    opening = list(takewhile(_is_comment, lines))
    lines[: len(opening)] = [""] * len(opening)
    group = path.parent.relative_to(conf_dir()).parts
    prefix = "" if "# @package _global_" in opening else "".join(f"{part}." for part in group)

    def comment(key: yaml.Node, value: yaml.Node) -> str:
        row = key.start_mark.line
        end = value.end_mark if value.end_mark.line == row else key.end_mark
        if after := lines[row][end.column :].partition("#")[2].strip():
            return after
        above = list(takewhile(_is_comment, reversed(lines[:row])))
        return _joined(above[::-1])

    def walk(mapping: yaml.Node, prefix: str) -> Iterator[Setting]:
        for key, value in mapping.value:
            if key.value == "defaults":
                for entry in value.value:
                    if isinstance(entry, yaml.MappingNode):
                        name, choice = entry.value[0]
                        full_name = "/".join([*group, name.value.split()[-1]])
                        yield Setting(full_name, choice.value, comment(name, choice))
            elif isinstance(value, yaml.MappingNode) and not value.flow_style:
                yield Setting(prefix + key.value, None, comment(key, value))
                yield from walk(value, f"{prefix}{key.value}.")
            else:
                default = text[value.start_mark.index : value.end_mark.index]
                if "\n" in default:
                    default = "..."
                yield Setting(prefix + key.value, default, comment(key, value))

    about = _joined([line for line in opening if not line.startswith("# @package")])
    root = yaml.compose(text, yaml.SafeLoader)
    return about, list(walk(root, prefix)) if root else []


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _joined(comments: list[str]) -> str:
    return " ".join(line.lstrip().removeprefix("#").strip() for line in comments)


def _class_settings(section: str, file: str, name: str) -> Iterator[Setting]:
    module = ast.parse((Path(__file__).parents[2] / file).read_text(encoding="utf-8"))
    constants = {
        ast.unparse(node.targets[0]): node.value
        for node in module.body
        if isinstance(node, ast.Assign)
    }
    cls = next(node for node in module.body if isinstance(node, ast.ClassDef) and node.name == name)
    meanings = Docstring.parse(ast.get_docstring(cls) or "").entries("Attributes")
    for node in cls.body:
        if isinstance(node, ast.AnnAssign):
            key, value = ast.unparse(node.target), node.value or ast.Constant(None)
            default = "{}"  # A call is `field(default_factory=dict)`.
            if not isinstance(value, ast.Call):
                literal = ast.literal_eval(constants.get(ast.unparse(value), value))
                default = literal if isinstance(literal, str) else json.dumps(literal)
            yield Setting(f"{section}.{key}", default, meanings.get(key, ""))
