"""Turn audio files into words. An unreadable file is named, and the rest are done.

example:
  lfmmi transcribe runs/mine/final.ckpt talk.wav call.flac --format ctm
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import sys
from typing import TYPE_CHECKING

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.recognizer.recognizer import Transcription

_MOST_ADVISED = 10  # Looking for a near name reads the whole folder.


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("transcribe", __doc__)
    parser.add_argument("checkpoint", help="a run's final.ckpt")
    parser.add_argument("audio", nargs="+", help="files such as WAV or FLAC, at any sample rate")
    parser.add_argument(
        "--format",
        choices=["text", "json", "ctm"],
        default="text",
        help="text: the words, after the path and a tab if there are several files; json: an "
        "object a line, with times, confidences and alternatives; ctm: a word a line",
    )
    parser.add_argument(
        "--decode",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a decode setting, such as lm=FILE.arpa or graph=FILE; may be repeated",
    )
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    add_imports(parser)
    return parser


def main(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    settings = [each.removeprefix("decode.") for each in args.decode]
    if bad := [each for each in settings if not re.match(r"\w+=.", each, re.ASCII)]:
        raise InputError(f"--decode {bad[0]!r} is not a setting. Write it as KEY=VALUE.")

    from lfmmi.cli.config import import_modules, parse_values
    from lfmmi.progress import progress
    from lfmmi.recognizer.recognizer import load
    from lfmmi.recognizer.times import recording_names

    import_modules(vars(args))
    recognizer = load(args.checkpoint, device=args.device, **parse_values(settings))
    recognizer.transcribe([0.0], sample_rate=16000)  # A fault in the settings is no file's fault.
    failures = 0
    with progress("Transcribing", len(args.audio), "files") as advance:
        for path, name in zip(args.audio, recording_names(args.audio), strict=True):
            try:
                if failures >= _MOST_ADVISED and not os.path.exists(path):
                    raise InputError(f"{path}: there is no such file. Check the path.")
                result = recognizer.transcribe(path)
            except InputError as error:
                print(f"lfmmi: error: {error}", file=sys.stderr)
                failures += 1
            else:
                print(_lines(result, path, name, args), end="", flush=True)
            advance(1)
    return int(failures > 0)


def _lines(result: Transcription, path: str, name: str, args: argparse.Namespace) -> str:
    from lfmmi.recognizer.times import ctm_lines

    if args.format == "json":
        words = [
            {"word": w.label, "start": w.start, "end": w.end}
            | ({} if w.score is None else {"confidence": round(math.exp(w.score), 4)})
            for w in result.words
        ]
        others = [{"text": text, "score": score} for text, score in result.alternatives]
        entry = {"audio": path, "text": result.text, "words": words, "alternatives": others}
        return json.dumps(entry, ensure_ascii=False) + "\n"
    if args.format == "ctm":
        return "".join(ctm_lines(name, result.words))
    return f"{path}\t{result}\n" if len(args.audio) > 1 else f"{result}\n"
