"""`data=folder`: audio files, each beside a transcript of the same name."""

import logging
import os
import re
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lfmmi.audio.folders import is_recording, visible_files, warn_of_other_files
from lfmmi.audio.formats import AUDIO_SUFFIXES
from lfmmi.audio.reading import AudioFile
from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT, Corpus, Problems, Skip, Split
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.request import UNLABELED, Request, SetOptions
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.files.written import was_written
from lfmmi.support.settings import configured
from lfmmi.text.annotations import without_speakers
from lfmmi.text.transcripts import TRANSCRIPT_SUFFIXES, read_transcript

logger = logging.getLogger(__name__)

# Without a recording of the same name, these are not transcripts whose audio is missing.
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|copyright|changelog|citation|requirements)([._-].*)?|"
    r"notes?|todo|info|about|log|meta(data)?|authors|credits|sources|speakers|chapters|books|"
    r"lexicon|dict(ionary)?|words|vocab(ulary)?|phones|phrases|prompts|(file)?list|files|"
    r"transcripts|transcriptions|md5sums?|checksums?",
    re.IGNORECASE,
)
# Nor are our own results, which users often keep inside the folder.
_OUTPUT_KINDS = ("transcript", "alignment", "evaluation")
_LANGUAGE = re.compile(r"\.[a-z]{2}([_-]\w+)?")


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
    recordings, texts_found = _find_files(folder, problems)
    transcripts = {} if name == UNLABELED else _matched(texts_found, recordings, problems)
    prefix = "_".join(prefix.split())
    transcribed = not transcripts.keys().isdisjoint(recordings)
    if recordings and not transcribed and name in ("train", "val"):
        problems.error(
            f"{folder}: no recording has a .txt or .lab file, or subtitles, beside it. Add them."
        )
    spoken = _read_texts(transcripts, problems) if transcribed else {}
    skipped = []
    ids, texts, speakers, paths, origins = (Strings() for _ in range(5))
    for key in recordings | transcripts:
        utterance, speaker = prefix + key, prefix + key.partition("/")[0]
        if transcribed and key not in transcripts:
            skipped.append(Skip(utterance, NO_TRANSCRIPT, recordings[key]))
            continue
        text = spoken.get(key)
        if transcribed and text is None:  # Its error has been reported.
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


def _read_texts(transcripts: dict[str, str], problems: Problems) -> dict[str, str]:
    """By id. With a file for each turn, it takes the whole folder to show that names recur."""
    files = {}
    for key, path in transcripts.items():
        try:
            files[key] = read_transcript(path).split("\n")
        except InputError as error:
            problems.error(str(error))
    lines = iter(without_speakers(list(chain.from_iterable(files.values()))))
    return {key: " ".join(" ".join(islice(lines, len(own))).split()) for key, own in files.items()}


def _find_files(folder: Path, problems: Problems) -> tuple[dict[str, str], dict[str, str]]:
    """The paths of the recordings and of the text files, by id."""
    paths = list(visible_files(folder.absolute()))
    warn_of_other_files(folder, paths)

    def id_of(path: str) -> str:
        return "_".join(os.path.splitext(os.path.relpath(path, folder))[0].split())

    recordings: dict[str, str] = {}
    for path in filter(is_recording, paths):
        key = id_of(path)
        if recordings.setdefault(key, path) != path:
            problems.error(f"{recordings[key]} and {path} are both {key}. Rename or remove one.")
    texts: dict[str, str] = {}
    for suffix in TRANSCRIPT_SUFFIXES:
        for path in paths:
            if path.lower().endswith(suffix):
                texts.setdefault(id_of(path), path)
    return recordings, texts


def _matched(
    texts: dict[str, str], recordings: dict[str, str], problems: Problems
) -> dict[str, str]:
    """Of a folder's text files, the transcripts, each under the id of its recording."""
    transcripts = {}
    for key, path in texts.items():
        stem, qualifier = os.path.splitext(key)
        if key in recordings:
            transcripts[key] = path
        elif stem in recordings and not any(map(str.isdigit, qualifier[:2])):
            # Downloaders write talk.en.vtt, and Whisper talk.wav.txt. talk.old.txt is neither.
            is_transcript = _LANGUAGE.fullmatch(qualifier) or qualifier.lower() in AUDIO_SUFFIXES
            if is_transcript and stem not in texts and transcripts.setdefault(stem, path) != path:
                problems.error(
                    f"{transcripts[stem]} and {path} are both transcripts of {recordings[stem]}. "
                    "Give one of them the recording's name, or remove the other."
                )
        elif _DOCUMENT.fullmatch(os.path.basename(key)):
            logger.info("%s has no recording, and by its name is no transcript.", path)
        elif not _is_our_output(path):
            transcripts[key] = path
    return transcripts


def _is_our_output(path: str) -> bool:
    return any(was_written(Path(os.path.realpath(path)), kind) for kind in _OUTPUT_KINDS)
