"""Turn audio files into words. An unreadable file is named, and the rest are done.

examples:
  lfmmi transcribe runs/mine/final.ckpt lectures/ --format srt --out-dir subtitles
  lfmmi transcribe runs/mine/final.ckpt talk.wav call.flac --format ctm
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.recognizer.recognizer import Recognizer, Transcription

_MOST_ADVISED = 10  # Looking for a near name reads the whole folder.


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("transcribe", __doc__)
    parser.add_argument("checkpoint", help="a run's final.ckpt")
    parser.add_argument("audio", nargs="+", help="audio or video files, or folders of them")
    parser.add_argument(
        "--format",
        choices=["text", "json", "ctm", "srt", "vtt"],
        default="text",
        help="text: the words, after the path and a tab if there are several files; json: an "
        "object a line, with times, confidences and alternatives; ctm: a word a line; srt and "
        "vtt: subtitles",
    )
    parser.add_argument(
        "--out-dir", type=Path, help="write a file for each recording here, instead of printing"
    )
    parser.add_argument(
        "--channel",
        type=_channel,
        metavar="N|each",
        help="one channel, from 0, or each apart (default: their mean)",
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


def _channel(text: str) -> int | str:
    if text != "each" and not text.isdecimal():
        raise argparse.ArgumentTypeError("give a number from 0, or each")
    return text if text == "each" else int(text)


def main(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    settings = [each.removeprefix("decode.") for each in args.decode]
    if bad := [each for each in settings if not re.match(r"\w+=.", each, re.ASCII)]:
        raise InputError(f"--decode {bad[0]!r} is not a setting. Write it as KEY=VALUE.")

    from lfmmi.cli.hydra.config import import_modules, parse_values
    from lfmmi.files.atomic import write_text
    from lfmmi.formats.times import recording_names
    from lfmmi.recognizer.recognizer import load
    from lfmmi.support.progress import progress

    files = _files(args)
    import_modules(vars(args))
    recognizer = load(args.checkpoint, device=args.device, **parse_values(settings))
    recognizer.load_search()  # So that a bad LM is reported once, and not for each file.
    failures = 0
    names = recording_names([path for path, _ in files])
    with progress("Transcribing", len(files), "files") as advance:
        for (path, output), name in zip(files, names, strict=True):
            try:
                if failures >= _MOST_ADVISED and not os.path.exists(path):
                    raise InputError(f"{path}: there is no such file. Check the path.")
                results = _transcribe(recognizer, path, args.channel, len(files) == 1)
            except InputError as error:
                print(f"lfmmi: error: {error}", file=sys.stderr)
                failures += 1
            else:
                named = not output and args.audio != [path]
                text = _formatted(results, path, name, named, args)
                write_text(output, text) if output else print(text, end="", flush=True)
            advance(1)
    return int(failures > 0)


def _files(args: argparse.Namespace) -> list[tuple[str, Path | None]]:
    """Each recording, with the file for its result, which follows a folder's subfolders."""
    from lfmmi.audio.folders import recordings_under

    files: list[tuple[str, Path | None]] = []
    owners: dict[Path, str] = {}
    suffix = ".txt" if args.format == "text" else f".{args.format}"
    for given in args.audio:
        is_folder = os.path.isdir(given)
        if not (paths := recordings_under(given) if is_folder else [given]):
            raise InputError(f"{given}: holds no audio or video file. Check the folder.")
        for path in paths:
            inner = os.path.relpath(path, given) if is_folder else os.path.basename(path)
            output = args.out_dir and args.out_dir / (os.path.splitext(inner)[0] + suffix)
            if output and owners.setdefault(output, path) != path:
                raise InputError(f"{owners[output]} and {path} would both be {output}. Rename one.")
            files.append((path, output))
    if args.format in ("srt", "vtt") and len(files) > 1 and not args.out_dir:
        raise InputError("Each recording needs a subtitle file of its own. Give --out-dir.")
    return files


def _transcribe(
    recognizer: Recognizer, path: str, channel: int | str | None, alone: bool
) -> dict[int | None, Transcription]:
    from lfmmi.audio.reading import check_exists, read_file

    if not isinstance(channel, str):
        return {channel: recognizer.transcribe(path, channel=channel, progress_bar=alone)}
    check_exists(path)
    count = len(read_file(path, 0.0, 0.0)[0])
    return {n: recognizer.transcribe(path, channel=n, progress_bar=alone) for n in range(count)}


def _formatted(
    results: dict[int | None, Transcription],
    path: str,
    name: str,
    named: bool,
    args: argparse.Namespace,
) -> str:
    from lfmmi.formats import subtitles
    from lfmmi.formats.times import ctm_lines

    apart = args.channel == "each"
    if args.format in ("srt", "vtt"):
        cues = [
            cue
            for channel, result in results.items()
            for cue in subtitles.cues(result.words, f"[{channel}] " * apart)
        ]
        return getattr(subtitles, args.format)(sorted(cues, key=lambda cue: cue.start))
    lines: list[str] = []
    for channel, result in results.items():
        if args.format == "json":
            lines.append(_json(result, path, channel))
        elif args.format == "ctm":
            lines += ctm_lines(name, result.words, channel)
        else:
            lines.append(f"{path}\t" * named + f"{channel}\t" * apart + f"{result}\n")
    return "".join(lines)


def _json(result: Transcription, path: str, channel: int | None) -> str:
    words = [
        {"word": w.label, "start": w.start, "end": w.end}
        | ({} if w.score is None else {"confidence": round(math.exp(w.score), 4)})
        for w in result.words
    ]
    others = [{"text": text, "score": score} for text, score in result.alternatives]
    source = {"audio": path} | ({} if channel is None else {"channel": channel})
    entry = {**source, "text": result.text, "words": words, "alternatives": others}
    return json.dumps(entry, ensure_ascii=False) + "\n"
