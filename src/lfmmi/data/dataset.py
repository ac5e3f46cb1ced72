"""Assembling a `Batch` from prepared utterances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfmmi.audio.features import FeatureConfig, Matrix
from lfmmi.batch import Batch
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.augment import (
    AugmentConfig,
    fit_length,
    spec_augment,
    utterance_rng,
    warped_frames,
)
from lfmmi.data.inputs.cached import Features
from lfmmi.data.inputs.voices import VoicePerturbation, can_change_voice
from lfmmi.data.supervision import Supervision
from lfmmi.graphs.batch import GraphBatch
from lfmmi.graphs.graph import Graph

_MASK_STREAM = 3


class BatchSpec(NamedTuple):
    """What one batch is to hold.

    Attributes:
        rows: the utterances, as rows of the split.
        versions: which of `BatchDataset.versions` each is to use; by default the first.
        lengths: the frames that each is to be padded to, with silence.
        epoch: None for no augmentation.
        filler: whether the batch only keeps this rank in step with the others.
        repeats: for each utterance, 0 unless its weight has put it in this epoch more than once.
    """

    rows: list[int]
    versions: list[int] | None = None
    lengths: list[int] | None = None
    epoch: int | None = None
    filler: bool = False
    repeats: list[int] | None = None

    def draw(self, place: int) -> int | None:
        """What seeds the augmentation of `rows[place]`: the epoch, unless it is a repeat."""
        if self.epoch is None or self.repeats is None:
            return self.epoch
        return self.epoch + (self.repeats[place] << 32)


@dataclass(frozen=True)
class BatchDataset:
    """Reads and pads utterances. The same spec gives the same batch in any process.

    Attributes:
        versions: the features as they are, then at other speeds. There are none for plain text.
    """

    split: Split
    versions: Sequence[Features]
    supervision: Supervision
    config: FeatureConfig
    augment: AugmentConfig
    subsampling: int
    seed: int

    def __call__(self, spec: BatchSpec) -> tuple[Batch, list[int]]:
        """The batch, and the rows in it whose features were unusable and have been zeroed."""
        split, rows = self.split, spec.rows
        ids = [split.ids[row] for row in rows]
        features, lengths, usable = self._features(spec, ids)
        scorable = self.supervision.scorable[rows] & usable
        batch = Batch(
            ids=ids,
            speakers=[split.speakers[row] for row in rows],
            texts=[split.texts[row] for row in rows],
            features=features,
            lengths=lengths,
            scorable=torch.from_numpy(scorable),
            filler=spec.filler,
        )
        supervised = list(zip(rows, scorable.tolist(), strict=True))
        targets, numerators = self.supervision.targets, self.supervision.numerators
        if targets is not None:
            tokens = [
                targets[row] if is_scorable else np.zeros(0) for row, is_scorable in supervised
            ]
            batch.target_lengths = torch.tensor(list(map(len, tokens)))
            batch.targets = _padded(tokens, max(map(len, tokens)), np.int64)
        else:
            assert numerators is not None
            graphs = [
                numerators[row] if is_scorable else Graph.empty() for row, is_scorable in supervised
            ]
            batch.numerators = GraphBatch(graphs)
            # An imported split marks an utterance that has no numerator by an empty one.
            batch.scorable &= torch.tensor([graph.num_states > 0 for graph in graphs])
        if split.frame_weights is not None:
            frames = -(-features.shape[1] // self.subsampling)
            batch.frame_weights = _padded([split.frame_weights[row] for row in rows], frames)
        return batch, [rows[place] for place in np.flatnonzero(~usable)]

    def _features(
        self, spec: BatchSpec, ids: list[str]
    ) -> tuple[Tensor, Tensor, NDArray[np.bool_]]:
        """The (batch, frames, dims) features, their lengths, and which of them are usable."""
        usable = np.ones(len(ids), bool)
        if not self.versions:
            return torch.zeros(len(ids), 0, 0), torch.zeros(len(ids), dtype=torch.int64), usable
        matrices: list[Matrix] = []
        for place, row in enumerate(spec.rows):
            version = self.versions[spec.versions[place] if spec.versions else 0]
            matrix = version.matrix(row, spec.draw(place))
            if not len(matrix) or not np.isfinite(matrix).all():
                # Batch normalisation would spread a NaN to the other utterances.
                usable[place] = False
                matrix = np.zeros(matrix.shape if len(matrix) else (1, self.config.dims or 0), "f4")
            matrices.append(self._fit(matrix, spec.lengths[place]) if spec.lengths else matrix)
        lengths = list(map(len, matrices))
        features = _padded(matrices, max(lengths))
        # Samples have no frequency bands to mask, and a pretrained encoder masks its own frames.
        for place, matrix in enumerate(features.numpy()):
            if (draw := spec.draw(place)) is not None and self.config.kind != "waveform":
                random = utterance_rng(self.seed, draw, _MASK_STREAM, ids[place])
                self._augment(matrix[: lengths[place]], spec.rows[place], random)
        return features, torch.tensor(lengths), usable

    def _augment(self, matrix: Matrix, row: int, random: np.random.Generator) -> None:
        """Change one utterance's (frames, dims) in place."""
        if self._voices is not None:
            self._voices(matrix, random)
        is_chunk = self.split.frame_weights is not None
        if self.augment.time_warp and not is_chunk:
            warp, shift = self.augment.time_warp, self.config.frame_shift
            matrix[:] = matrix[warped_frames(len(matrix), warp, shift, random)]
        for _ in range(self._maskings(row)):
            spec_augment(matrix, self.augment, self.config.frame_shift, random)

    @cached_property
    def _voices(self) -> VoicePerturbation | None:
        warp, pitch = self.augment.freq_warp, self.augment.pitch_shift
        if (warp or pitch) and can_change_voice(self.config):
            return VoicePerturbation(self.config, warp, pitch)
        return None

    def _maskings(self, row: int) -> int:
        """A model learns little from its own labels, unless the audio is harder than it heard."""
        model_labelled = self.split.model_labelled
        return self.augment.unlabeled_masking if model_labelled and model_labelled[row] else 1

    def _fit(self, matrix: Matrix, length: int) -> Matrix:
        if self.config.kind != "waveform":
            return fit_length(matrix, length)
        # Samples are padded with silence. The cached outputs of frozen layers are padded with
        # their last frame, which is the likeliest to be silent.
        padding = ((0, max(length - len(matrix), 0)), (0, 0))
        holds_samples = matrix.shape[1] == self.config.dims
        return np.pad(matrix[:length], padding, "constant" if holds_samples else "edge")


def _padded(arrays: Sequence[NDArray], length: int, dtype: type = np.float32) -> Tensor:
    padded: NDArray = np.zeros((len(arrays), length, *arrays[0].shape[1:]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array[:length]
    return torch.from_numpy(padded)
