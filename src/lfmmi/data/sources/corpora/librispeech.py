"""`data=librispeech` and `data=mini_librispeech`, read in the layout that they come in."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lfmmi.audio.reading import AudioFile, file_stamp
from lfmmi.data.columns import Mapped
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT, Corpus, Problems, Skip, Split
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.corpora.download import (
    download_folder,
    fetch,
    fetched_contents,
    listed_checksums,
)
from lfmmi.data.sources.kaldi.directory import find_files, read_split
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.request import UNLABELED, Request, as_path
from lfmmi.errors import InputError
from lfmmi.files.atomic import write_text
from lfmmi.files.cache import locked
from lfmmi.files.missing import path_advice
from lfmmi.files.strings import Strings
from lfmmi.files.text import read_lines
from lfmmi.support.progress import progress
from lfmmi.support.settings import check_choice, configured

LEXICON = "librispeech-lexicon.txt"
LMS = (
    "3-gram.pruned.3e-7.arpa.gz",
    "3-gram.pruned.1e-7.arpa.gz",
    "3-gram.arpa.gz",
    "4-gram.arpa.gz",
)
# OpenSLR's published checksums of the archives, in resources 12 and 31.
_MD5 = {
    "train-clean-100": "2a93770f6d5c6c964bc36631d331a522",
    "train-clean-360": "c0e676e450a7ff2f54aeade5171606fa",
    "train-other-500": "d1a0fd59409feb2c614ce4d30c387708",
    "train-clean-5": "5df7d4e78065366204ca6845bb08f490",
    "dev-clean": "42e2234ba48799c1f50f24a7926300a1",
    "dev-other": "c8d0bcc9cca99d4f8b62fcc847357931",
    "dev-clean-2": "6d7ab67ac6a1d2c993d050e16d61080d",
    "test-clean": "32fa31d27d2e1cad72775fee3f4849a9",
    "test-other": "fb5a50374b501bb3bac4815ee91d3135",
}
PARTS = tuple(_MD5)
_MINI = ("train-clean-5", "dev-clean-2")


@dataclass(frozen=True)
class LibriSpeechOptions:
    """`train`, `val` and `test` name parts of the corpus. Each test part is a set of its own.

    With a `root`, a part is any folder in it: laid out as the official ones, or as Kaldi's.
    """

    root: Any = None
    train: str | Sequence[str] | None = PARTS[:3]
    val: str | Sequence[str] | None = None
    test: str | Sequence[str] | None = ("test-clean", "test-other")
    lm: str = LMS[0]
    download_dir: Any = None
    url: str = "https://www.openslr.org/resources"


def load_librispeech(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(LibriSpeechOptions, "data", options)
    check_choice("data.lm", given.lm, LMS)
    parts = {name: _parts(given, name, request) for name in ("train", "val", "test")}
    root = _root(given, [part for names in parts.values() for part in names])
    folder = request.cache_dir.absolute() / "librispeech"

    def read(name: str, names: list[str]) -> Split:
        splits = [read_part(name, root / part, request.problems) for part in names]
        return join_splits(splits, request.problems)

    names = {"lexicon": LEXICON, "word_lm": given.lm}
    files = {key: _official_file(root, name) for key, name in names.items()}
    lexicon = files["lexicon"]
    return Corpus(
        read("train", parts["train"]) if parts["train"] else None,
        read("val", parts["val"]) if parts["val"] else None,
        {part: read(part, [part]) for part in parts["test"]},
        lexicon=None if lexicon is None else _with_unknown_word(lexicon, folder),
        word_lm=files["word_lm"],
        missing_files={
            key: f"There is no {name} in {root / 'lm'}. It is at openslr.org/11."
            for key, name in names.items()
            if files[key] is None
        },
    )


def part_folders(options: Mapping[str, Any], places: Sequence[Any]) -> list[Any]:
    """The places, with the folder of each one that is the name of an official part."""
    names = [place for place in places if isinstance(place, str) and place in PARTS]
    root = _root(configured(LibriSpeechOptions, "data", options), names)
    return [
        root / place if isinstance(place, str) and place in names else place for place in places
    ]


def _root(given: LibriSpeechOptions, parts: list[str]) -> Path:
    """The folder that holds the parts, which are downloaded unless the user has named one."""
    if given.root is None:
        return _download(given, parts)
    root = as_path(given.root, "data.root")
    if not root.is_dir():
        advice = path_advice(root, "Set data.root to the folder that holds the parts.")
        raise InputError(f"{root}: not a directory. {advice}")
    return (root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root).absolute()


def _parts(given: LibriSpeechOptions, name: str, request: Request) -> list[str]:
    value = getattr(given, name) if name in request.splits else None
    parts = [value] if isinstance(value, str) else list(value or ())
    for part in parts:
        if given.root is None:
            check_choice(f"A part in data.{name}", part, PARTS)
        elif (
            part in ("", ".", "..") or "/" in part or (name == "test" and part in ("train", "val"))
        ):
            raise InputError(f"data.{name}: {part!r} cannot name a part. Give a folder's name.")
    return parts


def _download(given: LibriSpeechOptions, parts: list[str]) -> Path:
    folder = download_folder(given.download_dir)
    root = folder / "LibriSpeech"

    def checksum(resource: int, name: str) -> str | None:
        # Another server may hold other archives under these names, and then has its own list.
        official = "openslr" in (urlsplit(given.url).hostname or "")
        md5 = _MD5.get(name.removesuffix(".tar.gz")) if official else None
        return md5 or listed_checksums(f"{given.url}/{resource}/md5sum.txt").get(name)

    with locked(root):
        # Lhotse marks a finished part in the same way, so the two can share their downloads.
        for part in parts:
            if (root / part / ".completed").exists():
                continue
            if os.path.lexists(root / part):  # Ours appear whole, with their mark.
                raise InputError(
                    f"{root / part}: exists, and is not a finished download. If it is complete, "
                    f"give data.root={root}. Otherwise delete it, and run again."
                )
            resource, name = 31 if part in _MINI else 12, f"{part}.tar.gz"
            url = f"{given.url}/{resource}/{name}"
            with fetched_contents(url, folder / name, checksum(resource, name)) as contents:
                (contents / "LibriSpeech" / part / ".completed").touch()
                root.mkdir(exist_ok=True)
                for path in (contents / "LibriSpeech").iterdir():
                    if not os.path.lexists(root / path.name):  # Every part has a README.TXT.
                        path.rename(root / path.name)
    for name in (LEXICON, given.lm):
        if not (root / "lm" / name).exists():
            fetch(f"{given.url}/11/{name}", root / "lm" / name, checksum(11, name))
    return root


def _official_file(root: Path, name: str) -> Path | None:
    for folder in (root / "lm", root, root.parent / "lm", root.parent):
        if (folder / name).is_file():
            return folder / name
    return None


def _with_unknown_word(lexicon: Path, folder: Path) -> Path:
    """The official lexicon lacks some words of the transcripts. As Kaldi does, add `<UNK>`."""
    path = folder / f"lexicon-{_digest(file_stamp(lexicon))}.txt"
    if not path.exists():
        lines = [line for _, line in read_lines(lexicon)]
        if not any(line.split()[0].upper() == "<UNK>" for line in lines):
            lines.append("<UNK> SPN")
        write_text(path, "\n".join(lines) + "\n")
    return path


def _digest(stamp: str) -> str:
    return hashlib.sha256(os.fsencode(stamp)).hexdigest()[:16]


def read_part(name: str, part: Path, problems: Problems) -> Split:
    """Its utterances, sorted by id."""
    with_text = name != UNLABELED
    if (part / "wav.scp").exists():
        tables = find_files(part, "audio")
        if not with_text:
            tables.pop("text", None)
        return read_split(name, tables, KaldiOptions(), None, problems.error)
    files: dict[str, str] = {}
    lines = sorted(_walk(part, files, with_text))
    if not with_text:
        lines = [(key, path, "") for key, path in sorted(files.items())]
    if not lines:
        advice = "Set data.root to the folder that holds the parts, and name those you have."
        raise InputError(f"{part}: no such part of LibriSpeech here. {path_advice(part, advice)}")
    ids, texts, origins, paths = Strings(), Strings(), Strings(), Strings()
    skipped = []
    for key, where, text in lines:
        if key in files:
            ids.append(key)
            texts.append(text)
            origins.append(where)
            paths.append(files[key])
        else:
            skipped.append(Skip(key, NO_AUDIO, where, text, _speaker(key)))
    untranscribed = sorted(files.keys() - {key for key, _, _ in lines})
    skipped += [Skip(key, NO_TRANSCRIPT, files[key]) for key in untranscribed]
    speakers = Strings(map(_speaker, ids))
    audio = Mapped(AudioFile, paths)
    split = Split(name, ids, texts, speakers, audio=audio, origins=origins, skipped=skipped)
    return split.without_duplicates(problems)


def _speaker(key: str) -> str:
    return key.partition("-")[0]


def _walk(part: Path, files: dict[str, str], with_text: bool) -> Iterator[tuple[str, str, str]]:
    """Yield each transcript's id, `file:line` and text, and put each id's audio in `files`."""
    with progress(f"Listing {part.name}", None, "files") as advance:
        for parent, _, names in os.walk(part, followlinks=True):
            for name in names:
                path = os.path.join(parent, name)
                if name.endswith(".flac"):
                    files[name.removesuffix(".flac")] = path
                elif with_text and name.endswith(".trans.txt"):
                    for number, line in read_lines(path):
                        key, *words = line.split()
                        yield key, f"{path}:{number}", " ".join(words)
            advance(len(names))
