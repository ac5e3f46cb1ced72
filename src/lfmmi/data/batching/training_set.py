"""The speeds and lengths at which the training utterances are seen, and their order."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lfmmi.data.batching.allowed_lengths import padded_lengths, speeds_to_fit
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.weighted import WeightedSlots
from lfmmi.data.dataset import BatchDataset, BatchSpec
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)


class TrainingSet:
    """The sampler's batches as specs for `dataset`. It is the loader's `sampler`.

    Args:
        rows: the utterances to train on. Each fits its transcript and a batch at its own speed.
        lengths: (utterances,) frames at the original speed, or tokens.
        needed: (utterances,) the fewest input frames that each transcript needs.
        source: makes the other speeds. None for plain text.
    """

    def __init__(
        self,
        dataset: BatchDataset,
        rows: Integers,
        lengths: Integers,
        needed: Integers,
        source: FeatureSource | None,
        config: LoaderConfig,
    ) -> None:
        self.dataset, self.rows, self._config = dataset, rows, config
        cap = config.limits().max_frames
        speeds = self._speeds(source)
        allowed = self._allowed_lengths(lengths, speeds)
        # (utterances, versions): version 0 is the utterance as it is, and the others its speeds.
        version_lengths, drawn_versions = lengths[:, None], np.array([0])
        if source is not None and source.from_audio:
            versions = list(dataset.versions)
            for speed in speeds:
                if allowed is not None and config.length_fit == "speed":
                    fitted = speeds_to_fit(lengths, speed, allowed)
                    versions.append(source.at_speed(fitted, compact=True))
                else:
                    versions.append(source.at_speed(speed, compact=True))
            self.dataset = replace(dataset, versions=versions)
            version_lengths = np.stack([version.lengths for version in versions], axis=1)
            drawn_versions = np.arange(1, len(versions))

        padded = version_lengths if allowed is None else padded_lengths(version_lengths, allowed)
        usable = (version_lengths >= needed[:, None]) & (padded > 0) & (padded <= (cap or np.inf))
        # A speed that makes an utterance too short or too long gives way to the original.
        self._versions = np.where(usable[rows][:, drawn_versions], drawn_versions, 0)
        weights = dataset.split.weights
        self._slots = WeightedSlots(
            np.take_along_axis(padded[rows], self._versions, axis=1),
            None if weights is None else weights[rows],
            dataset.seed,
        )
        self._lengths = self._slots.lengths
        self.sampler = config.sampler(self._lengths, dataset.seed)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[BatchSpec]:
        epoch, variants = self.sampler.epoch, self.sampler.variants
        utterances, repeats = self._slots.draw(epoch if self.sampler.reshuffle else 0)
        for indices in self.sampler:
            # Filler holds the shortest utterance, and not zeros, which would skew batch statistics.
            picked = indices or [int(self._lengths[:, 0].argmin())]
            spec = self._spec(picked, utterances[picked], variants[picked].tolist())
            yield spec._replace(epoch=epoch, filler=not indices, repeats=repeats[picked].tolist())

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def largest(self) -> BatchSpec:
        """The batch with the most padded frames."""
        indices, variants = self.sampler.largest_batch()
        # The sampler may not know the full length of an utterance that has a batch to itself.
        row, variant = np.unravel_index(self._lengths.argmax(), self._lengths.shape)
        if self._lengths.max() > len(indices) * self._lengths[indices, variants].max():
            indices, variants = [int(row)], [int(variant)]
        return self._spec(indices, self._slots.longest[indices], variants)

    def _spec(self, slots: list[int], utterances: Integers, variants: list[int]) -> BatchSpec:
        fixed = self._config.allowed_lengths is not None
        return BatchSpec(
            self.rows[utterances].tolist(),
            self._versions[utterances, variants].tolist(),
            self._lengths[slots, variants].tolist() if fixed else None,
        )

    def _speeds(self, source: FeatureSource | None) -> tuple[float, ...]:
        speeds = tuple(self.dataset.augment.speeds)
        if source is not None and source.from_audio:
            return speeds
        if self._config.length_fit == "speed":
            raise InputError("loader.length_fit=speed needs audio. Use loader.length_fit=pad.")
        if source is not None and speeds != (1.0,):
            logger.info("There is no speed perturbation, since the features are already made.")
        return (1.0,)

    def _allowed_lengths(self, lengths: Integers, speeds: tuple[float, ...]) -> Integers | None:
        if self._config.allowed_lengths is None:
            return None
        if not self.dataset.versions or self.dataset.split.frame_weights is not None:
            raise InputError("loader.allowed_lengths is for whole utterances of speech. Unset it.")
        return self._config.lengths_for(lengths, speeds, self.dataset.subsampling)
