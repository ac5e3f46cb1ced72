"""Regular LF-MMI: training on chunks of one size, cut from aligned utterances."""

from __future__ import annotations

import hashlib
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.features import FeatureConfig, Matrix
from lfmmi.data.batching.aligners import Aligner
from lfmmi.data.batching.config import MAX_SKIPPED
from lfmmi.data.batching.limits import Integers
from lfmmi.data.columns import Lazy, Selection
from lfmmi.data.corpus import Skip, Split, log_skips
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.data.skipping import check_enough_is_left
from lfmmi.data.supervision import pack_graph, unpack_graph
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.graph import Graph
from lfmmi.lang.kaldi.chunk_graphs import ChunkCompiler, Segments
from lfmmi.support.settings import check_integer
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

# Rounding can make an alignment this many output frames longer or shorter than its features.
_LENGTH_SLACK = 2
_SHARD_SIZE = 128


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


def _chunk_counts(frames: int | Integers, size: int, overlap: int) -> Integers:
    return np.maximum(1, -(-(frames - overlap) // (size - overlap)))


def chunk_starts(frames: int, size: int, overlap: int) -> NDArray[np.int64]:
    """The first frames of the fewest chunks that cover an utterance, evenly spread."""
    count = int(_chunk_counts(frames, size, overlap))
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
    max_skipped: float = MAX_SKIPPED,
) -> Split:
    """Align a split and cut it up. Train on the result with the stationary boundary.

    Audio is used at each of `speeds`, if the aligner can follow; an epoch then covers them all.
    Alignments and numerators are cached, and processes that want the same ones share the work.
    """
    source = FeatureSource(split, resolve_features(features, split), cache_dir, jobs)
    if not (source.from_audio and aligner.follows_speed):
        speeds = (1.0,)
    size, overlap = -(-config.frames // subsampling), config.overlap // subsampling
    tolerance, normalization = int(config.tolerance / subsampling + 0.5), aligner.normalization
    compiler = ChunkCompiler(normalization, tolerance)
    recipe = f"{hashlib.sha256(pack_graph(normalization)).hexdigest()} {size} {overlap} {tolerance}"
    shards = Shards.of(split.ids, aligner.sources(split), _SHARD_SIZE)
    versions, skipped = [], []
    failures: dict[int, str] = {}  # Why each row failed to align, at some speed.
    for speed in dict.fromkeys(speeds):
        made = source.at_speed(speed, compact=True)
        paths = shards.paths(Path(cache_dir, "alignments"), f"{speed:g}")
        # Preparing the aligner's input takes a pass over the corpus. A restart does not need it.
        cached = all(path.exists() for path in paths)
        alignments = Records(
            shards.bounds,
            paths,
            _Aligning(aligner, split, speed, now=not cached),
            jobs=jobs if aligner.in_workers else 1,
            description=f"Aligning {split.name} at speed {speed:g}",
        )
        _check_lengths(split, alignments.lengths, made.lengths, subsampling)
        for row in np.flatnonzero(alignments.lengths == 0).tolist():
            failures[row] = reason = alignments.read(row).decode()
            skipped.append(Skip(_name(split.ids[row], speed), reason, split.origin(row)))
        numerators = Records(
            shards.bounds,
            shards.paths(Path(cache_dir, "chunks"), f"{speed:g} {recipe}", alignments.lengths),
            partial(_numerators, alignments, compiler, size, overlap),
            jobs=jobs,
            description=f"Chunks of {split.name} at speed {speed:g}",
        )
        versions.append(_Version(speed, made.matrices, numerators))
    log_skips(split.name, skipped)
    chunks = _Chunks(split, versions, size, overlap, subsampling)
    result = chunks.to_split((*split.skipped, *skipped))
    aligned = np.any([version.numerators.lengths > 0 for version in versions], axis=0)
    reasons = [skip.reason for skip in split.skipped]
    reasons += [failures[row] for row in np.flatnonzero(~aligned).tolist()]
    check_enough_is_left(reasons, int(aligned.sum()), max_skipped)
    return result


class _Aligning:
    """Makes a row's record: its segments and their frames, or the reason for failure and 0.

    With `now`, the aligner's input is prepared here, once, and not later in each worker.
    """

    def __init__(self, aligner: Aligner, split: Split, speed: float, now: bool) -> None:
        self._align = partial(aligner.align, split, speed)
        if now:
            _ = self._alignments

    @cached_property
    def _alignments(self) -> Sequence[Segments | str]:
        return self._align()

    def __call__(self, row: int) -> ShardRecord:
        if isinstance(segments := self._alignments[row], str):
            return ShardRecord(segments.encode(), 0)
        return ShardRecord(segments.astype("<i4").tobytes(), int(segments[-1, 2]))


def _numerators(
    alignments: Records, compiler: ChunkCompiler, size: int, overlap: int, row: int
) -> ShardRecord:
    """The graphs of an utterance's chunks, each compressed, after a table of where they lie."""
    if not (frames := alignments.lengths.item(row)):
        return ShardRecord(b"", 0)
    segments = np.frombuffer(alignments.read(row), "<i4").reshape(-1, 3)
    graphs = [
        zlib.compress(pack_graph(compiler.numerator(segments, first, min(first + size, frames))), 1)
        for first in chunk_starts(frames, size, overlap).tolist()
    ]
    offsets = np.cumsum([8 * (len(graphs) + 1), *map(len, graphs)]).astype("<i8")
    return ShardRecord(b"".join([offsets.tobytes(), *graphs]), frames)


def _check_lengths(split: Split, aligned: Integers, frames: Integers, subsampling: int) -> None:
    made = -(-frames // subsampling)
    for row in np.flatnonzero((aligned > 0) & (np.abs(aligned - made) > _LENGTH_SLACK)).tolist():
        raise split.utterance_error(
            row,
            f"its alignment has {aligned[row]} frames, but the model makes {made[row]} of its "
            f"{frames[row]}. Align these features at a subsampling of {subsampling}; "
            "convert-ali --frame-subsampling-factor can.",
        )


def _name(key: str, speed: float) -> str:
    return key if speed == 1 else f"sp{speed}-{key}"


class _Version(NamedTuple):
    speed: float
    matrices: Sequence[Matrix]
    numerators: Records  # Their lengths are the aligned frames.


class _Place(NamedTuple):
    version: _Version
    row: int
    number: int  # Among the chunks of its utterance.
    first: int  # Its first output frame.
    frames: int  # The output frames of its utterance.


class _Chunks:
    """Chunks are numbered through the utterances of one speed, then of the next."""

    def __init__(
        self, split: Split, versions: list[_Version], size: int, overlap: int, subsampling: int
    ) -> None:
        self._split, self._versions = split, versions
        self._size, self._overlap, self._subsampling = size, overlap, subsampling
        self._frames = np.concatenate([version.numerators.lengths for version in versions])
        counts = _chunk_counts(self._frames, size, overlap) * (self._frames > 0)
        self._bounds = np.append(0, counts.cumsum())

    def to_split(self, skipped: Sequence[Skip]) -> Split:
        split, counts, count = self._split, np.diff(self._bounds), self._bounds.item(-1)
        if not count:
            raise InputError(
                f"{split.name}: no utterance could be aligned, so there are no chunks. Check that "
                "the alignments, or the checkpoint's words, are those of this corpus."
            )
        rows = np.repeat(np.arange(len(counts)) % len(split), counts)
        sizes = np.repeat(self._frames.clip(max=self._size), counts)
        logger.info(
            "%s: %s of %d frames, %d of them whole utterances shorter than that.",
            split.name,
            counted(count, "chunk"),
            self._size * self._subsampling,
            (sizes < self._size).sum(),
        )
        return Split(
            split.name,
            ids=Lazy(count, self._id),
            texts=Selection([""], np.zeros(count, np.int64)),
            speakers=Selection(split.speakers, rows),
            features=Lazy(count, self._features),
            num_frames=sizes * self._subsampling,
            extracted=True,
            numerators=Lazy(count, self._numerator),
            frame_weights=Lazy(count, self._frame_weights),
            origins=None if split.origins is None else Selection(split.origins, rows),
            skipped=skipped,
            weights=None if split.weights is None else split.weights[rows],
        )

    def _place(self, chunk: int) -> _Place:
        index = int(self._bounds.searchsorted(chunk, "right")) - 1
        version, row = divmod(index, len(self._split))
        number, frames = chunk - self._bounds.item(index), self._frames.item(index)
        first = chunk_starts(frames, self._size, self._overlap).item(number)
        return _Place(self._versions[version], row, number, first, frames)

    def _id(self, chunk: int) -> str:
        version, row, _, first, _ = self._place(chunk)
        return f"{_name(self._split.ids[row], version.speed)}-{first * self._subsampling}"

    def _features(self, chunk: int) -> Matrix:
        version, row, _, first, aligned = self._place(chunk)
        matrix, last = version.matrices[row], min(first + self._size, aligned)
        # The listed length may have been stale; the matrix's own is known only now.
        made = -(-len(matrix) // self._subsampling)
        if not made or abs(aligned - made) > _LENGTH_SLACK:
            raise self._split.utterance_error(
                row, f"its {len(matrix)} frames do not fit its alignment. Align it again."
            )
        # The last frame is repeated to complete the last output frame.
        frames = np.arange(first * self._subsampling, last * self._subsampling)
        return matrix.take(frames, axis=0, mode="clip")

    def _numerator(self, chunk: int) -> Graph:
        place = self._place(chunk)
        payload = place.version.numerators.read(place.row)
        begin, end = np.frombuffer(payload, "<i8", 2, 8 * place.number).tolist()
        return unpack_graph(zlib.decompress(payload[begin:end]))

    def _frame_weights(self, chunk: int) -> NDArray[np.float32]:
        place = self._place(chunk)
        return frame_weights(place.frames, self._size, self._overlap, place.first)
