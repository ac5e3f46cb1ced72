"""Cutting a split's long recordings at their pauses, where `lfmmi transcribe` would cut them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.reading import Audio, AudioFile, AudioPipe
from lfmmi.audio.recording import Recording
from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import Split
from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.data.sources.lhotse.cuts import CutPart
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.version import RELEASE

_SHARD_SIZE = 32  # Small, since a recording may last hours.
_WHOLE = (0.0, np.inf)  # The span of a recording that is not cut.


def cut_at_pauses(split: Split, cache_dir: Path, jobs: int | None) -> Split:
    """A row for each piece of speech, of 20 seconds at most. Long silences are left out.

    A piece's id is its recording's, then its start and end in hundredths of a second. A recording
    that stays whole keeps its id.
    """
    assert split.audio is not None
    shards = Shards.of(split.ids, (audio.fingerprint() for audio in split.audio), _SHARD_SIZE)
    records = Records(
        shards.bounds,
        shards.paths(cache_dir / "pauses", RELEASE),
        partial(_find_spans, split),
        jobs=jobs,
        description=f"Finding the pauses in {split.name}",
    )
    spans = np.frombuffer(b"".join(records), "<f8").reshape(-1, 2)
    pieces = split.take(np.arange(len(split)).repeat(records.lengths))
    assert pieces.audio is not None
    ids = Strings(
        key if (start, end) == _WHOLE else f"{key}-{round(start * 100):07d}-{round(end * 100):07d}"
        for key, (start, end) in zip(pieces.ids, spans.tolist(), strict=True)
    )
    audio = Lazy(len(pieces), partial(_piece, pieces.audio, spans))
    return replace(pieces, ids=ids, audio=audio, features=None, num_frames=None)


def _find_spans(split: Split, row: int) -> ShardRecord:
    """A record of (pieces, 2) starts and ends in seconds, whose length is the number of pieces."""
    assert split.audio is not None
    audio = split.audio[row]
    try:
        if isinstance(audio, AudioFile) and audio.start == 0 and audio.end is None:
            recording = Recording(audio.path, channel=audio.channel)  # It is not held in memory.
        else:
            recording = Recording(*audio.load())
        spans = [
            (start, start + len(samples) / recording.rate)
            for start, samples in recording.pieces()
            if len(samples)
        ]
    except InputError as error:
        raise split.utterance_error(row, error) from None
    if spans == [(0, recording.duration)]:
        spans = [_WHOLE]
    return ShardRecord(np.array(spans, "<f8").tobytes(), len(spans))


def _piece(recordings: Sequence[Audio], spans: NDArray[np.float64], row: int) -> Audio:
    audio, (start, end) = recordings[row], spans[row].tolist()
    if (start, end) == _WHOLE:
        return audio
    if isinstance(audio, CutPart):
        return audio.part(start, end)
    assert isinstance(audio, AudioFile | AudioPipe)
    return replace(audio, start=audio.start + start, end=audio.start + end)
