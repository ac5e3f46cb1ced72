"""`data=folder`: audio files, each beside a transcript of the same name."""

import os
from pathlib import Path
from typing import Any

from lfmmi.audio.folders import is_recording, visible_files, warn_of_other_files
from lfmmi.audio.reading import AudioFile
from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT, Corpus, Problems, Skip, Split
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.request import Request, SetOptions
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.support.settings import configured
from lfmmi.text.transcripts import TRANSCRIPT_SUFFIXES, read_transcript

# Without a recording of the same name, these are not transcripts whose audio is missing.
_DOCUMENTS = ("readme", "license", "licence", "copying", "changelog")


def load_folder(options: dict[str, Any], request: Request) -> Corpus:
    sets = configured(SetOptions, "data", options).requested_paths(request)
    return Corpus().with_splits(
        {name: read_folders(name, folders, request.problems) for name, folders in sets.items()}
    )


def read_folders(name: str, folders: list[Path], problems: Problems) -> Split:
    """An id is the path in the folder, with no suffix. The speaker is the first subfolder.

    Of several folders, each one's own name begins its ids, since their files may be named alike.
    """
    parts = []
    for folder in folders:
        prefix = f"{Path(os.path.abspath(folder)).name}/" if len(folders) > 1 else ""
        parts.append(_read_folder(name, folder, prefix, problems))
    return join_splits(parts, problems)


def _read_folder(name: str, folder: Path, prefix: str, problems: Problems) -> Split:
    recordings, transcripts = _find_files(folder, problems)
    prefix = "_".join(prefix.split())
    transcribed = not transcripts.keys().isdisjoint(recordings)
    if recordings and not transcribed and name in ("train", "val"):
        problems.error(
            f"{folder}: no recording has a .txt or .lab file, or subtitles, beside it. Add them."
        )
    skipped = []
    ids, texts, speakers, paths, origins = (Strings() for _ in range(5))
    for key in recordings | transcripts:
        utterance, speaker = prefix + key, prefix + key.partition("/")[0]
        if transcribed and key not in transcripts:
            skipped.append(Skip(utterance, NO_TRANSCRIPT, recordings[key]))
            continue
        try:
            text = " ".join(read_transcript(transcripts[key]).split()) if transcribed else None
        except InputError as error:
            problems.error(str(error))
            continue
        if key not in recordings:
            skipped.append(Skip(utterance, NO_AUDIO, transcripts[key], text, speaker))
            continue
        ids.append(utterance)
        texts.append(text or "")
        speakers.append(speaker)
        paths.append(recordings[key])
        origins.append(transcripts.get(key, recordings[key]))
    return Split(
        name,
        ids,
        texts,
        speakers,
        audio=Mapped(AudioFile, paths),
        origins=origins,
        transcript_files=origins if transcribed else None,
        skipped=skipped,
        transcribed=transcribed,
    )


def _find_files(folder: Path, problems: Problems) -> tuple[dict[str, str], dict[str, str]]:
    """The paths of the recordings and of the transcripts, by id."""
    paths = list(visible_files(folder.absolute()))
    warn_of_other_files(folder, paths)

    def id_of(path: str) -> str:
        return "_".join(os.path.splitext(os.path.relpath(path, folder))[0].split())

    recordings: dict[str, str] = {}
    for path in filter(is_recording, paths):
        key = id_of(path)
        if recordings.setdefault(key, path) != path:
            problems.error(f"{recordings[key]} and {path} are both {key}. Rename or remove one.")
    transcripts: dict[str, str] = {}
    for suffix in TRANSCRIPT_SUFFIXES:
        for path in paths:
            if path.lower().endswith(suffix):
                key = id_of(path)
                if key in recordings or os.path.basename(key).lower() not in _DOCUMENTS:
                    transcripts.setdefault(key, path)
    return recordings, transcripts
