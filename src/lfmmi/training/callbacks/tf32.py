"""Faster float32 products on a GPU."""

from typing import Any

import pytorch_lightning as pl
import torch


class TensorFloat32(pl.Callback):
    """Lets training steps multiply float32 matrices in TF32. Validation does not."""

    def __init__(self) -> None:
        self._outside = torch.get_float32_matmul_precision()

    def on_train_batch_start(self, *_: Any) -> None:
        if self._outside == "highest":
            torch.set_float32_matmul_precision("high")

    def on_train_batch_end(self, *_: Any) -> None:
        torch.set_float32_matmul_precision(self._outside)

    def on_exception(self, *_: Any) -> None:
        self.on_train_batch_end()
