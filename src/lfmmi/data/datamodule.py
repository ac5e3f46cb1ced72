"""The one DataModule: any corpus in, `Batch` out."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pytorch_lightning as pl
import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.batch import Batch
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.limits import Integers
from lfmmi.data.batching.resumable import ResumableLoader
from lfmmi.data.batching.sampler import fixed_batches
from lfmmi.data.batching.training_set import TrainingSet
from lfmmi.data.batching.workers import TaskLoader, cores_per_rank
from lfmmi.data.corpus import Corpus, Skip
from lfmmi.data.dataset import BatchDataset, BatchSpec
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.inputs.frozen import FrozenLayers
from lfmmi.data.prepared import PreparedSplit, prepare_split
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.settings import check_choice, check_integer, configured

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang

logger = logging.getLogger(__name__)

Loader = TaskLoader | ResumableLoader  # The latter under a Trainer.

NOT_FINITE = "features that are empty, or hold NaN or infinity"
_GPU_WORKERS = 4


class SpeechDataModule(pl.LightningDataModule):
    """Batches for training and evaluation. Make one with `from_data`.

    The `SpeechModule` that it is used with gives it the units. A split's caches are filled when it
    is first used; ranks that arrive together share the work.

    Loaders take `rank` and `world_size` from the trainer or `torch.distributed` unless given them.

    Args:
        lang: None if the corpus brings its numerators.
        supervision: "numerators" (graphs) or "targets" (tokens).
        subsampling: input frames to one output frame.
        min_frames: whether to leave out of training what is too short for its shortest path.
            A transducer has no such limit.
    """

    def __init__(
        self,
        corpus: Corpus,
        lang: Lang | None,
        *,
        cache_dir: StrPath,
        features: FeatureConfig | None = None,
        loader: LoaderConfig | None = None,
        augment: AugmentConfig | None = None,
        supervision: str = "numerators",
        subsampling: int = 3,
        seed: int = 0,
        min_frames: bool = True,
    ) -> None:
        super().__init__()
        check_choice("supervision", supervision, ("numerators", "targets"))
        check_integer("subsampling", subsampling, 1)
        check_integer("seed", seed, 0)
        self.corpus, self.lang = corpus, lang
        self._splits = corpus.splits()
        if not self._splits:
            raise InputError("The corpus has no data. Set data.train or data.test.")
        self.features = resolve_features(
            features or FeatureConfig(), next(iter(self._splits.values()))
        )
        self.loader = loader or LoaderConfig()
        self.augment = augment or AugmentConfig()
        self.cache_dir = Path(cache_dir)
        self._supervision, self._subsampling = supervision, subsampling
        self.seed, self._min_frames = seed, min_frames
        self._frozen: FrozenLayers | None = None
        self._prepared: dict[str, PreparedSplit] = {}
        self._unusable: dict[str, set[int]] = defaultdict(set)
        self._not_decoded: set[str] = set()
        self.options: Mapping[str, Any] = {}  # The `data.*` settings that gave the corpus.
        self._wanted: Sequence[str] = ()
        self.test_splits = list(corpus.tests)  # What `trainer.test` goes over.

    @classmethod
    def from_data(
        cls,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        *,
        cache_dir: StrPath,
        features: Mapping[str, Any] | None = None,
        loader: Mapping[str, Any] | None = None,
        augment: Mapping[str, Any] | None = None,
        seed: int = 1,
        **options: Any,
    ) -> Self:
        """Each set is a `lhotse.CutSet`, a manifest, a Shar folder or a Kaldi data directory.

        Each mapping takes the keys of that section of `conf/`, and has its defaults.

        Args:
            val: by default, held out of `train`.
            test: one set, or a mapping of names to sets.
            seed: of the batches, the augmentation, and a new model's weights and dropout.
            options: further `data.*` settings, such as `normalize_text` or `val_fraction`.
        """
        sets = {"train": train, "val": val, "test": test}
        return cls.from_options(
            {"kind": "auto", **sets, **options},
            ["val", "test", *([] if train is None else ["train"])],
            cache_dir=cache_dir,
            features=configured(FeatureConfig, "features", features or {}),
            loader=configured(LoaderConfig, "loader", loader or {}),
            augment=configured(AugmentConfig, "augment", augment or {}),
            seed=seed,
        )

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, Any],
        splits: Sequence[str],
        *,
        cache_dir: StrPath,
        features: FeatureConfig,
        **settings: Any,
    ) -> Self:
        """Read those splits of the corpus that the `data.*` settings name."""
        kind = features.kind
        corpus = load_corpus(options, cache_dir=cache_dir, splits=splits, feature_kind=kind)
        data = cls(corpus, None, cache_dir=cache_dir, features=features, **settings)
        data.options, data._wanted = options, splits
        return data

    def use_features(self, features: FeatureConfig, options: Mapping[str, Any]) -> None:
        """Take a trained model's features and treatment of text, reading the corpus again."""
        if features != self.features or options.get("normalize_text") != self.options.get(
            "normalize_text"
        ):
            self.use_corpus(
                load_corpus(
                    options,
                    cache_dir=self.cache_dir,
                    splits=self._wanted,
                    feature_kind=features.kind,
                )
            )
            self.options = options
            self.features = resolve_features(features, next(iter(self._splits.values())))

    def use_corpus(self, corpus: Corpus) -> None:
        self.corpus, self._splits = corpus, corpus.splits()
        self._prepared.clear()

    def use_units(
        self, lang: Lang | None, supervision: str, subsampling: int, min_frames: bool
    ) -> None:
        """The arguments are the constructor's."""
        shape = supervision, subsampling, min_frames
        if lang is not self.lang or shape != (
            self._supervision,
            self._subsampling,
            self._min_frames,
        ):
            self.lang = lang
            if lang is not None:
                self.use_corpus(self.corpus.with_compounds(lang.units.compounds))
            self._supervision, self._subsampling, self._min_frames = shape
            self._prepared.clear()

    def use_frozen(self, layers: FrozenLayers | None) -> None:
        """Cache the outputs of these layers, and batch them in place of the features."""
        if layers != self._frozen:
            self._frozen = layers
            self._prepared.clear()

    def prepare(self, *names: str) -> None:
        """Fill the caches of these splits now; by default, of all."""
        for name in names or self._splits:
            self._get(name)

    def skipped(self, name: str) -> tuple[Skip, ...]:
        """The utterances that a split's loaders leave out."""
        return tuple(self._get(name).skipped)

    def train_dataloader(self, rank: int | None = None, world_size: int | None = None) -> Loader:
        """The steps of the current epoch that are still to be taken."""
        sampler = self._training.sampler
        sampler.set_rank(*self._ranks(rank, world_size))
        if self.trainer is None:
            return self._loader("train", self._training)
        # The sampler moves on at an epoch's last batch, before that epoch's validation.
        if self.trainer.current_epoch < sampler.epoch:
            return ResumableLoader("train", None, self.steps_per_epoch())
        sampler.set_epoch(self.trainer.current_epoch)
        loader = self._loader("train", self._training)
        return ResumableLoader("train", loader, sampler.state_dict()["steps"])

    def val_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> list[Loader]:
        """The training subset, then the validation set: those that there are."""
        loaders = {"train": self.train_subset_dataloader, "val": self._validation_loader}
        names = [name for name in loaders if name in self._splits]
        return [self._named(name, loaders[name](rank, world_size)) for name in names]

    def is_decoded(self, batch: Batch) -> bool:
        """Whether a batch of the validation set is within `loader.decode_subset`."""
        return batch.ids[0] not in self._not_decoded

    def test_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> list[Loader]:
        if self.trainer is not None and not self.test_splits:
            raise InputError("There is no test set. Give one as `test`.")
        return [self._evaluation_loader(name, rank, world_size) for name in self.test_splits]

    def predict_dataloader(self) -> list[Loader]:
        return self.test_dataloader()

    def split_dataloader(
        self, name: str, rank: int | None = None, world_size: int | None = None
    ) -> TaskLoader:
        """Each utterance of "train", "val" or a test set once, as it is, in a fixed order."""
        return self._fixed_loader(name, [self._get(name).rows], rank, world_size)

    def train_subset_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> TaskLoader:
        """The same few training utterances every time, as they are, to compare with validation."""
        rows = np.random.default_rng(0).permutation(self._get("train").rows)
        return self._fixed_loader("train", [rows[: self.loader.train_subset]], rank, world_size)

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """Lightning would wait for the copy of anything but a bare tensor."""
        return batch.to(device, non_blocking=device.type not in ("cpu", "mps"))

    def largest_batch(self) -> Batch:
        """The training batch that needs the most memory."""
        return self._finish("train", self._training.dataset(self._training.largest()))

    def steps_per_epoch(self, world_size: int | None = None) -> int:
        return -(-self._training.sampler.num_batches // self._ranks(0, world_size)[1])

    @property
    def training_frames(self) -> int:
        """The frames of one epoch, at the original speed."""
        train = self._get("train")
        return int(train.lengths[train.rows].sum())

    @property
    def epochs_done(self) -> float:
        """The epoch's number plus the share of its steps that have been taken."""
        return self._training.sampler.epoch + self._training.sampler.fraction_done

    def advance(self) -> None:
        """Count one training step as taken, filler included."""
        self._training.sampler.advance()

    def restart(self, reshuffle: bool = True) -> None:
        """Go back to the start of the first epoch. Without `reshuffle`, all have its batches."""
        self._training.sampler.reshuffle = reshuffle
        self._training.set_epoch(1)  # Setting the current epoch keeps its place.
        self._training.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """For training loops other than Lightning's."""
        self._training.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._training.sampler.state_dict() if "train" in self._prepared else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict and self.corpus.train is not None:
            self._training.sampler.load_state_dict(state_dict)

    @property
    def _training(self) -> TrainingSet:
        training = self._get("train").training
        assert training is not None
        return training

    def _get(self, name: str) -> PreparedSplit:
        if name not in self._splits:
            raise InputError(f"There is no {name!r} data, only: {', '.join(self._splits)}.")
        if name not in self._prepared:
            self._prepared[name] = prepare_split(
                self._splits[name],
                name == "train",
                self.lang,
                cache_dir=self.cache_dir,
                features=self.features,
                loader=self.loader,
                augment=self.augment,
                supervision=self._supervision,
                subsampling=self._subsampling,
                min_frames=self._min_frames,
                num_classes=self.corpus.num_classes,
                seed=self.seed,
                frozen=self._frozen,
            )
        return self._prepared[name]

    def _evaluation_loader(self, name: str, rank: int | None, world_size: int | None) -> Loader:
        if name == "train":
            loader = self.train_subset_dataloader(rank, world_size)
        else:
            loader = self.split_dataloader(name, rank, world_size)
        return self._named(name, loader)

    def _validation_loader(self, rank: int | None, world_size: int | None) -> TaskLoader:
        """The utterances to decode have batches of their own, which keep all threads busy."""
        rows, ids = self._get("val").rows, self._splits["val"].ids
        places = np.random.default_rng(0).permutation(len(rows))
        decoded = places < (self.loader.decode_subset or len(rows))
        if not (decoded.all() or self._not_decoded):
            logger.info(
                "val/wer covers %d of %d utterances. loader.decode_subset=null decodes all.",
                *(decoded.sum(), len(rows)),
            )
        self._not_decoded = {ids[row] for row in rows[~decoded].tolist()}
        return self._fixed_loader("val", [rows[decoded], rows[~decoded]], rank, world_size)

    def _named(self, name: str, loader: TaskLoader) -> Loader:
        if name in self.corpus.tests:
            name = "test" if len(self.corpus.tests) == 1 else f"test/{name}"
        return loader if self.trainer is None else ResumableLoader(name, loader)

    def _fixed_loader(
        self, name: str, groups: list[Integers], rank: int | None, world_size: int | None
    ) -> TaskLoader:
        """No batch holds rows of two `groups`."""
        specs = []
        for rows in filter(len, groups):
            lengths = self._get(name).lengths[rows]
            batches = fixed_batches(lengths, self.loader.limits(), *self._ranks(rank, world_size))
            specs += [
                BatchSpec(rows[batch or [int(lengths.argmin())]].tolist(), filler=not batch)
                for batch in batches
            ]
        return self._loader(name, specs)

    def _loader(self, name: str, specs: TrainingSet | list[BatchSpec]) -> TaskLoader:
        device = None if self.trainer is None else self.trainer.strategy.root_device
        cuda = device is not None and device.type == "cuda"
        dataset, workers = self._get(name).dataset, self.loader.workers
        if workers is None and cuda and self.trainer is not None:
            workers = min(_GPU_WORKERS, cores_per_rank(self.trainer.num_devices) - 1)
        return TaskLoader(
            partial(_make_for_gpu, dataset) if cuda else dataset,
            specs,
            workers=workers or 0,
            finish=partial(self._finish, name),
            pin_memory=cuda,
        )

    def _finish(self, name: str, made: tuple[Batch, list[int]]) -> Batch:
        """Runs in the main process, which alone can remember what it has already reported."""
        batch, rows = made
        split, known = self._splits[name], self._unusable[name]
        for row in rows:
            if row not in known:
                known.add(row)
                logger.warning(
                    "%s: %s has %s, and is not scored (%d so far).",
                    *(name, split.ids[row], NOT_FINITE, len(known)),
                )
        return batch

    def _ranks(self, rank: int | None, world_size: int | None) -> tuple[int, int]:
        if self.trainer is not None:
            found = self.trainer.global_rank, self.trainer.world_size
        elif torch.distributed.is_available() and torch.distributed.is_initialized():
            found = torch.distributed.get_rank(), torch.distributed.get_world_size()
        else:
            found = 0, 1
        return found[0] if rank is None else rank, world_size or found[1]


def _make_for_gpu(dataset: BatchDataset, spec: BatchSpec) -> tuple[Batch, list[int]]:
    """Also lay the graphs out for the kernels, here in the worker and not in the training step."""
    from lfmmi.kernels.triton import prepare

    batch, unusable = dataset(spec)
    if batch.numerators is not None:
        prepare(batch.numerators)
    return batch, unusable
