"""`data=librispeech` and `data=mini_librispeech`, through Lhotse's download and preparation."""

import hashlib
import http.client
import logging
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfmmi.data.audio import file_stamp
from lfmmi.data.batching.workers import usable_cores
from lfmmi.data.cache import locked
from lfmmi.data.corpus import Corpus, Request, Split, as_path
from lfmmi.data.sources.corpora.download import BY_HAND, download_folder, fetch
from lfmmi.data.sources.lhotse.manifests import read_manifests
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.missing import path_advice
from lfmmi.files.text import read_lines
from lfmmi.progress import progress
from lfmmi.settings import check_choice, configured

logger = logging.getLogger(__name__)

LEXICON = "librispeech-lexicon.txt"
LMS = (
    "3-gram.pruned.3e-7.arpa.gz",
    "3-gram.pruned.1e-7.arpa.gz",
    "3-gram.arpa.gz",
    "4-gram.arpa.gz",
)
PARTS = (
    *("train-clean-100", "train-clean-360", "train-other-500", "train-clean-5"),
    *("dev-clean", "dev-other", "dev-clean-2", "test-clean", "test-other"),
)


@dataclass(frozen=True)
class LibriSpeechOptions:
    """`train`, `val` and `test` name parts of the corpus. Each test part is a set of its own."""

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
    if given.root is None:
        root = _download(given, [part for each in parts.values() for part in each])
    else:
        root = as_path(given.root, "data.root")
        if not root.is_dir():
            advice = path_advice(root, "Set data.root to the folder that holds the parts.")
            raise InputError(f"{root}: not a directory. {advice}")
        root = (root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root).absolute()
    folder = request.cache_dir.absolute() / "librispeech"

    def read(name: str, names: list[str]) -> Split:
        manifests = [_manifest(root, part, folder) for part in names]
        return read_manifests(name, manifests, request.problems)

    lexicon = _official_file(root, LEXICON)
    return Corpus(
        read("train", parts["train"]) if parts["train"] else None,
        read("val", parts["val"]) if parts["val"] else None,
        {part: read(part, [part]) for part in parts["test"]},
        lexicon=None if lexicon is None else _with_unknown_word(lexicon, folder),
        word_lm=_official_file(root, given.lm),
    )


def _parts(given: LibriSpeechOptions, name: str, request: Request) -> list[str]:
    value = getattr(given, name) if name in request.splits else None
    parts = [value] if isinstance(value, str) else list(value or ())
    for part in parts:
        check_choice(f"A part in data.{name}", part, PARTS)
    return parts


def _download(given: LibriSpeechOptions, parts: list[str]) -> Path:
    from lhotse.recipes.librispeech import download_librispeech

    folder = download_folder(given.download_dir)
    root = folder / "LibriSpeech"
    with locked(root):
        try:
            download_librispeech(folder, dataset_parts=parts, base_url=given.url)
        except (
            OSError,
            EOFError,
            ValueError,
            tarfile.TarError,
            http.client.HTTPException,
        ) as error:
            raise InputError(f"{given.url}: the download failed ({error}). {BY_HAND}") from None
    for name in (LEXICON, given.lm):
        fetch(f"{given.url}/11/{name}", root / "lm" / name)
    return root


def _official_file(root: Path, name: str) -> Path | None:
    for folder in (root / "lm", root, root.parent / "lm", root.parent):
        if (folder / name).is_file():
            return folder / name
    logger.warning("There is no %s in %s. It is at openslr.org/11.", name, root / "lm")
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


def _manifest(root: Path, part: str, folder: Path) -> Path:
    """The part's CutSet, made again if any of its files has changed."""
    stamps = {}
    with progress(f"Listing {part}", None, "files") as advance:
        for parent, _, names in os.walk(root / part, followlinks=True):
            wanted = (name for name in names if name.endswith((".flac", ".trans.txt")))
            for file in (os.path.join(parent, name) for name in wanted):
                stamps[file] = file_stamp(file)
                advance(1)
    files = sorted(stamps)
    if not any(name.endswith(".trans.txt") for name in files):
        raise InputError(
            f"{root / part}: no such part of LibriSpeech here. Set data.root to the folder that "
            "holds the parts, and name those you have in data.train, data.val and data.test."
        )
    key = _digest("\0".join(stamps[file] for file in files))
    path = folder / f"{part}-{key}.jsonl.gz"
    with locked(path):
        if not path.exists():
            _prepare(root, part, path)
    return path


def _digest(stamps: str) -> str:
    return hashlib.sha256(os.fsencode(stamps)).hexdigest()[:16]


def _prepare(root: Path, part: str, path: Path) -> None:
    from lhotse import CutSet
    from lhotse.recipes.librispeech import prepare_librispeech

    try:
        made = prepare_librispeech(root, dataset_parts=[part], num_jobs=usable_cores())[part]
    except Exception as error:
        said = " ".join(str(error).split())[:400]
        raise InputError(f"{root / part}: Lhotse cannot prepare it ({said}). {BY_HAND}") from None
    recordings: Any = made["recordings"]
    by_id = {recording.id: recording for recording in recordings}
    # `CutSet.from_manifests` would rename the utterances.
    cuts = [
        by_id[each.id].to_cut().copy(supervisions=[each])
        for each in sorted(made["supervisions"], key=lambda each: each.id)
    ]
    with atomic_path(path) as partial:
        CutSet.from_cuts(cuts).to_file(partial)
