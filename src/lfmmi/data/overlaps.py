"""Which utterances of one split share a stretch of a recording with those of another."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.reading import Audio, AudioFile, AudioPipe
from lfmmi.data.sources.lhotse.cuts import CutPart

_MARGIN_SECONDS = 0.25  # Neighbouring segments often share a little of the pause between them.


def overlaps(utterances: Iterable[Audio], others: Iterable[Audio]) -> NDArray[np.bool_]:
    """(utterances,) whether each has audio of one of `others`, on any channel of the same file."""
    taken = defaultdict(list)
    for audio in others:
        for source, start, end in _stretches(audio):
            margin = min(_MARGIN_SECONDS, (end - start) / 4)
            taken[source].append((start + margin, end - margin))

    def is_taken(source: str, start: float, end: float) -> bool:
        return any(first < end and start < last for first, last in taken.get(source, ()))

    return np.array(
        [any(is_taken(*stretch) for stretch in _stretches(audio)) for audio in utterances], bool
    )


def _stretches(audio: Audio) -> Iterator[tuple[str, float, float]]:
    """Each file or command that it is read from, with its start and end there in seconds."""
    if isinstance(audio, CutPart):
        start, end = audio.span_in_sources()
        for kind, source in audio.sources():
            yield os.path.realpath(source) if kind == "file" else source, start, end
    elif isinstance(audio, AudioFile | AudioPipe):
        source = os.path.realpath(audio.path) if isinstance(audio, AudioFile) else audio.command
        yield source, audio.start, math.inf if audio.end is None else audio.end
