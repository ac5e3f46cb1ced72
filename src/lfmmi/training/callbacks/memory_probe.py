"""Running out of memory at the start of training, or not at all."""

from typing import cast

import pytorch_lightning as pl
import torch

from lfmmi.batch import naming_on_failure
from lfmmi.data.datamodule import SpeechDataModule


class MemoryProbe(pl.Callback):
    """Tries the largest batch, and leaves the model as it was.

    It goes through DDP, which regroups the gradients after its first backward pass. Every update
    then sums them in the same order, whether or not the run was resumed.
    """

    def __init__(self, data: SpeechDataModule) -> None:
        self._data = data

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        batch = self._data.largest_batch().to(module.device)
        buffers = [buffer.clone() for buffer in module.buffers()]
        # Stand-ins for Adam's two moments, and for gradients being accumulated.
        reserved = [torch.ones_like(p) for p in module.parameters() for _ in range(3)]
        with naming_on_failure(batch):
            with trainer.precision_plugin.forward_context():
                loss = cast(torch.nn.Module, trainer.model)(batch).loss
            loss.backward()
        del reserved
        module.zero_grad()
        for buffer, before in zip(module.buffers(), buffers, strict=True):
            buffer.copy_(before)
