"""`data=an4`: Carnegie Mellon University's AN4 corpus, with its own lexicon and unigram LM."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from lfmmi.audio.reading import AudioFile
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT, Corpus, Problems, Skip, Split, duplicate_id
from lfmmi.data.sources.corpora.download import download_folder, fetch_unpacked
from lfmmi.data.sources.request import Request, as_path
from lfmmi.errors import InputError
from lfmmi.files.missing import path_advice
from lfmmi.files.text import read_lines
from lfmmi.support.settings import configured

_LINE = re.compile(r"(.*)\(([^()\s]+)\)")
_MARKERS = {"<s>", "</s>", "<sil>"}


@dataclass(frozen=True)
class An4Options:
    root: Any = None
    download_dir: Any = None
    url: str = "https://github.com/cmusphinx/an4/archive/b567d13.tar.gz"


def load_an4(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(An4Options, "data", options)
    if given.root is None:
        folder = fetch_unpacked(given.url, download_folder(given.download_dir) / "an4")
    else:
        folder = as_path(given.root, "data.root")
    # In an unpacked archive, etc/ is one level down.
    found = [*folder.glob("etc/an4.dic"), *sorted(folder.glob("*/etc/an4.dic"))]
    if not found:
        advice = path_advice(folder, "Set data.root to the folder with etc/ and wav/.")
        raise InputError(f"{folder}: there is no etc/an4.dic. {advice}")
    etc = found[0].parent.absolute()
    splits: dict[str, Split] = {
        name: _read_split(name, etc, request.problems)
        for name in ("train", "test")
        if name in request.splits
    }
    return Corpus(
        train=splits.pop("train", None),
        tests=splits,
        lexicon=etc / "an4.dic",
        word_lm=next(filter(Path.is_file, [etc / "an4.lm", etc / "an4.ug.lm"]), None),
    )


def _read_split(name: str, etc: Path, problems: Problems) -> Split:
    listing, transcription = etc / f"an4_{name}.fileids", etc / f"an4_{name}.transcription"
    files = _unique(
        [(PurePosixPath(line).name, line, f"{listing}:{n}") for n, line in read_lines(listing)],
        problems,
    )
    lines = []
    for number, line in read_lines(transcription):
        where = f"{transcription}:{number}"
        if match := _LINE.fullmatch(line):
            words = (word for word in match[1].split() if word not in _MARKERS)
            lines.append((match[2], " ".join(words), where))
        else:
            problems.error(f"{where}: the line does not end with its (utterance-id). Add it.")
    texts = _unique(lines, problems)
    ids = sorted(files.keys() & texts.keys())
    skipped = [
        Skip(key, NO_AUDIO, where, text, key)
        for key, (text, where) in texts.items()
        if key not in files
    ]
    skipped += [
        Skip(key, NO_TRANSCRIPT, where) for key, (_, where) in files.items() if key not in texts
    ]
    return Split(
        name,
        ids,
        [texts[key][0] for key in ids],
        [PurePosixPath(files[key][0]).parent.name or key for key in ids],
        audio=[_audio(etc.parent / "wav" / files[key][0]) for key in ids],
        origins=[texts[key][1] for key in ids],
        skipped=skipped,
    )


def _unique(lines: list[tuple[str, str, str]], problems: Problems) -> dict[str, tuple[str, str]]:
    """From (id, value, where) to each id's value and where."""
    table: dict[str, tuple[str, str]] = {}
    for key, value, where in lines:
        if key in table:
            problems.error(duplicate_id(key, where, table[key][1]))
        table.setdefault(key, (value, where))
    return table


def _audio(stem: Path) -> AudioFile:
    candidates = [Path(f"{stem}{suffix}") for suffix in (".wav", ".flac", ".sph")]
    return AudioFile(next(filter(Path.is_file, candidates), candidates[0]))
