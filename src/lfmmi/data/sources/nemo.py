"""NeMo's manifests: a JSON object on each line, with `audio_filepath`, `text` and `duration`."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lfmmi.data.corpus import Problems
from lfmmi.data.sources.listing import Line, locate
from lfmmi.errors import InputError
from lfmmi.files.text import read_lines, read_whole

# Each is the names that NeMo takes for one field, in order of preference.
AUDIO_KEYS = ("audio_filepath", "audio_filename")
_TEXT_KEYS = ("text", "normalized_text")
_SPEAKER_KEYS = ("speaker", "speaker_id")


def is_nemo_line(line: str) -> bool:
    """A cut of Lhotse's may have the same key, as a custom field."""
    return any(f'"{key}"' in line for key in AUDIO_KEYS) and '"supervisions"' not in line


def read_nemo(manifest: Path, problems: Problems, *, with_text: bool = True) -> Iterator[Line]:
    for number, text in read_lines(manifest):
        where = f"{manifest}:{number}"
        try:
            yield _parse(text, manifest, where, with_text)
        except InputError as error:
            problems.error(f"{where}: {error}")


def _parse(line: str, manifest: Path, where: str, with_text: bool) -> Line:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        said = getattr(error, "msg", error)
        raise InputError(f"not a line of JSON ({said}). Write one object on each line.") from None
    if not isinstance(entry, dict) or not (audio := _string(entry, *AUDIO_KEYS)):
        raise InputError("it has no audio_filepath. Write one object on each line, with that key.")
    text = _string(entry, *_TEXT_KEYS) if with_text else None
    if with_text and text is None and (text_file := _string(entry, "text_filepath")):
        text = read_whole(_located(text_file, manifest))
    return Line(
        where,
        _located(audio, manifest),
        text,
        _string(entry, *_SPEAKER_KEYS),
        _seconds(entry, "offset"),
        _seconds(entry, "duration"),
    )


def _located(name: str, manifest: Path) -> str:
    """As NeMo does, look beside the manifest before the working directory."""
    return locate(os.path.expanduser(name), manifest, manifest.absolute().parent)


def _string(entry: dict[str, Any], *keys: str) -> str | None:
    """The first of these fields that the entry has. Digits may have been written as a number."""
    for key in keys:
        value = entry.get(key)
        if value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise InputError(f"its {key} is {value!r:.60}. Write one string, in quotes.")
        try:
            str(value).encode()
        except UnicodeEncodeError:
            raise InputError(f"its {key} has half a surrogate pair. Write it as UTF-8.") from None
        return str(value)
    return None


def _seconds(entry: dict[str, Any], key: str) -> float | None:
    value = entry.get(key)
    if value is None:
        return None
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise InputError(f"its {key} is {value!r:.60}. Give a number of seconds, such as 2.5.")
    return seconds
