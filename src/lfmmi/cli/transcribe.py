"""Turn audio files into words.

A file that cannot be read is reported, and the others are still transcribed.

examples:
  lfmmi transcribe runs/mine/final.ckpt lectures/ --format srt --out-dir subtitles
  lfmmi transcribe runs/mine/final.ckpt talk.wav call.flac --format ctm
  lfmmi transcribe runs/mine/final.ckpt lecture.mp3 --adapt
  arecord -f S16_LE -r 16000 | lfmmi transcribe runs/mine/final.ckpt - --stream
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lfmmi.cli.arguments import add_imports, add_overwrite, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.formats.results import Transcription
    from lfmmi.recognizer.recognizer import Recognizer

# After so many failures, a missing file gets no suggestion: finding one reads its whole folder.
_MAX_SUGGESTIONS = 10
_KEYWORDS = {"null": None, "true": True, "false": False}


class _Job(NamedTuple):
    audio: str
    name: str  # What a CTM calls the recording.
    output: Path | None  # None prints the result.


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("transcribe", __doc__)
    parser.add_argument("checkpoint", help="a run's final.ckpt, an exported folder, or hf:NAME")
    parser.add_argument(
        "audio", nargs="+", help="audio or video files, folders of them, or - for standard input"
    )
    parser.add_argument(
        "--format",
        choices=["text", "json", "ctm", "srt", "vtt"],
        default="text",
        help="text: the words, after the path and a tab if there are several files; json: one "
        "object per line, with times, confidences and alternatives; ctm: one word per line; srt "
        "and vtt: subtitles",
    )
    parser.add_argument(
        "--out-dir", type=Path, help="write a file for each recording here, instead of printing"
    )
    parser.add_argument(
        "--channel",
        type=_channel,
        metavar="N|each",
        help="use one channel, from 0, or transcribe each (default: average them)",
    )
    parser.add_argument(
        "--decode",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a decode setting, such as lm=FILE.arpa or graph=FILE; may be repeated",
    )
    parser.add_argument(
        "--adapt",
        action="store_true",
        help="take each recording as one speaker, train the model on its own transcript of it, and "
        "transcribe it again; the checkpoint is left as it is",
    )
    parser.add_argument(
        "--stream",
        action="store_true",
        help="print each sentence as it ends, and on a terminal the words so far",
    )
    parser.add_argument(
        "--pause",
        type=float,
        metavar="SECONDS",
        help="with --stream: the silence that ends a sentence, or half of it where the LM expects "
        "the end (default: 1)",
    )
    parser.add_argument(
        "--sample-rate",
        type=int,
        metavar="HZ",
        help="with --stream: the input is raw 16-bit mono PCM at this rate",
    )
    parser.add_argument(
        "--device", default="cpu", help="where the network runs, such as cuda (default: cpu)"
    )
    add_overwrite(parser)
    add_imports(parser)
    return parser


def _channel(text: str) -> int | str:
    if text == "each":
        return text
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a number from 0, or each")
    return int(text)


def main(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    _check_stream_options(args)
    with without_collecting_garbage():
        from lfmmi.files.outputs import Outputs, named_paths
        from lfmmi.recognizer.recognizer import load
        from lfmmi.support.progress import progress

        settings = decode_settings(args.decode)
        jobs = _jobs(args)
        inputs = [args.checkpoint, *named_paths(settings), *(job.audio for job in jobs)]
        outputs = Outputs("transcript", inputs=inputs, overwrite=args.overwrite)
        outputs.check(*(job.output for job in jobs if job.output))
        import_modules(vars(args))
        if args.adapt:
            from lfmmi.training.adaptation.recordings import load_adapting

            recognizer: Recognizer = load_adapting(args.checkpoint, args.device, settings)
        else:
            recognizer = load(args.checkpoint, device=args.device, **settings)
        recognizer.load_search()  # So that a bad LM is reported once, and not for each file.
    if args.stream:
        _stream(recognizer, jobs[0], args)
        return 0
    failures = 0
    with progress("Transcribing", len(jobs), "files") as advance:
        for job in jobs:
            try:
                if failures >= _MAX_SUGGESTIONS and not os.path.exists(job.audio):
                    raise InputError(f"{job.audio}: there is no such file. Check the path.")
                results = _transcribe(recognizer, job.audio, args.channel, len(jobs) == 1)
            except InputError as error:
                print(f"lfmmi: error: {error}", file=sys.stderr)
                failures += 1
            else:
                text = _formatted(results, job, args)
                if job.output:
                    outputs.write_text(job.output, text)
                else:
                    print(text, end="", flush=True)
            advance(1)
    return int(failures > 0)


def _check_stream_options(args: argparse.Namespace) -> None:
    if "-" in args.audio:
        if len(args.audio) > 1 or args.out_dir or args.channel == "each":
            raise InputError("Standard input takes no other audio, --out-dir or --channel each.")
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("- reads audio from standard input. Pipe some in, as from arecord.")
    if not args.stream:
        if args.pause is not None or args.sample_rate is not None:
            raise InputError("--pause and --sample-rate are for --stream. Add that, or drop them.")
    elif args.adapt:
        raise InputError(
            "--adapt hears the whole recording first, so it cannot --stream. Drop one."
        )
    elif len(args.audio) > 1 or os.path.isdir(args.audio[0]) or args.channel == "each":
        raise InputError("--stream reads one input, as one channel. Run a command for each.")
    elif args.out_dir or args.format in ("srt", "vtt"):
        raise InputError("--stream prints text, json or ctm. For files or subtitles, drop it.")


def _stream(recognizer: Recognizer, job: _Job, args: argparse.Namespace) -> None:
    from lfmmi.cli.live import live_sentences
    from lfmmi.recognizer.stream.endpoints import Endpoints

    endpoints = Endpoints() if args.pause is None else Endpoints(args.pause)
    sentences = live_sentences(recognizer, job.audio, args.sample_rate, args.channel, endpoints)
    for sentence in sentences:
        print(_formatted({args.channel: sentence}, job, args), end="", flush=True)


def decode_settings(arguments: list[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments as `decode.KEY=VALUE` is read by the commands that use Hydra."""
    from lfmmi.recognizer.searches import FILE_SETTINGS, merge_settings

    settings: dict[str, Any] = {}
    for argument in arguments:
        parts = re.fullmatch(r"(?:decode\.)?(\w+)=(.+)", argument, re.ASCII | re.DOTALL)
        if parts is None:
            raise InputError(f"--decode {argument!r} is not a setting. Write it as KEY=VALUE.")
        key, text = parts.groups()
        if quoted := re.fullmatch(r"""(['"])(.*)\1""", text):
            settings[key] = os.path.expanduser(quoted[2])
        elif key in FILE_SETTINGS and text.lower() != "null":  # The file 2024.10 is no number.
            settings[key] = os.path.expanduser(text)
        else:
            settings[key] = _plain_value(text)
    merge_settings({}, settings)  # Report a mistake now, before the wait for the model.
    return settings


def _plain_value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _KEYWORDS.get(text.lower(), text)


def _jobs(args: argparse.Namespace) -> list[_Job]:
    """Each recording, with the file for its result, which follows a folder's subfolders."""
    from lfmmi.audio.folders import recordings_under
    from lfmmi.formats.times import recording_names

    paths: list[str] = []
    outputs: list[Path | None] = []
    sources: dict[Path, str] = {}
    suffix = ".txt" if args.format == "text" else f".{args.format}"
    for given in args.audio:
        is_folder = given != "-" and os.path.isdir(given)
        if not (found := recordings_under(given) if is_folder else [given]):
            raise InputError(f"{given}: holds no audio or video file. Check the folder.")
        for path in found:
            output = None
            if args.out_dir:
                inner = os.path.relpath(path, given) if is_folder else os.path.basename(path)
                output = args.out_dir / (os.path.splitext(inner)[0] + suffix)
                if (other := sources.setdefault(output, path)) != path:
                    raise InputError(f"{other} and {path} would both be {output}. Rename one.")
            paths.append(path)
            outputs.append(output)
    if args.format in ("srt", "vtt") and len(paths) > 1 and not args.out_dir:
        raise InputError("Each recording needs a subtitle file of its own. Give --out-dir.")
    jobs = list(map(_Job, paths, recording_names(paths), outputs))
    if args.format == "ctm":  # NIST's tools need the recordings in order.
        jobs.sort(key=lambda job: job.name)
    return jobs


def _transcribe(
    recognizer: Recognizer, path: str, channel: int | str | None, progress_bar: bool
) -> dict[int | None, Transcription]:
    """The result of each channel that is asked for. None stands for their mean."""
    from lfmmi.audio.reading import check_exists, read_file

    channels: list[int | None]
    if isinstance(channel, str):
        check_exists(path)
        no_samples, _ = read_file(path, 0.0, 0.0)
        channels = list(range(len(no_samples)))
    else:
        channels = [channel]
    audio = sys.stdin.buffer if path == "-" else path
    return {
        number: recognizer.transcribe(audio, channel=number, progress_bar=progress_bar)
        for number in channels
    }


def _formatted(
    results: dict[int | None, Transcription], job: _Job, args: argparse.Namespace
) -> str:
    from lfmmi.formats import subtitles
    from lfmmi.formats.results import AdaptedTranscription
    from lfmmi.formats.times import ctm_lines, sorted_ctm

    adapted = {key: isinstance(result, AdaptedTranscription) for key, result in results.items()}
    comment = "Adapted to the speaker of this recording." if any(adapted.values()) else None
    names_channels = args.channel == "each"
    if args.format in ("srt", "vtt"):
        cues = []
        for channel, result in results.items():
            cues += subtitles.cues(result.words, f"[{channel}] " if names_channels else "")
        cues.sort(key=lambda cue: cue.start)
        return subtitles.srt(cues) if args.format == "srt" else subtitles.vtt(cues, comment)
    lines: list[str] = []
    for channel, result in results.items():
        if args.format == "json":
            lines.append(
                _json(result, job.audio, channel, adapted[channel] if args.adapt else None)
            )
        elif args.format == "ctm":
            lines += ctm_lines(job.name, result.words, channel)
        else:
            columns = []
            if not job.output and args.audio != [job.audio]:
                columns.append(job.audio)
            if names_channels:
                columns.append(str(channel))
            lines.append("\t".join([*columns, result.text]) + "\n")
    return sorted_ctm(lines, comment) if args.format == "ctm" else "".join(lines)


def _json(result: Transcription, path: str, channel: int | None, adapted: bool | None) -> str:
    entry: dict[str, Any] = {"audio": path}
    if channel is not None:
        entry["channel"] = channel
    if adapted is not None:
        entry["adapted"] = adapted
    entry |= {"text": result.text, "words": []}
    for word in result.words:
        timed = {"word": word.label, "start": word.start, "end": word.end}
        if word.score is not None:
            timed["confidence"] = round(math.exp(word.score), 4)
        entry["words"].append(timed)
    entry["alternatives"] = [{"text": text, "score": score} for text, score in result.alternatives]
    return json.dumps(entry, ensure_ascii=False) + "\n"
