"""docs/commands.md, from what each command's `--help` is made of.

The printed help itself would differ with the terminal's width and the version of Python.
"""

import argparse
import importlib
import inspect
import re
import textwrap
from contextlib import suppress
from unittest import mock

from lfmmi.cli import COMMANDS
from lfmmi.cli.hydra.help import COMMON_SETTINGS, common_settings
from tests.reference.markdown import page, table, text

INTRODUCTION = """\
`lfmmi COMMAND --help` shows the same in the terminal. Some commands take flags, and others take
[settings](settings.md), which are written as `KEY=VALUE`."""


def commands_page():
    rows = [[f"[{name}](#lfmmi-{name})", _sentence(about)] for name, about in COMMANDS.items()]
    blocks = [block for name in COMMANDS for block in _command(name)]
    overview = table(["Command", "Use it to"], rows)
    return page("the commands' help", "# Commands", INTRODUCTION, overview, *blocks)


def arguments(name):
    """The actions of a command that takes flags."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        suppress(SystemExit),
    ):
        importlib.import_module(f"lfmmi.cli.{name}").main(["--help"])
    return [action for action in print_help.call_args.args[0]._actions if action.dest != "help"]


def _command(name):
    description = inspect.getdoc(importlib.import_module(f"lfmmi.cli.{name}"))
    about, examples = re.split(r"\nexamples?:\n", description)
    yield f"## lfmmi {name}"
    yield text(about.strip())
    yield f"```text\n{textwrap.dedent(examples)}\n```"
    if name in COMMON_SETTINGS:
        config = "train" if name in ("prepare", "check") else name
        rows = [[f"`{setting.key}`", setting.meaning] for setting in common_settings(name, config)]
        yield table(["Common setting", "Meaning"], rows)
        yield f"See [all its settings](settings.md#{config}), with their defaults."
    elif actions := arguments(name):
        rows = [
            [f"`{_usage(action)}`", _sentence(action.help % vars(action))] for action in actions
        ]
        yield table(["Argument", "Meaning"], rows)


def _usage(action):
    value = action.metavar or action.dest.upper()
    if action.choices and not action.metavar:
        value = "{" + ",".join(map(str, action.choices)) + "}"
    if isinstance(value, tuple):
        value = " ".join(value)
    if action.nargs in ("+", "*"):
        value += " ..."
    if action.nargs == 0:
        value = ""
    return f"{', '.join(action.option_strings)} {value}".strip()


def _sentence(words):
    """Help texts start in lower case. One that starts with a value, as in `text: ...`, stays so."""
    if re.match(r"[a-z]+[ ,']", words):
        words = words[0].upper() + words[1:]
    return f"{words}."
