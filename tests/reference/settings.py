"""docs/settings.md, from the comments in conf/ and the config classes' docstrings."""

from lfmmi.cli.hydra.meanings import sections
from tests.reference.markdown import page, table, text

CONFIGS = ("train", "evaluate", "align", "combine")
INTRODUCTION = """\
`lfmmi train`, `prepare`, `check`, `evaluate`, `align` and `combine` take settings as `KEY=VALUE`,
such as `optim.lr=1e-3`. Some names choose a whole set of values, as `model=ctc` does. `null` means
that a setting is not given. [Configuration](configuration.md) explains the syntax, and how to keep
settings in a file.

The terminal has the same information: `lfmmi train --help` shows the common settings, and
`lfmmi train --help decode` a whole section. In Python, a section is a dictionary of the same keys,
with `None` for `null`."""


def settings_page():
    found = {}
    for config in CONFIGS:
        for section in sections(config):
            found.setdefault(section.name, section)
    names = [*CONFIGS, *(name for name in found if name not in CONFIGS)]
    links = ", ".join(f"[{name}](#{name.replace('/', '')})" for name in names)
    blocks = [block for name in names for block in _section(found[name])]
    source = "the comments in conf/ and the config classes"
    return page(source, "# Settings", INTRODUCTION, f"The sections are {links}.", *blocks)


def _section(section):
    yield f"## {section.name}"
    if section.name == "train":
        yield "`lfmmi train`, `prepare` and `check` take these, and all from [data](#data) on."
    elif section.name in CONFIGS:
        yield f"`lfmmi {section.name}` takes these."
    yield text(section.about)
    yield _table(section.settings)
    if len(section.choices) > 1 and not section.all_settings():
        rows = [[f"`{choice.name}`", choice.about] for choice in section.choices]
        yield table([f"`{section.name}=`", "Meaning"], rows)
        return
    shown = set(section.settings)
    for choice in section.choices:
        if [other.name for other in section.choices] != ["default"]:
            default = " (the default)" if choice.name == section.default_choice else ""
            yield f"### {section.name}={choice.name}{default}"
        yield text(choice.about)
        yield _table([setting for setting in choice.settings if setting not in shown])
        if repeated := [f"`{setting.key}`" for setting in choice.settings if setting in shown]:
            yield f"As above: {', '.join(repeated)}."
        shown.update(choice.settings)


def _table(settings):
    rows = [
        [f"`{setting.key}`", _default(setting.default), setting.meaning] for setting in settings
    ]
    return table(["Setting", "Default", "Meaning"], rows) if rows else ""


def _default(default):
    if default == "???":
        return "required"
    if "${overrides_digest" in default or default == "...":
        return "automatic"
    return f"`{default}`"
