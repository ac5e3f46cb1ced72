"""The one DataModule: `SpeechData`, as Lightning's Trainer takes it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.batch import Batch
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.resumable import ResumableLoader
from lfmmi.data.batching.workers import TaskLoader
from lfmmi.data.corpus import Corpus
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.speech_data import SpeechData
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.support.settings import configured

logger = logging.getLogger(__name__)

Loader = TaskLoader | ResumableLoader  # A Trainer gets a ResumableLoader.


class SpeechDataModule(SpeechData, pl.LightningDataModule):
    """A corpus as batches, for a Lightning Trainer of your own. Make one with `from_data`.

    Use it with a `SpeechModule`, which tells it what the batches must hold. A set's features are
    computed and cached when it is first used, and processes that start together share the work.
    Loaders take `rank` and `world_size` from the trainer or `torch.distributed`, unless given them.

    Attributes:
        test_splits: the splits that `trainer.test` goes over.
    """

    def __init__(self, corpus: Corpus, inputs: ModelInputs | None = None, **settings: Any) -> None:
        super().__init__(corpus, inputs, **settings)
        self.test_splits = list(corpus.tests)
        self._not_decoded: set[str] = set()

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
        """Read a corpus. Each set is a `lhotse.CutSet`, a path as for `data=auto`, or a list.

        `features`, `loader` and `augment` take the settings of those sections, as dictionaries.

        Args:
            val: by default, held out of `train`.
            test: one set, or a mapping of names to sets.
            seed: of the batches, the augmentation, and a new model's weights and dropout.
            options: further `data.*` settings, such as `normalize_text` or `val_fraction`.
        """
        sets = {"train": train, "val": val, "test": test}
        return cls.from_options(
            {"kind": "auto", **sets, **options},
            ["val", "test"] if train is None else ["train", "val", "test"],
            ModelInputs(configured(FeatureConfig, "features", features or {})),
            cache_dir=cache_dir,
            loader=configured(LoaderConfig, "loader", loader or {}),
            augment=configured(AugmentConfig, "augment", augment or {}),
            seed=seed,
        )

    def train_dataloader(self, rank: int | None = None, world_size: int | None = None) -> Loader:
        """The steps of the current epoch that are still to be taken."""
        loader = self.training_loader(rank, world_size)
        if self.trainer is None:
            return loader
        sampler = self._training.sampler
        # The sampler moves on at an epoch's last batch, before that epoch's validation.
        if self.trainer.current_epoch < sampler.epoch:
            return ResumableLoader("train", None, self.steps_per_epoch())
        sampler.set_epoch(self.trainer.current_epoch)
        return ResumableLoader("train", loader, sampler.state_dict()["steps"])

    def val_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> list[Loader]:
        """The training subset, then the validation set: those that there are."""
        loaders = {"train": self.train_subset_dataloader, "val": self._validation_loader}
        names = [name for name in loaders if name in self._splits]
        return [
            self._for_trainer(name, loaders[name](rank, world_size), self._decoded_share(name))
            for name in names
        ]

    def is_decoded(self, batch: Batch) -> bool:
        """Whether a batch of the validation set is within `loader.decode_subset`."""
        return batch.ids[0] not in self._not_decoded

    def test_dataloader(
        self, rank: int | None = None, world_size: int | None = None
    ) -> list[Loader]:
        if self.trainer is not None and not self.test_splits:
            raise InputError("There is no test set. Give one as `test`.")
        return [
            self._for_trainer(name, self.evaluation_loader(name, rank, world_size))
            for name in self.test_splits
        ]

    def predict_dataloader(self) -> list[Loader]:
        return self.test_dataloader()

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """Lightning copies only bare tensors with `non_blocking=True`."""
        return batch.to(device, non_blocking=device.type not in ("cpu", "mps"))

    def _validation_loader(self, rank: int | None, world_size: int | None) -> TaskLoader:
        """The utterances to decode have batches of their own, which keep all threads busy."""
        rows, ids = self._get("val").rows, self._splits["val"].ids
        places = np.random.default_rng(0).permutation(len(rows))
        decoded = places < (self.loader.decode_subset or len(rows))
        if not (decoded.all() or self._not_decoded):
            logger.info(
                "val/wer covers %d of %d utterances. loader.decode_subset=null decodes all.",
                decoded.sum(),
                len(rows),
            )
        self._not_decoded = {ids[row] for row in rows[~decoded].tolist()}
        return self._fixed_loader("val", [rows[decoded], rows[~decoded]], rank, world_size)

    def _decoded_share(self, name: str) -> float:
        size = len(self._get(name).rows)
        return min(1, (self.loader.decode_subset or size) / size)

    def _for_trainer(self, name: str, loader: TaskLoader, decoded_share: float = 1.0) -> Loader:
        """Give it the name of its metrics, and its share of the utterances that have no speech."""
        if self.trainer is None:
            return loader
        skipped = () if name == "train" else self.skipped(name)
        references = [skip.reference for skip in skipped if skip.reference is not None]
        references = references[: round(decoded_share * len(references))]
        if name in self.corpus.tests:
            name = "test" if len(self.corpus.tests) == 1 else f"test/{name}"
        return ResumableLoader(name, loader, undecodable=references)
