"""`data=auto`: each set is any source of speech, or a list of them. Content tells the kind."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from lfmmi.audio.folders import is_recording, visible_files
from lfmmi.data.corpus import Corpus, Problems, Split
from lfmmi.data.joining import join_splits
from lfmmi.data.sources.common_voice import is_common_voice_header, read_common_voice
from lfmmi.data.sources.corpora.librispeech import read_part
from lfmmi.data.sources.folder import read_folders
from lfmmi.data.sources.kaldi.load import load_kaldi
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.lhotse.manifest_files import holds_manifests
from lfmmi.data.sources.lhotse.manifests import has_audio, read_manifests, without_features
from lfmmi.data.sources.listing import Line, listed_split
from lfmmi.data.sources.nemo import is_nemo_line, read_nemo
from lfmmi.data.sources.request import UNLABELED, Request, as_path, set_key
from lfmmi.errors import InputError
from lfmmi.files.text import read_lines
from lfmmi.support.settings import configured

# A set's places, by their reader: "kaldi", "lhotse", "listing", "librispeech" or "folder".
Places = dict[str, list[Any]]


def load_auto(options: dict[str, Any], request: Request) -> Corpus:
    """It takes the options of `data=kaldi`, which include those of `data=lhotse`."""
    given = configured(KaldiOptions, "data", options)
    sets = {name: _by_reader(name, places) for name, places in given.requested(request).items()}
    if given.imports_graphs and any(places.keys() != {"kaldi"} for places in sets.values()):
        raise InputError("Kaldi's own graphs go with its data directories. Give one for each set.")
    cuts = {
        name: read_manifests(name, places["lhotse"], request, allow_pipes=given.allow_pipes)
        for name, places in sets.items()
        if "lhotse" in places
    }
    if request.source == "auto":
        # One model reads every set, so one set without audio makes it a model of stored features.
        has_stored = any(split.features is not None for split in cuts.values())
        if has_stored and not all(map(has_audio, cuts.values())):
            request = replace(request, source="features")
    corpus = _load_directories(options, sets, request)
    directories = corpus.splits()
    if request.source == "auto" and all(split.features is None for split in directories.values()):
        cuts = without_features(cuts)

    splits = {}
    for name, places in sets.items():
        parts: dict[str, Split | None] = {"kaldi": directories.get(name), "lhotse": cuts.get(name)}
        if "listing" in places:
            lines = _listed_lines(places["listing"], request.problems, with_text=name != UNLABELED)
            parts["listing"] = listed_split(name, lines, request.problems)
        if "librispeech" in places:
            read = [read_part(name, part, request.problems) for part in places["librispeech"]]
            parts["librispeech"] = join_splits(read, request.problems)
        if "folder" in places:
            parts["folder"] = read_folders(name, places["folder"], request.problems)
        # A part is missing if its error was collected.
        if found := [part for reader in places if (part := parts[reader]) is not None]:
            splits[name] = join_splits(found, request.problems)
    return corpus.with_splits(splits)


def _by_reader(name: str, places: list[Any]) -> Places:
    """Places of one kind are read together: recordings may be apart from their supervisions."""
    grouped = defaultdict(list)
    for place in places:
        if hasattr(place, "to_dicts"):  # A CutSet.
            grouped["lhotse"].append(place)
        else:
            path = as_path(place, set_key(name))
            grouped[_reader_for(path)].append(path)
    return dict(grouped)


def _reader_for(path: Path) -> str:
    if not os.path.isdir(path):
        lines = _first_lines(path)
        if any(map(is_nemo_line, lines)) or (lines and is_common_voice_header(lines[0])):
            return "listing"
        if path.suffix.lower() in (".tsv", ".csv") and lines:
            raise InputError(
                f"{path}: not a table of Common Voice's. Its first line must name the columns, "
                "path and sentence among them, with tabs between."
            )
        return "lhotse"
    if any(os.path.lexists(path / name) for name in ("wav.scp", "feats.scp")):
        return "kaldi"
    if (path / "clips").is_dir() and any(path.glob("*.tsv")):
        raise InputError(f"{path}: name one of Common Voice's tables, such as {path}/test.tsv.")
    if holds_manifests(path):
        return "lhotse"
    if (path / "text").is_file():
        return "kaldi"  # Its reader says what is missing.
    if any(path.glob("*/*/*.trans.txt")):
        return "librispeech"
    if any(map(is_recording, visible_files(path))):
        return "folder"
    raise InputError(
        f"{path}: holds no recordings, no wav.scp or feats.scp, and no manifests called "
        "cuts.jsonl.gz or the like. If it has manifests of other names, give their paths."
    )


def _first_lines(path: Path) -> list[str]:
    """Empty for a pipe, which can be read only once, and for a fault that the reader reports."""
    if os.path.isfile(path):
        with suppress(InputError):
            return [line for _, line in islice(read_lines(path), 3)]
    return []


def _listed_lines(manifests: list[Path], problems: Problems, with_text: bool) -> Iterator[Line]:
    for manifest in manifests:
        is_nemo = any(map(is_nemo_line, _first_lines(manifest)))
        try:
            if is_nemo:
                yield from read_nemo(manifest, problems, with_text=with_text)
            else:
                for line in read_common_voice(manifest, problems):
                    yield line if with_text else line._replace(text=None)
        except InputError as error:
            problems.error(str(error))


def _load_directories(options: dict[str, Any], sets: dict[str, Places], request: Request) -> Corpus:
    """The Kaldi data directories of all the sets, which share any imported graphs."""
    tests = {name: places["kaldi"] for name, places in sets.items() if "kaldi" in places}
    if not tests:
        return Corpus()
    given = {"train": tests.pop("train", None), "val": tests.pop("val", None), "test": tests}
    wanted = tuple(name for name in request.splits if given[name])
    return load_kaldi(options | given, replace(request, splits=wanted))
