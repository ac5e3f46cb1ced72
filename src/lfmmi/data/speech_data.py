"""Any corpus in, `Batch` out. It loads no Lightning, which takes seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lfmmi.audio.features import FeatureConfig
from lfmmi.batch import Batch
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.loading import (
    UnusableFeaturesLog,
    batch_loader,
    fixed_specs,
    rank_and_world_size,
)
from lfmmi.data.batching.training_set import TrainingSet
from lfmmi.data.batching.workers import TaskLoader
from lfmmi.data.corpus import Corpus, Skip, Split
from lfmmi.data.dataset import BatchSpec
from lfmmi.data.fingerprint import split_fingerprint
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.prepared import PreparedSplit, prepare_split
from lfmmi.data.references import in_words_of
from lfmmi.data.sources.load import load_corpus
from lfmmi.data.sources.request import UNLABELED
from lfmmi.data.unlabeled import unlabeled_pieces, with_labels
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.settings import check_integer

if TYPE_CHECKING:
    import pytorch_lightning as pl


class SpeechData:
    """A corpus, its caches and its batches: all of `SpeechDataModule` that needs no Lightning.

    `bind` says what the batches must hold. A split's caches are filled when it is first used;
    ranks that arrive together share the work.

    Loaders take `rank` and `world_size` from the trainer or `torch.distributed` unless given them.

    Attributes:
        inputs: what the batches are made for, with the feature settings resolved.
        corpus: the data as the model sees it.
        options: the `data.*` settings that the corpus was read with, if it came from any.
        labels: the model's words for each piece of the unlabeled audio, once it has given them.
        trainer: None, unless this is a `SpeechDataModule` that has been given to one.
    """

    trainer: pl.Trainer | None = None

    def __init__(
        self,
        corpus: Corpus,
        inputs: ModelInputs | None = None,
        *,
        cache_dir: StrPath,
        loader: LoaderConfig | None = None,
        augment: AugmentConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_integer("seed", seed, 0)
        self.cache_dir = Path(cache_dir)
        self.loader = loader or LoaderConfig()
        self.augment = augment or AugmentConfig()
        self.seed = seed
        self.options: Mapping[str, Any] = {}
        self._requested_splits: Sequence[str] = ()
        self._corpus_as_read = corpus
        self._chunks: Split | None = None
        self._pieces: Split | None = None
        self.labels: list[str] | None = None
        self._log_unusable = UnusableFeaturesLog()
        self._set_inputs(inputs or ModelInputs())

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, Any],
        splits: Sequence[str],
        inputs: ModelInputs,
        *,
        cache_dir: StrPath,
        **settings: Any,
    ) -> Self:
        """Read those splits of the corpus that the `data.*` settings name."""
        corpus = _read_corpus(options, splits, inputs, cache_dir)
        data = cls(corpus, _with_text_option(inputs, options), cache_dir=cache_dir, **settings)
        data.options = options
        data._requested_splits = splits
        return data

    @property
    def features(self) -> FeatureConfig:
        return self.inputs.features

    def bind(self, inputs: ModelInputs) -> None:
        """Make batches for this model from now on. Equal `inputs` keep the place in the epoch."""
        inputs = _with_text_option(inputs, self.options)
        if inputs == self.inputs:
            return
        reads_otherwise = (
            inputs.features != self.features or inputs.normalize_text != self.inputs.normalize_text
        )
        if reads_otherwise and self.options:
            splits = self._requested_splits
            self._corpus_as_read = _read_corpus(self.options, splits, inputs, self.cache_dir)
            self._chunks = self._pieces = self.labels = None
        self._set_inputs(inputs)

    def train_on(self, chunks: Split) -> None:
        """Train on these chunks, which were cut from the training utterances."""
        self._chunks = chunks
        self._set_inputs(self.inputs)

    @property
    def unlabeled_pieces(self) -> Split:
        """The utterances that the model labels: the unlabeled audio, cut at its pauses."""
        if self._pieces is None:
            stored, jobs = self.features.kind == "stored", self.loader.prepare_jobs
            self._pieces = unlabeled_pieces(
                self._corpus_as_read, self.cache_dir, stored=stored, jobs=jobs
            )
        return self._pieces

    def unlabeled_batches(self, start: int, end: int) -> list[Batch]:
        """Those of the pieces from `start` up to `end` that have frames, with no augmentation."""
        train = self._get("train")
        rows = self._unlabeled_rows()[start:end]
        rows = rows[train.lengths[rows] > 0]
        specs = fixed_specs([rows], train.lengths, self.loader.limits(), rank=0, world_size=1)
        return [self._log_unusable(train.dataset, train.dataset(spec)) for spec in specs]

    def unlabeled_hours(self, *, trained_on: bool = False) -> float:
        """Those of all the pieces, or of those whose labels training can use."""
        train, rows = self._get("train"), self._unlabeled_rows()
        if trained_on:
            rows = np.intersect1d(rows, train.rows)
        return int(train.lengths[rows].sum()) * self.features.frame_shift / 3600

    def set_labels(self, labels: list[str] | None) -> None:
        """Train on the pieces with these words, from the start of the current epoch."""
        if labels == self.labels:
            return
        before = self._training.sampler
        self.labels = labels
        del self._prepared["train"]
        self._training.sampler.reshuffle = before.reshuffle
        self._training.set_epoch(before.epoch)

    def fingerprints(self) -> dict[str, str]:
        """A hash of each split's content, by name. Moving or copying the files changes none."""
        stored = self.features.kind == "stored"
        jobs = self.loader.prepare_jobs
        splits = self._corpus_as_read.splits()
        if self.corpus.unlabeled is not None:
            splits[UNLABELED] = self.unlabeled_pieces
        return {
            name: split_fingerprint(split, self.cache_dir, stored=stored, jobs=jobs)
            for name, split in splits.items()
        }

    def prepare(self, *names: str) -> None:
        """Fill the caches of these splits now; by default, of all."""
        for name in names or self._splits:
            self._get(name)

    def skipped(self, name: str) -> tuple[Skip, ...]:
        """The utterances that a split's loaders leave out."""
        return tuple(self._get(name).skipped)

    def training_loader(self, rank: int | None = None, world_size: int | None = None) -> TaskLoader:
        """The steps of the current epoch that are still to be taken."""
        self._training.sampler.set_rank(*rank_and_world_size(self.trainer, rank, world_size))
        return self._loader("train", self._training)

    def evaluation_loader(
        self, name: str, rank: int | None = None, world_size: int | None = None
    ) -> TaskLoader:
        """The batches that a split is evaluated on. For "train", those are the fixed subset."""
        if name == "train":
            return self.train_subset_dataloader(rank, world_size)
        return self.split_dataloader(name, rank, world_size)

    def speaker_loaders(self, name: str) -> dict[str, TaskLoader]:
        """The utterances of `evaluation_loader`, for one process, with each speaker's apart."""
        prepared = self._get(name)
        rows = prepared.sample(self.loader.train_subset) if name == "train" else prepared.rows
        split, rows_of = prepared.dataset.split, defaultdict(list)
        for row in sorted(rows.tolist(), key=split.ids.__getitem__):
            rows_of[split.speakers[row]].append(row)
        return {
            speaker: self._fixed_loader(name, [np.array(own)], 0, 1)
            for speaker, own in rows_of.items()
        }

    def split_dataloader(
        self, name: str, rank: int | None = None, world_size: int | None = None
    ) -> TaskLoader:
        """Each utterance of "train", "val" or a test set once, as it is, in a fixed order."""
        return self._fixed_loader(name, [self._get(name).rows], rank, world_size)

    def train_subset_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> TaskLoader:
        """The same few training utterances every time, as they are, to compare with validation."""
        rows = self._get("train").sample(self.loader.train_subset)
        return self._fixed_loader("train", [rows], rank, world_size)

    def largest_batch(self) -> Batch:
        """The training batch that needs the most memory."""
        dataset = self._training.dataset
        return self._log_unusable(dataset, dataset(self._training.largest()))

    def steps_per_epoch(self, world_size: int | None = None) -> int:
        _, ranks = rank_and_world_size(self.trainer, 0, world_size)
        return -(-self._training.sampler.num_batches // ranks)

    @property
    def training_frames(self) -> int:
        """The frames of one epoch, at the original speed."""
        return self._get("train").epoch_frames

    @property
    def epochs_done(self) -> float:
        """The epoch's number plus the share of its steps that have been taken."""
        return self._training.sampler.epoch + self._training.sampler.fraction_done

    def advance(self) -> None:
        """Count one training step as taken, filler included."""
        self._training.sampler.advance()

    def restart(self, reshuffle: bool = True) -> None:
        """Go back to the start of the first epoch. Without `reshuffle`, every epoch repeats it."""
        self.set_labels(None)
        self._training.sampler.reshuffle = reshuffle
        self._training.set_epoch(1)  # Only a change of epoch resets the place in it.
        self._training.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """For training loops other than Lightning's."""
        self._training.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        if "train" not in self._prepared:
            return {}
        state = self._training.sampler.state_dict()
        return state if self.labels is None else state | {"labels": self._labels_by_id()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict and self.corpus.train is not None:
            if self.corpus.unlabeled is not None and (labels := state_dict.get("labels")):
                self.set_labels([labels.get(key, "") for key in self.unlabeled_pieces.ids])
            self._training.sampler.load_state_dict(state_dict)

    def _labels_by_id(self) -> dict[str, str]:
        return dict(zip(self.unlabeled_pieces.ids, self.labels or (), strict=True))

    def _unlabeled_rows(self) -> Integers:
        """The rows of the prepared training set that hold the pieces."""
        return len(self._splits["train"]) + np.arange(len(self.unlabeled_pieces))

    @property
    def _training(self) -> TrainingSet:
        training = self._get("train").training
        assert training is not None
        return training

    def _set_inputs(self, inputs: ModelInputs) -> None:
        """Derive all that depends on the model, and forget what was prepared for another."""
        corpus = self._corpus_as_read
        if not corpus.splits():
            raise InputError("The corpus has no data. Set data.train or data.test.")
        first_split = next(iter(corpus.splits().values()))
        self.inputs = replace(inputs, features=resolve_features(inputs.features, first_split))
        if inputs.lang is not None:
            corpus = in_words_of(inputs.lang, corpus)
        self.corpus = corpus if self._chunks is None else replace(corpus, train=self._chunks)
        self._splits = self.corpus.splits()
        self._prepared: dict[str, PreparedSplit] = {}

    def _get(self, name: str) -> PreparedSplit:
        if name not in self._splits:
            raise InputError(f"There is no {name!r} data, only: {', '.join(self._splits)}.")
        if name not in self._prepared:
            split = self._splits[name]
            if name == "train" and self.corpus.unlabeled is not None:
                split = with_labels(split, self.unlabeled_pieces, self.labels)
            self._prepared[name] = prepare_split(
                split,
                self.inputs,
                train=name == "train",
                cache_dir=self.cache_dir,
                loader=self.loader,
                augment=self.augment,
                num_classes=self.corpus.num_classes,
                seed=self.seed,
            )
        return self._prepared[name]

    def _fixed_loader(
        self, name: str, groups: list[Integers], rank: int | None, world_size: int | None
    ) -> TaskLoader:
        rank, world_size = rank_and_world_size(self.trainer, rank, world_size)
        lengths, limits = self._get(name).lengths, self.loader.limits()
        return self._loader(name, fixed_specs(groups, lengths, limits, rank, world_size))

    def _loader(self, name: str, specs: TrainingSet | list[BatchSpec]) -> TaskLoader:
        dataset = self._get(name).dataset
        finish = partial(self._log_unusable, dataset)
        return batch_loader(dataset, specs, self.trainer, self.loader.workers, finish)


def _read_corpus(
    options: Mapping[str, Any], splits: Sequence[str], inputs: ModelInputs, cache_dir: StrPath
) -> Corpus:
    return load_corpus(
        inputs.data_options(options),
        cache_dir=cache_dir,
        splits=splits,
        feature_kind=inputs.features.kind,
    )


def _with_text_option(inputs: ModelInputs, options: Mapping[str, Any]) -> ModelInputs:
    """Text is normalised if either the model or the user asks for it."""
    return replace(inputs, normalize_text=True) if options.get("normalize_text") else inputs
