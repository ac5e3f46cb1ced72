"""The `lfmmi` command. Each subcommand is the module of its name, imported only when it is run."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from lfmmi.cli.console import console_logging, say
from lfmmi.cli.failures import explanation, watching
from lfmmi.errors import InputError
from lfmmi.settings import suggestion

COMMANDS = {
    "train": "train a model, then evaluate it on the test set",
    "evaluate": "decode and score data sets with checkpoints",
    "transcribe": "turn audio files into words and their times",
    "align": "find the times of the words and phones of known transcripts",
    "check": "list a data set's problems before training",
    "prepare": "make a run's features, graphs and alignments ahead of it",
    "lm": "estimate an n-gram LM from text, as an ARPA file",
    "g2p": "pronounce new words, with a model learnt from a lexicon",
    "graph": "build a decoding graph from a lexicon and a word LM",
    "combine": "average checkpoints and recompute their batch statistics",
    "score": "recompute metrics and reports from stored results",
    "perplexity": "give word-level perplexity from results, models or other toolkits",
    "doctor": "show versions and check the kernels on this machine",
}


def main() -> int:
    """Run `lfmmi COMMAND ...`."""
    name, *argv = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("usage: lfmmi COMMAND [ARGUMENTS]\n")
        print("\n".join(f"  {command:<12}{summary}" for command, summary in COMMANDS.items()))
        print("\n`lfmmi train` alone trains on built-in data. `lfmmi COMMAND --help` has examples.")
        return 0
    if name not in COMMANDS:
        print(f"lfmmi: there is no command {name!r}. {suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2
    return report_errors(lambda: importlib.import_module(f"lfmmi.cli.{name}").main(argv))


def run_script(name: str, conf: Path) -> int:
    """Run `train.py` or `evaluate.py`, with the configs that lie beside it."""
    module = f"lfmmi.cli.{name}"
    return report_errors(lambda: importlib.import_module(module).main(sys.argv[1:], conf))


def report_errors(command: Callable[[], int | None]) -> int:
    """Run a command with its messages on the console, and return its exit status."""
    with watching() as interrupted:
        try:
            with console_logging():
                status = command() or 0
        except BrokenPipeError:
            # Python flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except BaseException as error:
            # Lightning answers Ctrl-C with exit(1).
            causes = (error, error.__context__)
            if interrupted.is_set() or any(isinstance(each, KeyboardInterrupt) for each in causes):
                return 130
            message = str(error) if isinstance(error, InputError) else explanation(error)
            debugging = os.getenv("LFMMI_TRACEBACK") or os.getenv("HYDRA_FULL_ERROR") == "1"
            if message is None or debugging or not isinstance(error, Exception):
                raise
            say(f"lfmmi: error: {message}")
            return 1
        return 130 if interrupted.is_set() else status
