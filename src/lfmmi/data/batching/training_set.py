"""Which utterances are trained on, at which speeds and lengths, and in what order."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lfmmi.data.batching.allowed_lengths import choose_lengths, padded_lengths, speeds_to_fit
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.corpus import Skip
from lfmmi.data.dataset import BatchDataset, BatchSpec
from lfmmi.data.inputs.cached import TOO_SHORT, FeatureSource
from lfmmi.data.supervision import IMPOSSIBLE, NO_PATH, RULED_OUT, UNKNOWN_WORDS
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

TOO_LONG = "longer than loader.max_frames or loader.allowed_lengths allow"


class TrainingSet:
    """The sampler's batches as specs for `dataset`. It is the loader's `sampler`.

    Args:
        lengths: (utterances,) frames at the original speed, or tokens.
        needed: (utterances,) the fewest input frames that each transcript needs.
        source: makes the other speeds. None for plain text.

    Attributes:
        rows: the utterances that are trained on.
        skipped: the others.
    """

    def __init__(
        self,
        dataset: BatchDataset,
        lengths: Integers,
        needed: Integers,
        source: FeatureSource | None,
        config: LoaderConfig,
    ) -> None:
        self.dataset, self._config = dataset, config
        cap = config.limits().max_frames
        speeds = self._speeds(source)
        allowed = self._allowed_lengths(lengths, speeds, cap)
        if source is not None and source.from_audio:
            if allowed is not None and config.length_fit == "speed":
                wanted = [speeds_to_fit(lengths, speed, allowed) for speed in speeds]
            else:
                wanted = [np.array(speed) for speed in speeds]
            versions = [
                *dataset.versions,
                *(source.at_speed(each, compact=True) for each in wanted),
            ]
            self.dataset = replace(dataset, versions=versions)
            table = np.stack([version.lengths for version in versions], axis=1)
        else:
            table = lengths[:, None]

        # Column 0 is the utterance as it is, and the others are its speeds.
        final = table if allowed is None else padded_lengths(table, allowed)
        long_enough = table >= np.maximum(needed, 1)[:, None]
        fits = (final > 0) & (final <= (cap or np.inf))
        self.skipped: list[Skip] = []
        kept = np.ones(len(lengths), bool)
        for good, reason in (
            (lengths > 0, TOO_SHORT),
            (dataset.supervision.scorable, UNKNOWN_WORDS),
            (dataset.supervision.lengths != NO_PATH, RULED_OUT),
            (long_enough[:, 0], IMPOSSIBLE),
            (fits[:, 0], TOO_LONG),
        ):
            self.skipped += dataset.split.skips(kept & ~good, reason)
            kept &= good
        self.rows = np.flatnonzero(kept)
        if not len(self.rows):
            reasons = "; ".join(dict.fromkeys(skip.reason for skip in self.skipped))
            raise InputError(
                f"None of the {len(lengths)} training utterances can be used ({reasons}). "
                "`lfmmi check` lists them."
            )

        # A speed that makes an utterance impossible, or too long, gives way to the original.
        columns = np.arange(min(1, table.shape[1] - 1), table.shape[1])
        self._versions = np.where((long_enough & fits)[self.rows][:, columns], columns, 0)
        self._lengths = np.take_along_axis(final[self.rows], self._versions, axis=1)
        self.sampler = config.sampler(self._lengths, dataset.seed)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[BatchSpec]:
        epoch, variants = self.sampler.epoch, self.sampler.variants
        for indices in self.sampler:
            # Filler is an ordinary batch, the shortest, so batch statistics see ordinary frames.
            picked = indices or [int(self._lengths[:, 0].argmin())]
            spec = self._spec(picked, variants[picked].tolist())
            yield spec._replace(epoch=epoch, filler=not indices)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def largest(self) -> BatchSpec:
        indices, variants = self.sampler.largest_batch()
        # The sampler may not know the full length of an utterance that has a batch to itself.
        row, variant = np.unravel_index(self._lengths.argmax(), self._lengths.shape)
        if self._lengths.max() > len(indices) * self._lengths[indices, variants].max():
            indices, variants = [int(row)], [int(variant)]
        return self._spec(indices, variants)

    def _spec(self, indices: list[int], variants: list[int]) -> BatchSpec:
        fixed = self._config.allowed_lengths is not None
        return BatchSpec(
            self.rows[indices].tolist(),
            self._versions[indices, variants].tolist(),
            self._lengths[indices, variants].tolist() if fixed else None,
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

    def _allowed_lengths(
        self, lengths: Integers, speeds: tuple[float, ...], cap: int | None
    ) -> Integers | None:
        wanted, multiple = self._config.allowed_lengths, self.dataset.subsampling
        if wanted is None:
            return None
        if not self.dataset.versions or self.dataset.split.frame_weights is not None:
            raise InputError("loader.allowed_lengths is for whole utterances of speech. Unset it.")
        reached = np.ceil(lengths[:, None] / np.array([1, *speeds])).clip(1).astype(np.int64)
        if cap is not None:
            reached = reached.clip(max=max(1, cap - cap % multiple))
        return choose_lengths(wanted, reached, multiple)
