"""Which utterances of one split share a stretch of a recording with those of another."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from os.path import getsize, isfile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.formats import AUDIO_SUFFIXES
from lfmmi.audio.reading import Audio, AudioFile, AudioPipe
from lfmmi.data.fingerprint import command_arguments, file_digest
from lfmmi.data.sources.lhotse.cuts import CutPart

_MARGIN_SECONDS = 0.25  # Neighbouring segments often share a little of the pause between them.


class _Stretch(NamedTuple):
    """Seconds of a file or of a command's output. A "piped" file is one that a command reads."""

    kind: str
    source: str
    start: float
    end: float


def overlaps(utterances: Iterable[Audio], others: Iterable[Audio]) -> NDArray[np.bool_]:
    """(utterances,) whether each has audio of one of `others`, on any channel of the same file.

    A copy of a file counts as that file.
    """
    own = [list(_stretches(audio)) for audio in utterances]
    foreign = [stretch for audio in others for stretch in _stretches(audio)]
    names = _shared_names(_files(chain(*own)), _files(foreign))
    taken = defaultdict(list)
    for stretch in foreign:
        taken[names.get(stretch.source, stretch.source)].append(stretch)

    def is_taken(stretch: _Stretch) -> bool:
        name = names.get(stretch.source, stretch.source)
        return any(_overlap(stretch, other) for other in taken.get(name, ()))

    return np.array([any(map(is_taken, stretches)) for stretches in own], bool)


def _overlap(stretch: _Stretch, other: _Stretch) -> bool:
    if stretch.kind == other.kind == "piped":  # Two commands may cut out different parts.
        return False
    margin = min(_MARGIN_SECONDS, (other.end - other.start) / 4)
    return other.start + margin < stretch.end and stretch.start < other.end - margin


def _files(stretches: Iterable[_Stretch]) -> set[str]:
    return {source for kind, source, *_ in stretches if kind != "command" and isfile(source)}


def _shared_names(files: set[str], others: set[str]) -> dict[str, str]:
    """A hash for each file that could be one of the other set's. Its size rules out most."""
    sizes = {path: getsize(path) for path in files | others}
    shared = {sizes[path] for path in files} & {sizes[path] for path in others}
    return {path: file_digest(path) for path, size in sizes.items() if size in shared}


def _stretches(audio: Audio) -> Iterator[_Stretch]:
    if isinstance(audio, CutPart):
        sources, (start, end) = list(audio.sources()), audio.span_in_sources()
    elif isinstance(audio, AudioFile | AudioPipe):
        sources = (
            [("file", str(audio.path))]
            if isinstance(audio, AudioFile)
            else [("command", audio.command)]
        )
        start, end = audio.start, math.inf if audio.end is None else audio.end
    else:
        return
    for kind, source in sources:
        yield _Stretch(kind, source, start, end)
        if kind == "command":
            for word in command_arguments(source):
                if word.lower().endswith(AUDIO_SUFFIXES):
                    yield _Stretch("piped", word, start, end)
