"""A split's final features: computed from audio into the cache, or stored by the corpus."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from lfmmi.audio.features import (
    FEATURES,
    FEATURES_VERSION,
    Extractor,
    FeatureConfig,
    Matrix,
    normalize,
)
from lfmmi.audio.reading import load_utterance
from lfmmi.audio.resampling import resample
from lfmmi.audio.samples import Samples
from lfmmi.data.columns import Lazy
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.cmvn import SpeakerStatistics
from lfmmi.data.inputs.frozen import FrozenLayers
from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.progress import progress

logger = logging.getLogger(__name__)

_SHARD_SIZE = 128
# The largest values that are stored in half precision. Past 128, its steps are coarser than 1/16.
_MAX_HALF_FEATURE = 128
_MAX_HALF_OUTPUT = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Features:
    """A (frames, dims) matrix for each utterance, and their (utterances,) lengths.

    Attributes:
        augmented: the matrix of a row in an epoch, if that differs from epoch to epoch.
    """

    matrices: Sequence[Matrix]
    lengths: NDArray[np.int64]
    augmented: Callable[[int, int], Matrix] | None = None

    def matrix(self, row: int, epoch: int | None) -> Matrix:
        if epoch is None or self.augmented is None:
            return self.matrices[row]
        return self.augmented(row, epoch)


class FeatureSource:
    """Makes one split's features, at any speed, or what `frozen` layers make of them."""

    def __init__(
        self,
        split: Split,
        config: FeatureConfig,
        cache_dir: StrPath,
        jobs: int | None = None,
        frozen: FrozenLayers | None = None,
    ) -> None:
        self.from_audio = config.kind != "stored" and not split.extracted
        check_compatible(split, config)
        self._split, self._config, self._jobs = split, config, jobs
        self._frozen = frozen
        self._folder = Path(cache_dir, "features")
        self._statistics = None
        if _lacks_cmvn(split, config):
            logger.warning(
                "%s is not normalised by a cmvn.scp, as the training features were. Its speakers' "
                "statistics are computed from its own features.",
                split.name,
            )
            self._statistics = SpeakerStatistics(split, config.dims or 0)

    def at_speed(self, speeds: ArrayLike = 1.0, *, compact: bool = False) -> Features:
        """The features at one speed, or at (utterances,) speeds. Only audio can change speed.

        `compact` caches them in half precision, which training can afford.
        """
        split, config, frozen = self._split, self._config, self._frozen
        if not self.from_audio:
            assert split.num_frames is not None
            return Features(Lazy(len(split), self._stored), split.num_frames)
        percents = speed_percents(speeds, len(split))
        recipe = [FEATURES_VERSION, asdict(config), _registered_code(config.kind), compact]
        description, jobs = f"Features of {split.name}", self._jobs
        if frozen is not None:
            recipe.append(frozen.hash)
            description = f"Encoding {split.name}"
            jobs = jobs if frozen.on_host() else 1
        records = Records(
            self._shards.bounds,
            self._shards.paths(self._folder, json.dumps(recipe, sort_keys=True), percents),
            _Computation(split, Extractor(config), frozen, percents, compact),
            jobs=jobs,
            description=f"{description} at speed {percents.mean() / 100:.2g}",
        )
        matrices = Lazy(len(split), partial(_read, records, config.dims or 0))
        return Features(matrices, records.lengths)

    @cached_property
    def _shards(self) -> Shards:
        return Shards.of(self._split.ids, self._stamps(), _SHARD_SIZE)

    def _stamps(self) -> Iterator[str]:
        split = self._split
        assert split.audio is not None
        with progress(f"Finding the audio of {split.name}", len(split), "utterances") as advance:
            for audio in split.audio:
                yield audio.fingerprint()
                advance(1)

    def _stored(self, row: int) -> Matrix:
        split, config = self._split, self._config
        assert split.features is not None
        matrix = np.asarray(split.features[row], np.float32)
        if len(matrix) and matrix.shape[1:] != (config.dims,):
            raise split.utterance_error(
                row,
                f"its features have shape {matrix.shape}, where {config.dims} columns are "
                "expected. Compute all features with the same settings.",
            )
        if self._statistics is not None:
            return self._statistics.apply(matrix, row, config.normalize == "corpus_mean_variance")
        return matrix if split.extracted else normalize(matrix, config.normalize)


def speed_percents(speeds: ArrayLike, count: int) -> NDArray[np.int32]:
    return np.broadcast_to(np.round(np.multiply(speeds, 100)), count).astype("<i4")


def load_samples(split: Split, row: int) -> tuple[Samples, int]:
    assert split.audio is not None
    try:
        return load_utterance(split.audio[row])
    except InputError as error:
        raise split.utterance_error(row, error) from None


def check_compatible(split: Split, config: FeatureConfig) -> None:
    """Refuse a split that cannot give the features that `config` describes."""
    if split.extracted:
        return
    if config.kind != "stored":
        if split.audio is None:
            raise InputError(
                f"{split.name} has no audio, and the model computes its own {config.kind} "
                "features. Give data with audio."
            )
    elif split.features is None:
        raise InputError(
            f"No stored features were read for {split.name}, and the model takes those of its "
            "training data. Compute them the same way for this set, or if it has them, pass "
            "features.kind=stored. A model of audio needs features.kind=fbank."
        )
    elif config.normalize.startswith("corpus_"):
        cmvn = config.normalize.removeprefix("corpus_")
        if split.normalized not in ("", cmvn):
            raise InputError(
                f"{split.name} is not normalised as the training features were. "
                f"Pass data.cmvn={cmvn}."
            )
    elif split.normalized and not _undoes(config.normalize, split.normalized):
        raise InputError(
            f"{split.name} is normalised by its cmvn.scp, which features.normalize="
            f"{config.normalize} does not expect. Pass data.cmvn=none."
        )


def _registered_code(kind: str) -> str:
    """The source of the module that defines a user's kind, so that editing it renews the cache."""
    module = inspect.getmodule(FEATURES[kind])
    if module is None or module.__name__.startswith("lfmmi."):
        return ""
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):  # As in a notebook.
        return ""


def _lacks_cmvn(split: Split, config: FeatureConfig) -> bool:
    wanted = config.kind == "stored" and config.normalize.startswith("corpus_")
    return wanted and not split.normalized and not split.extracted


def _undoes(ours: str, theirs: str) -> bool:
    """Whether our normalisation gives the same matrix with or without the corpus's before it."""
    return ours in (theirs, "mean_variance")


@dataclass(frozen=True)
class _Computation:
    """Makes a row's record. Its flag says whether the matrix is in half precision."""

    split: Split
    extractor: Extractor
    frozen: FrozenLayers | None
    percents: NDArray[np.int32]
    compact: bool

    def __call__(self, row: int) -> ShardRecord:
        samples, rate = load_samples(self.split, row)
        # Played at 110%, 110 samples take the time of 100.
        matrix = self.extractor(resample(samples, self.percents.item(row), 100), rate)
        limit: float = _MAX_HALF_FEATURE
        if self.frozen is not None and len(matrix):
            matrix, limit = self.frozen.outputs(matrix, self.compact), _MAX_HALF_OUTPUT
        values = torch.from_numpy(matrix)
        half = self.compact and bool(np.abs(matrix).max(initial=0) < limit)
        return ShardRecord((values.half() if half else values).numpy().tobytes(), len(matrix), half)


def _read(records: Records, dims: int, row: int) -> Matrix:
    frames = records.lengths.item(row)
    if not frames:
        return np.zeros((0, dims), np.float32)
    stored = np.frombuffer(records.read(row), np.float16 if records.flags[row] else np.float32)
    # torch converts half precision many times faster than numpy.
    return torch.from_numpy(stored.copy()).float().numpy().reshape(frames, -1)
