"""The `lfmmi` command. Each subcommand is the module of its name, imported only when it is run."""

import importlib
import sys
from pathlib import Path

from lfmmi.cli.exit_status import report_errors
from lfmmi.support.settings import suggestion
from lfmmi.version import RELEASE

COMMANDS = {
    "train": "train a model, then evaluate it on the test set",
    "evaluate": "measure a model's word error rate, or compare models",
    "transcribe": "turn audio files into words and their times",
    "export": "write a model as a folder that runs without torch",
    "serve": "recognise live audio for websocket clients, and show live captions",
    "info": "show what a model is, and where it came from",
    "align": "find the times of the words and phones of known transcripts",
    "check": "list a data set's problems before training",
    "prepare": "compute a run's features and graphs before training",
    "lm": "estimate an n-gram language model from text",
    "g2p": "pronounce new words, with a model learnt from a lexicon",
    "graph": "store a model's words and pronunciations, to change them",
    "combine": "average the weights of several checkpoints",
    "score": "score and compare stored results, or files of transcripts",
    "perplexity": "give word-level perplexity from results, models or other toolkits",
    "doctor": "show versions and check the kernels on this machine",
}


def main() -> int:
    """Run `lfmmi COMMAND ...`."""
    name, *argv = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("usage: lfmmi COMMAND [ARGUMENTS]\n       lfmmi --version\n")
        print("\n".join(f"  {command:<12}{summary}" for command, summary in COMMANDS.items()))
        print("\n`lfmmi train` alone runs a demo. `lfmmi COMMAND --help` has examples.")
        return 0
    if name == "--version":
        print(f"lfmmi {RELEASE}")
        return 0
    if name not in COMMANDS:
        print(f"lfmmi: there is no command {name!r}. {suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2
    return report_errors(lambda: importlib.import_module(f"lfmmi.cli.{name}").main(argv))


def run_script(name: str, conf: Path) -> int:
    """Run `train.py` or `evaluate.py`, with the configs that lie beside it."""
    module = f"lfmmi.cli.{name}"
    return report_errors(lambda: importlib.import_module(module).main(sys.argv[1:], conf))
