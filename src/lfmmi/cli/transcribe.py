"""Turn audio files into words. An unreadable file is named, and the rest are done.

example:
  lfmmi transcribe runs/mine/final.ckpt talk.wav call.flac --format ctm
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path

from lfmmi.errors import InputError

_MOST_ADVISED = 10  # Looking for a near name reads the whole folder.


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "lfmmi transcribe",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("checkpoint")
    parser.add_argument("audio", nargs="+")
    parser.add_argument(
        "--format",
        choices=["text", "json", "ctm"],
        default="text",
        help="text: the words, after the path and a tab if there are several files; json: an "
        "object a line, with times and alternatives; ctm: a word a line",
    )
    parser.add_argument(
        "--decode",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a decode setting, such as lm=FILE.arpa or graph=FILE; may be repeated",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--imports", action="append", metavar="MODULE", help="registers your own encoder"
    )
    args = parser.parse_intermixed_args(argv)
    settings = [each.removeprefix("decode.") for each in args.decode]
    if bad := [each for each in settings if not re.match(r"\w+=.", each, re.ASCII)]:
        raise InputError(f"--decode {bad[0]!r} is not a setting. Write it as KEY=VALUE.")

    from lfmmi.cli.config import import_modules, parse_values
    from lfmmi.recognizer.recognizer import load
    from lfmmi.recognizer.times import ctm_lines, recording_names

    import_modules(vars(args))
    recognizer = load(args.checkpoint, device=args.device, **parse_values(settings))
    recognizer.transcribe([0.0], sample_rate=16000)  # A fault in the settings is no file's fault.
    failures = 0
    for path, name in zip(args.audio, recording_names(args.audio), strict=True):
        try:
            if failures >= _MOST_ADVISED and not os.path.exists(path):
                raise InputError(f"{path}: there is no such file. Check the path.")
            result = recognizer.transcribe(Path(path))
        except InputError as error:
            print(f"lfmmi: error: {error}", file=sys.stderr)
            failures += 1
            continue
        if args.format == "json":
            words = [{"word": w.label, "start": w.start, "end": w.end} for w in result.words]
            others = [{"text": text, "score": score} for text, score in result.alternatives]
            entry = {"audio": path, "text": result.text, "words": words, "alternatives": others}
            print(json.dumps(entry, ensure_ascii=False), flush=True)
        elif args.format == "ctm":
            print("".join(ctm_lines(name, result.words)), end="", flush=True)
        else:
            print(f"{path}\t{result}" if len(args.audio) > 1 else result, flush=True)
    return int(failures > 0)
