"""Regular LF-MMI: training on chunks of one size, cut from aligned utterances."""

from __future__ import annotations

import logging
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfmmi.data.batching.aligners import Aligner
from lfmmi.data.columns import Lazy, Selection
from lfmmi.data.corpus import Skip, Split, log_skips
from lfmmi.data.features import FeatureConfig, Matrix
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.graph import Graph
from lfmmi.lang.chunk_graphs import ChunkCompiler, Segments
from lfmmi.progress import progress
from lfmmi.settings import check_integer

logger = logging.getLogger(__name__)

# Output frames by which an alignment may differ from its features, as rounding makes it.
_LENGTH_SLACK = 2


@dataclass(frozen=True)
class ChunkConfig:
    """All in frames of features, which are rounded to whole output frames.

    Attributes:
        frames: the size of a chunk. A shorter utterance is one chunk of its own length.
        overlap: the least that neighbouring chunks share. One fades out as the other fades in.
        tolerance: how far a phone may begin from where the alignment has it.
    """

    frames: int = 150
    overlap: int = 30
    tolerance: int = 5

    def __post_init__(self) -> None:
        check_integer("chunks.frames", self.frames, 1, 100_000)
        check_integer("chunks.overlap", self.overlap, 0, self.frames // 2)
        check_integer("chunks.tolerance", self.tolerance, 0, 100)


def chunk_starts(frames: int, size: int, overlap: int) -> NDArray[np.int64]:
    """The first frames of the fewest chunks that cover an utterance, evenly spread."""
    count = max(1, -(-(frames - overlap) // (size - overlap)))
    return np.arange(count) * max(frames - size, 0) // max(count - 1, 1)


def frame_weights(frames: int, size: int, overlap: int, first: int) -> NDArray[np.float32]:
    """The weights of the chunk at `first`. Over all chunks, each frame's add up to one.

    The network sees least context near a cut, so a chunk's share falls linearly towards it.
    """
    frame = np.arange(first, min(first + size, frames))

    def share(start: int) -> NDArray[np.int64]:
        return np.minimum(frame - start + 1, start + size - frame).clip(min=0)

    starts = chunk_starts(frames, size, overlap)
    total = sum(map(share, starts[np.abs(starts - first) < size].tolist()))
    return (share(first) / total).astype(np.float32)


def chunk_split(
    split: Split,
    aligner: Aligner,
    config: ChunkConfig,
    *,
    features: FeatureConfig,
    subsampling: int,
    cache_dir: StrPath,
    speeds: Sequence[float] = (1.0,),
    jobs: int | None = None,
) -> Split:
    """Align a split and cut it up. Train on the result with the stationary boundary.

    Audio is used at each of `speeds`, if the aligner can follow; an epoch then covers them all.
    """
    source = FeatureSource(split, features.resolve(split), cache_dir, jobs)
    if not (source.from_audio and aligner.follows_speed):
        speeds = (1.0,)
    chunks = _Chunks(split, aligner.normalization, config, subsampling)
    skipped = []
    for speed in dict.fromkeys(speeds):
        made = source.at_speed(speed, compact=True)
        chunks.begin(speed, made.matrices)
        alignments = aligner.align(split, speed)
        with progress(f"Aligning at speed {speed:g}", len(split), "utterances") as advance:
            for row, segments in enumerate(alignments):
                if isinstance(segments, str):
                    skipped.append(Skip(_name(split.ids[row], speed), segments, split.origin(row)))
                else:
                    _check_length(split, row, segments, int(made.lengths[row]), subsampling)
                    chunks.add(row, segments)
                advance(1)
    log_skips(split.name, skipped)
    return chunks.to_split((*split.skipped, *skipped))


def _check_length(
    split: Split, row: int, segments: Segments, frames: int, subsampling: int
) -> None:
    aligned, made = int(segments[-1, 2]), -(-frames // subsampling)
    if abs(aligned - made) > _LENGTH_SLACK:
        raise split.utterance_error(
            row,
            f"its alignment has {aligned} frames, but the model makes {made} of its {frames}. "
            f"Align these features at a subsampling of {subsampling}; "
            "convert-ali --frame-subsampling-factor can.",
        )


def _name(key: str, speed: float) -> str:
    return key if speed == 1 else f"sp{speed}-{key}"


class _Chunks:
    """Alignments and chunks in flat arrays. A chunk's graph is built when it is asked for."""

    def __init__(
        self, split: Split, normalization: Graph, config: ChunkConfig, subsampling: int
    ) -> None:
        self._split, self._subsampling = split, subsampling
        self._size = -(-config.frames // subsampling)
        self._overlap = config.overlap // subsampling
        self._compiler = ChunkCompiler(normalization, int(config.tolerance / subsampling + 0.5))
        self._speeds: list[tuple[float, Sequence[Matrix]]] = []
        self._segments = array("i")
        # For each chunk: its speed's number, its utterance's row, where its alignment begins and
        # ends in `_segments`, and its first output frame and the one after its last.
        self._table = array("q")

    def begin(self, speed: float, matrices: Sequence[Matrix]) -> None:
        self._speeds.append((speed, matrices))

    def add(self, row: int, segments: Segments) -> None:
        begin, frames = len(self._segments), int(segments[-1, 2])
        self._segments.extend(segments.ravel().tolist())
        utterance = len(self._speeds) - 1, row, begin, len(self._segments)
        for first in chunk_starts(frames, self._size, self._overlap).tolist():
            self._table.extend((*utterance, first, min(first + self._size, frames)))

    def to_split(self, skipped: Sequence[Skip]) -> Split:
        split = self._split
        _, rows, _, _, firsts, lasts = np.array(self._table, np.int64).reshape(-1, 6).T
        count, rows = len(rows), rows.copy()
        if not count:
            raise InputError(
                f"{split.name}: no utterance could be aligned, so there are no chunks. Check that "
                "the alignments, or the checkpoint's words, are those of this corpus."
            )
        logger.info(
            "%s: %d chunks of %d frames, %d of them whole utterances shorter than that.",
            *(split.name, count, self._size * self._subsampling),
            (lasts - firsts < self._size).sum(),
        )
        return Split(
            split.name,
            ids=Lazy(count, self._id),
            texts=Selection([""], np.zeros(count, np.int64)),
            speakers=Selection(split.speakers, rows),
            features=Lazy(count, self._features),
            num_frames=(lasts - firsts) * self._subsampling,
            extracted=True,
            numerators=Lazy(count, self._numerator),
            frame_weights=Lazy(count, self._frame_weights),
            origins=None if split.origins is None else Selection(split.origins, rows),
            skipped=skipped,
        )

    def _entry(self, chunk: int) -> array[int]:
        return self._table[6 * chunk : 6 * chunk + 6]

    def _id(self, chunk: int) -> str:
        speed, row, _, _, first, _ = self._entry(chunk)
        return f"{_name(self._split.ids[row], self._speeds[speed][0])}-{first * self._subsampling}"

    def _features(self, chunk: int) -> Matrix:
        speed, row, _, end, first, last = self._entry(chunk)
        matrix = self._speeds[speed][1][row]
        # The listed length may have been stale; the matrix's own is known only now.
        aligned, made = self._segments[end - 1], -(-len(matrix) // self._subsampling)
        if not made or abs(aligned - made) > _LENGTH_SLACK:
            raise self._split.utterance_error(
                row, f"its {len(matrix)} frames do not fit its alignment. Align it again."
            )
        # The last frame is repeated to complete the last output frame.
        frames = np.arange(first * self._subsampling, last * self._subsampling)
        return matrix.take(frames, axis=0, mode="clip")

    def _numerator(self, chunk: int) -> Graph:
        _, _, begin, end, first, last = self._entry(chunk)
        segments = np.array(self._segments[begin:end], np.int32).reshape(-1, 3)
        return self._compiler.numerator(segments, first, last)

    def _frame_weights(self, chunk: int) -> NDArray[np.float32]:
        _, _, _, end, first, _ = self._entry(chunk)
        return frame_weights(self._segments[end - 1], self._size, self._overlap, first)
