"""Running a model over a split through `trainer.test`: on GPUs, in ranks, or with callbacks."""

from typing import Any

import pytorch_lightning as pl

from lfmmi.batch import Batch
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.speech_data import SpeechData
from lfmmi.evaluation.passes.loop import OnBatch
from lfmmi.recognizer.searches import Search
from lfmmi.training.module import SpeechModule


class TrainerLoop:
    """A `Loop`. The Trainer's loggers also get the metrics of each pass."""

    def __init__(self, trainer: pl.Trainer, module: SpeechModule, data: SpeechDataModule) -> None:
        self._trainer, self._module, self._datamodule = trainer, module, data
        self.system = module.system
        self.data: SpeechData = data
        self.rank, self.world_size = trainer.global_rank, trainer.world_size
        self.device = trainer.strategy.root_device

    def run(self, name: str, search: Search[Any], on_batch: OnBatch) -> None:
        self._module.search = search
        self._datamodule.test_splits = [name]
        callbacks = self._trainer.callbacks  # type: ignore[attr-defined]
        callback = _AfterBatch(on_batch)
        callbacks.append(callback)
        try:
            self._trainer.test(self._module, datamodule=self._datamodule, verbose=False)
        finally:
            callbacks.remove(callback)

    def barrier(self) -> None:
        self._trainer.strategy.barrier()


class _AfterBatch(pl.Callback):
    def __init__(self, on_batch: OnBatch) -> None:
        self._on_batch = on_batch

    def on_test_batch_end(
        self, trainer: pl.Trainer, module: Any, scored: Any, batch: Batch, *_: Any
    ) -> None:
        if not batch.filler:
            self._on_batch(batch, scored)
