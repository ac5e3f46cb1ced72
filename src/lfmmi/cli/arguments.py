"""What the commands that take flags have in common."""

import argparse


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """The parser of `lfmmi <name>`. The description is its module's docstring, with examples."""
    return argparse.ArgumentParser(
        f"lfmmi {name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # A later flag would break the scripts that had come to use one.
    )


def add_imports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--imports",
        action="append",
        metavar="MODULE",
        help="a module that registers your own encoder or features; may be repeated",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files that this command did not write, or that have changed since",
    )
