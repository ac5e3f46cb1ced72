"""`data=folder`: audio files, each beside a `.lab` or `.txt` file of the same name."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lfmmi.audio.reading import AudioFile
from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import Corpus, Request, SetOptions, Skip, Split, as_path, set_key
from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.strings import Strings
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.support.settings import configured

# These only pick a folder's recordings from among its other files. A file's bytes give its format.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".wma", ".amr"),
    *(".sph", ".aif", ".aiff", ".aifc", ".au", ".caf", ".w64", ".wv", ".ape", ".ac3", ".mp2"),
    *(".webm", ".mka", ".mkv", ".mp4", ".m4v", ".mov", ".avi", ".wmv", ".mpg", ".mpeg", ".3gp"),
    *(".flv", ".ogv", ".mts", ".ts", ".spx", ".weba"),
)
_TEXT_SUFFIXES = (".lab", ".txt")


def load_folder(options: dict[str, Any], request: Request) -> Corpus:
    places = configured(SetOptions, "data", options).requested(request)
    return Corpus().with_splits(
        {name: _read(name, as_path(path, set_key(name)), request) for name, path in places.items()}
    )


def files_under(folder: StrPath, suffixes: tuple[str, ...] = AUDIO_SUFFIXES) -> Iterator[str]:
    """In order, through subfolders and links, without hidden files such as macOS's `._a.wav`."""

    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error) from None

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        for name in sorted(names):
            if is_new and name.lower().endswith(suffixes) and not name.startswith("."):
                yield os.path.join(parent, name)


def read_transcript(path: StrPath) -> str:
    """A whole text file, with its lines."""
    return "\n".join(line for _, lines in read_line_blocks(path) for line in lines)


def _read(name: str, folder: Path, request: Request) -> Split:
    """An id is the path in the folder, with no suffix. The speaker is the first subfolder."""
    audio: dict[str, str] = {}
    written: dict[str, str] = {}
    for path in files_under(folder.absolute(), AUDIO_SUFFIXES + _TEXT_SUFFIXES):
        stem, suffix = os.path.splitext(os.path.relpath(path, folder))
        key = "_".join(stem.split())
        if suffix.lower() in _TEXT_SUFFIXES:
            written.setdefault(key, path)  # A .lab file comes first.
        elif audio.setdefault(key, path) != path:
            request.problems.error(f"{audio[key]} and {path} are both {key}. Rename or remove one.")
    skipped = [Skip(key, "no audio", path) for key, path in written.items() if key not in audio]
    transcribed = not written.keys().isdisjoint(audio)
    ids, texts, origins = Strings(), Strings(), Strings()
    for key, path in audio.items():
        if transcribed and key not in written:
            skipped.append(Skip(key, "no transcript", path))
            continue
        try:
            texts.append(" ".join(read_transcript(written[key]).split()) if transcribed else "")
        except InputError as error:
            request.problems.error(str(error))
            continue
        ids.append(key)
        origins.append(written.get(key, path))
    if audio and not transcribed and name in ("train", "val"):
        request.problems.error(
            f"{folder}: no recording has a .txt or .lab file beside it. Add them."
        )
    return Split(
        name,
        ids,
        texts,
        Strings(key.partition("/")[0] for key in ids),
        audio=Mapped(AudioFile, Strings(audio[key] for key in ids)),
        origins=origins,
        skipped=skipped,
        transcribed=transcribed,
    )
